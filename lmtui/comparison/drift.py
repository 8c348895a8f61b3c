"""In which layers one model's residual stream drifts from another's, as under quantization."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from lmtui.comparison.comparison import Side
from lmtui.comparison.windows import check_text
from lmtui.jobs import StandaloneJob
from lmtui.result import Provenance, Result, sha256
from lmtui.text.tokenizer import same_vocabulary, vocabulary
from lmtui.util.errors import LmtuiError
from lmtui.util.overwriting import write_result
from lmtui.util.progress import Progress, Report

if TYPE_CHECKING:
    from lmtui.inspection.network import InspectedModel
    from lmtui.inspection.view import Array, HookedModel, Point


TOKENS = 256
"""How much of the text is read."""


class LayerDrift(Struct, frozen=True):
    """Each error is the length of the difference over that of the first side's state."""

    layer: int
    error: float
    """Of the residual stream after this layer, with all that the earlier layers brought."""
    own_error: float
    """The same, when this layer is given the first side's input."""
    cosine: float


class Drift(Result, frozen=True, kw_only=True):
    first: str
    second: str
    """Each side's model, backend and precision."""
    tokens: int
    layers: list[LayerDrift]
    """From layer 0, the embeddings. Each figure is a mean over the tokens."""

    def save(self, path: Path) -> None:
        """Writes it as JSON or CSV, by the file's name."""
        rows = ((*structs.astuple(each), *self.caveats.values()) for each in self.layers)
        write_result(path, "comparison", self, [*LayerDrift.__struct_fields__, *self.caveats], rows)


class CompareLayers(StandaloneJob[Drift], frozen=True):
    """Reads the opening of a text on both sides, which are never in memory together."""

    text: str
    first: Side
    second: Side

    def run(self, report: Report) -> Iterator[Drift]:
        from lmtui.backends import loading
        from lmtui.inspection.network import InspectedModel

        text, first, second = self.text, self.first, self.second
        check_text(text)
        with loading.for_a_while(first.options, report) as model:
            inspector, pieces = InspectedModel.of(model), vocabulary(model.tokenizer)
            inspector.run_under(first.intervention)
            info = inspector.info
            ids = model.tokenizer.start_ids + model.tokenizer.encode(text[: 100 * TOKENS])
            ids, title = ids[: min(TOKENS, inspector.limit)], _title(inspector)
            report(Progress(f"Reading the layers on {inspector.engine}"))
            wanted = inspector.view.read(ids, _points(inspector.view))
        del inspector, model
        with loading.for_a_while(second.options, report) as model:
            inspector = InspectedModel.of(model)
            inspector.run_under(second.intervention)
            view = inspector.view
            if (view.layers, view.width) != (len(wanted) - 1, wanted[0].shape[1]):
                raise LmtuiError(
                    f"Layers can be compared only between models of one shape. {info.name} has "
                    f"{len(wanted) - 1} of width {wanted[0].shape[1]:,}, and "
                    f"{inspector.name} has {view.layers} of width {view.width:,}."
                )
            if not same_vocabulary(pieces, vocabulary(model.tokenizer)):
                raise LmtuiError("The vocabularies differ, so the two cannot read the same tokens.")
            report(Progress(f"Reading the layers on {inspector.engine}"))
            layers = layer_drift(view, inspector.ids_of(ids), wanted)
            found = Drift(first=title, second=_title(inspector), tokens=len(ids), layers=layers)
            provenance = Provenance.of(info, inspector.info, data={"text": sha256(text)})
        yield structs.replace(found, provenance=provenance)


def layer_drift(view: HookedModel, ids: list[int], wanted: list[Array]) -> list[LayerDrift]:
    """Measures each layer against `wanted`, the residual stream on the first side."""
    points, own = _points(view), {}

    def set_right(layer: int, states: Array) -> Array:
        own[layer] = _error(states, wanted[layer])
        return wanted[layer]

    found = view.read(ids, points)
    view.run(ids, {point: partial(set_right, point.layer) for point in points}, range(len(ids)))
    return [
        LayerDrift(layer, _error(states, right), own[layer], _cosine(states, right))
        for layer, (states, right) in enumerate(zip(found, wanted, strict=True))
    ]


def _points(view: HookedModel) -> list[Point]:
    from lmtui.inspection.view import Point, Site

    return [Point(Site.RESIDUAL, layer) for layer in range(view.layers + 1)]


def _title(inspector: InspectedModel) -> str:
    return f"{inspector.name} · {inspector.engine}"


def _lengths(states: Array) -> Array:
    import numpy as np

    lengths: Array = np.maximum(np.linalg.norm(states, axis=1), 1e-12)
    return lengths


def _error(states: Array, right: Array) -> float:
    """Averages the relative error by token, so that a few enormous states do not decide it."""
    import numpy as np

    if not (np.isfinite(states).all() and np.isfinite(right).all()):
        raise LmtuiError("A side gives states that are not numbers. Try another dtype.")
    return float((np.linalg.norm(states - right, axis=1) / _lengths(right)).mean())


def _cosine(states: Array, right: Array) -> float:
    cosines = (states * right).sum(axis=1) / _lengths(states) / _lengths(right)
    return float(cosines.clip(-1, 1).mean())
