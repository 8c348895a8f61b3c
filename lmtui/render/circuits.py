"""The map of heads, activation patching, and the drift of one model's layers from another's."""

from collections.abc import Callable, Collection, Sequence
from enum import StrEnum
from typing import NamedTuple

from lmtui.backends.intervention import AblatedHead, Head
from lmtui.comparison.drift import Drift
from lmtui.interpret.averaged.jobs import TaskHeads
from lmtui.interpret.heads import Heads
from lmtui.interpret.patching import Patching
from lmtui.render.display import Table
from lmtui.render.layer_map import LayerMap, Place, legend, ranking, whole
from lmtui.render.lines import Line, paragraph, wrap
from lmtui.text.figures import bar, count
from lmtui.text.visible import token_label

_RANKED = 5
_MOST_SHARE = 2
"""A patch that moves the logit difference by more than so many gaps shows that the gap is none."""


class _PatchEffects(NamedTuple):
    values: list[list[float | None]]
    figure: Callable[[float], str]
    rounding: float
    meaning: str


class Measure(StrEnum):
    DIRECT = "Direct effect"
    ZERO = "Zero ablation"
    MEAN = "Mean ablation"
    INDUCTION = "Induction"
    PREVIOUS_TOKEN = "Previous token"


class PatchedBy(StrEnum):
    HEAD = "Patch heads"
    POSITION = "Patch positions"


def head_map(
    found: Heads | TaskHeads, measure: Measure, off: Collection[AblatedHead] = ()
) -> LayerMap | None:
    """Returns the map of one measure, or None if the architecture has no such measure."""
    if measure is Measure.INDUCTION:
        meaning = "On random tokens said twice, the attention to what followed the first time."
        return by_head(measure, meaning, found.induction, "{:.2f}".format, 1, off)
    if measure is Measure.PREVIOUS_TOKEN:
        meaning = "On random tokens, the attention to the token before."
        return by_head(measure, meaning, found.previous_token, "{:.2f}".format, 1, off)
    if not isinstance(found, Heads) or measure is not Measure.DIRECT or found.direct is None:
        return None
    meaning = f"Each head's own push to {_label(found.answer)} (+) or {_label(found.versus)} (-)."
    shown = by_head(measure, meaning, found.direct, signed, _largest(found.direct), off)
    return shown._replace(rounding=found.rounding)


def patched_heads(found: Patching, off: Collection[AblatedHead] = ()) -> LayerMap:
    effects = _effects(found, found.heads or [])
    meaning = f"{effects.meaning} when one head's output comes from the clean text."
    values = effects.values
    shown = by_head("Patching by head", meaning, values, effects.figure, _largest(values), off)
    return shown._replace(rounding=effects.rounding)


def patched_positions(found: Patching) -> LayerMap:
    """Returns the map from the first token that differs, since earlier ones change nothing."""
    start = first_difference(found)
    effects = _effects(found, [row[start:] for row in found.positions or []])
    tokens = list(map(_label, found.tokens[start:]))
    layers = ["in", *map(str, range(1, len(effects.values)))]
    return LayerMap(
        "Patching by position",
        f"{effects.meaning} when one token's residual stream comes from the clean text.",
        layers,
        tokens,
        effects.values,
        effects.figure,
        lambda place: f"{tokens[place[1]][:10]} @{layers[place[0]]}",
        _largest(effects.values),
        rounding=effects.rounding,
    )


def first_difference(found: Patching) -> int:
    pairs = enumerate(zip(found.tokens, found.corrupt_tokens, strict=True))
    return next((at for at, (clean, corrupt) in pairs if clean != corrupt), 0)


def head_at(place: Place) -> Head:
    return Head(place[0] + 1, place[1] + 1)


def difference(found: Heads | Patching) -> Line:
    line = [(f"{_label(found.answer)} against {_label(found.versus)}:", "title")]
    if isinstance(found, Heads):
        return [*line, (" logit difference ", "dim"), (f"{found.logit_difference:+.3f}", "")]
    line += [(" logit difference, clean ", "dim"), (f"{found.clean:+.3f}", "")]
    return [*line, (", corrupt ", "dim"), (f"{found.corrupt:+.3f}", "")]


def report(found: LayerMap, width: int) -> list[Line]:
    """Draws a map as a command prints it."""
    note = f"{found.meaning} Rows are layers; {legend(found, found.cell_width(width))}."
    return [
        [(found.title, "title")],
        *paragraph(note, width),
        *whole(found, width),
        [],
        *ranking(found, _RANKED, width),
    ]


def drift_table(found: Drift, width: int) -> Table:
    room = max((width - 40) // 2, 3)
    most = max(max(each.error, each.own_error) for each in found.layers) or 1
    worst = max(found.layers, key=lambda each: each.own_error)
    rows = [
        (
            (str(each.layer or "in"), "title" if each is worst else "dim"),
            _error(each.error),
            (bar(each.error / most, room), "series0"),
            (_error(each.own_error), "title" if each is worst else ""),
            (bar(each.own_error / most, room), "series1"),
            (f"{each.cosine:.4f}", "dim"),
        )
        for each in found.layers
    ]
    return Table((">layer", ">drift", "", ">own", "", ">cosine"), rows, worst.layer)


def drift_sides(found: Drift) -> tuple[str, str]:
    """Returns the sides' titles. The model is named only if the two differ in it."""
    (one, _, first), (other, _, second) = (s.rpartition(" · ") for s in (found.first, found.second))
    return (first, second) if one == other else (found.first, found.second)


def drift_summary(found: Drift, width: int) -> list[Line]:
    worst = max(found.layers, key=lambda each: each.own_error)
    where = f"Layer {worst.layer} adds" if worst.layer else "The embeddings add"
    told = f"{where} the most, {_error(worst.own_error)}. "
    told += f"After the last layer the two are {_error(found.layers[-1].error)} apart. "
    if not worst.own_error:
        told = "The two agree exactly in every layer. "
    meaning = (
        f"Drift is the residual stream's relative error, over {count(found.tokens, 'token')}. "
        "Own is the same when that layer gets A's input."
    )
    return wrap([(told, ""), (meaning, "dim")], width)


def by_head(
    title: str,
    meaning: str,
    values: Sequence[Sequence[float | None]],
    figure: Callable[[float], str],
    scale: float,
    off: Collection[AblatedHead],
) -> LayerMap:
    return LayerMap(
        title,
        meaning,
        [str(layer) for layer in range(1, len(values) + 1)],
        [str(head) for head in range(1, max(map(len, values)) + 1)],
        values,
        figure,
        lambda place: str(head_at(place)),
        scale,
        {(head.layer - 1, head.head - 1) for head in off},
    )


def _effects(found: Patching, rows: Sequence[Sequence[float | None]]) -> _PatchEffects:
    """Returns shares of the gap, or plain changes where the gap is too small to measure by."""
    changes = [[None if cell is None else cell - found.corrupt for cell in row] for row in rows]
    gap = found.clean - found.corrupt
    if not found.has_gap or any(abs(c or 0) > _MOST_SHARE * abs(gap) for r in changes for c in r):
        return _PatchEffects(changes, signed, found.rounding, "How the logit difference changes")
    shares = [[None if cell is None else found.restored(cell) for cell in row] for row in rows]
    return _PatchEffects(shares, _percent, found.rounding / abs(gap), "How much of the gap closes")


def _largest(rows: Sequence[Sequence[float | None]]) -> float:
    return max((abs(cell) for row in rows for cell in row if cell), default=1.0)


def _label(text: str) -> str:
    return token_label(text.encode())


def signed(value: float) -> str:
    return f"{value:+.2f}" if abs(value) < 9.995 else f"{value:+.1f}"


def _percent(share: float) -> str:
    return f"{share:+.1%}" if abs(share) < 0.0995 else f"{share:+.0%}"


def _error(share: float) -> str:
    return f"{share:.1%}" if share >= 0.01 or not share else f"{100 * share:.2g}%"
