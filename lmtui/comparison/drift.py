"""In which layers one model's residual stream drifts from another's, as under quantization."""

from functools import partial

import numpy as np

from lmtui.backends import loading
from lmtui.comparison.results import Side
from lmtui.comparison.windows import check_text
from lmtui.inspection.view import Array, HookedModel, Point, Site
from lmtui.interpret.inspector import Inspector
from lmtui.interpret.results import Drift, LayerDrift
from lmtui.result import Provenance, measure, sha256
from lmtui.text.tokenizer import same_vocabulary, vocabulary
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Progress, Report

TOKENS = 256
"""How much of the text is read."""


def drift(text: str, first: Side, second: Side, report: Report) -> Drift:
    """The two are never in memory together."""
    check_text(text)
    with loading.for_a_while(first.options, report) as model:
        inspector, pieces = Inspector.of(model), vocabulary(model.tokenizer)
        inspector.run_under(first.intervention)
        info = inspector.info
        ids = model.tokenizer.start_ids + model.tokenizer.encode(text[: 100 * TOKENS])
        ids, title = ids[: min(TOKENS, inspector.limit)], _title(inspector)
        report(Progress(f"Reading the layers on {inspector.engine}"))
        wanted = inspector.view.read(ids, _points(inspector.view))
    del inspector, model
    with loading.for_a_while(second.options, report) as model:
        inspector = Inspector.of(model)
        inspector.run_under(second.intervention)
        view = inspector.view
        if (view.layers, view.width) != (len(wanted) - 1, wanted[0].shape[1]):
            raise LmtuiError(
                f"Layers can be compared only between models of one shape. {info.name} has "
                f"{len(wanted) - 1} of width {wanted[0].shape[1]:,}, and {inspector.name} has "
                f"{view.layers} of width {view.width:,}."
            )
        if not same_vocabulary(pieces, vocabulary(model.tokenizer)):
            raise LmtuiError("The vocabularies differ, so the two cannot read the same tokens.")
        report(Progress(f"Reading the layers on {inspector.engine}"))
        layers = layer_drift(view, inspector.ids_of(ids), wanted)
        found = Drift(first=title, second=_title(inspector), tokens=len(ids), layers=layers)
        provenance = Provenance.of(info, inspector.info, data={"text": sha256(text)})
        return measure(lambda: found, provenance)


def layer_drift(view: HookedModel, ids: list[int], wanted: list[Array]) -> list[LayerDrift]:
    """Against `wanted`, the residual stream of each layer on the first side."""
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
    return [Point(Site.RESIDUAL, layer) for layer in range(view.layers + 1)]


def _title(inspector: Inspector) -> str:
    return f"{inspector.name} · {inspector.engine}"


def _lengths(states: Array) -> Array:
    lengths: Array = np.maximum(np.linalg.norm(states, axis=1), 1e-12)
    return lengths


def _error(states: Array, right: Array) -> float:
    """By token, so that the few with enormous states do not decide it."""
    if not (np.isfinite(states).all() and np.isfinite(right).all()):
        raise LmtuiError("A side gives states that are not numbers. Try another dtype.")
    return float((np.linalg.norm(states - right, axis=1) / _lengths(right)).mean())


def _cosine(states: Array, right: Array) -> float:
    cosines = (states * right).sum(axis=1) / _lengths(states) / _lengths(right)
    return float(cosines.clip(-1, 1).mean())
