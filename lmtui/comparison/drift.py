"""In which layers one model's residual stream drifts from another's, as under quantization."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct, structs

from lmtui.comparison.comparison import Side
from lmtui.comparison.turns import encode_chats
from lmtui.comparison.windows import Measured, check_text, digest
from lmtui.jobs import StandaloneJob
from lmtui.result import Provenance, Result
from lmtui.text.tokenizer import Tokenizer, same_vocabulary, vocabulary
from lmtui.util.errors import LmtuiError
from lmtui.util.overwriting import write_result
from lmtui.util.progress import Progress, Report

if TYPE_CHECKING:
    from lmtui.inspection.network import InspectedModel
    from lmtui.inspection.view import Array, HookedModel, Point


TOKENS = 256
"""How many tokens of the text, or of the assistant's turns, are measured."""
_MOST_READ = 4096
"""No conversation is begun once so many tokens are read, since all their states are kept."""


class _Passage(NamedTuple):
    ids: list[int]
    places: list[int]
    """The positions that are measured."""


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

    text: Measured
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
            passages = list(_opening(model.tokenizer, text, inspector.limit))
            title, shape = _title(inspector), (inspector.view.layers, inspector.view.width)
            report(Progress(f"Reading the layers on {inspector.engine}"))
            wanted = [inspector.view.read(ids, _points(inspector.view)) for ids, _ in passages]
        del inspector, model
        with loading.for_a_while(second.options, report) as model:
            inspector = InspectedModel.of(model)
            inspector.run_under(second.intervention)
            view = inspector.view
            if (view.layers, view.width) != shape:
                raise LmtuiError(
                    f"Layers can be compared only between models of one shape. {info.name} has "
                    f"{shape[0]} of width {shape[1]:,}, and "
                    f"{inspector.name} has {view.layers} of width {view.width:,}."
                )
            if not same_vocabulary(pieces, vocabulary(model.tokenizer)):
                raise LmtuiError("The vocabularies differ, so the two cannot read the same tokens.")
            report(Progress(f"Reading the layers on {inspector.engine}"))
            drifts = [
                layer_drift(view, inspector.ids_of(ids), states, places)
                for (ids, places), states in zip(passages, wanted, strict=True)
            ]
            sizes = [len(each.places) for each in passages]
            layers = [_mean(each, sizes) for each in zip(*drifts, strict=True)]
            found = Drift(first=title, second=_title(inspector), tokens=sum(sizes), layers=layers)
            provenance = Provenance.of(info, inspector.info, data=digest(text))
        yield structs.replace(found, provenance=provenance)


def _opening(tokenizer: Tokenizer, text: Measured, limit: int) -> Iterator[_Passage]:
    """Yields a text's first tokens, or the positions that predict the assistant's first ones."""
    if isinstance(text, str):
        ids = (tokenizer.start_ids + tokenizer.encode(text[: 100 * TOKENS]))[: min(TOKENS, limit)]
        yield _Passage(ids, list(range(len(ids))))
        return
    room, read = TOKENS, 0
    for chat in encode_chats(tokenizer, text, limit):
        places = [at - 1 for start, end in chat.turns.values() for at in range(start, end)][:room]
        yield _Passage(chat.ids[: places[-1] + 1], places)
        room, read = room - len(places), read + places[-1] + 1
        if not room or read >= _MOST_READ:
            return


def _mean(drifts: Sequence[LayerDrift], sizes: list[int]) -> LayerDrift:
    """Joins one layer's figures for several passages, so that every token weighs the same."""
    layers, *figures = zip(*map(structs.astuple, drifts), strict=True)
    return LayerDrift(layers[0], *(fmean(each, sizes) for each in figures))


def layer_drift(
    view: HookedModel, ids: list[int], wanted: list[Array], places: list[int]
) -> list[LayerDrift]:
    """Measures each layer against `wanted`, the residual stream on the first side, at `places`."""
    points, own = _points(view), {}

    def set_right(layer: int, states: Array) -> Array:
        own[layer] = _error(states[places], wanted[layer][places])
        return wanted[layer]

    found = view.read(ids, points)
    view.run(ids, {point: partial(set_right, point.layer) for point in points}, range(len(ids)))
    pairs = ((one[places], other[places]) for one, other in zip(found, wanted, strict=True))
    return [
        LayerDrift(layer, _error(states, right), own[layer], _cosine(states, right))
        for layer, (states, right) in enumerate(pairs)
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
