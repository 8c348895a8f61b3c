"""Heads, patching and the lens, averaged over a task's rows."""

import math
from collections.abc import Collection, Sequence

from lmtui.backends.intervention import AblatedHead
from lmtui.interpret.averaged.estimates import Estimate, EstimateMap
from lmtui.interpret.averaged.jobs import (
    PARTS,
    TaskAverage,
    TaskHeads,
    TaskLens,
    TaskPatching,
    rounding_of,
)
from lmtui.render import circuits
from lmtui.render.circuits import Measure, signed
from lmtui.render.display import Table
from lmtui.render.layer_map import LayerMap
from lmtui.render.lines import Line, Span, flat, grid, paragraph, wrap
from lmtui.text.figures import bar, count, percent

EFFECT_OF = {Measure.DIRECT: "direct", Measure.ZERO: "zero", Measure.MEAN: "mean"}
"""The field of `TaskHeads` that each map shows."""
_MEANINGS = {
    Measure.DIRECT: "Each head's own push to the right answer (+) or from it (-), in log odds.",
    Measure.ZERO: "How far the right answer's log odds fall when one head's output is zero.",
    Measure.MEAN: "How far the right answer's log odds fall when one head's output is its mean.",
}
LENS_MEANING = (
    "The right answer's first token in each layer: its log odds, its chance, and the share of "
    "rows in which it leads. The 95% intervals of a column hold together."
)
_CORRUPTIONS = {"labels": "shuffled labels", "query": "another query"}


def title(found: TaskAverage) -> str:
    rows = count(found.rows, "row") if found.is_complete else f"{found.total:,} rows…"
    return f"{flat(found.task)} · {count(found.shots, 'shot')} · {rows}"


def odds(found: TaskAverage) -> Line:
    line = [("log odds ", "dim"), (_figure(found.log_odds), "")]
    if isinstance(found, TaskPatching):
        line += [(f", with {_CORRUPTIONS[found.corruption]} ", "dim")]
        line += [(signed(found.corrupt.mean), ""), (", gap ", "dim"), (_figure(found.gap), "")]
    return line


def head_map(
    found: TaskHeads, measure: Measure, off: Collection[AblatedHead] = ()
) -> LayerMap | None:
    """Returns the map of one measure, or None if that was not measured."""
    if measure not in EFFECT_OF:
        return circuits.head_map(found, measure, off)
    cells: EstimateMap | None = getattr(found, EFFECT_OF[measure])
    rounding = rounding_of(EFFECT_OF[measure], found.rounding)
    return _of_heads(rounding, measure, _MEANINGS[measure], cells, off) if cells else None


def patched_heads(found: TaskPatching, off: Collection[AblatedHead] = ()) -> LayerMap:
    meaning = "How far the log odds rise when one head's output comes from the clean prompt."
    return _of_heads(found.rounding, "Patching by head", meaning, found.heads or [], off)


def patched_positions(found: TaskPatching) -> LayerMap:
    cells = found.positions or []
    layers = ["in", *map(str, range(1, len(cells)))]
    shown = LayerMap(
        "Patching by position",
        "How far the log odds rise when one part's residual stream comes from the clean prompt.",
        layers,
        PARTS,
        [],
        signed,
        lambda place: f"{PARTS[place[1]]} @{layers[place[0]]}",
        1,
    )
    return _filled(shown, cells, found.rounding)


def lens_table(found: TaskLens, width: int) -> Table:
    rows: list[list[Span | str]] = [
        [
            (str(row.layer or "input"), "dim"),
            signed(row.log_odds.mean),
            (_reach(row.log_odds), "dim"),
            percent(row.answer_p.mean),
            (_range(row.answer_p), "dim"),
            f"{row.leads.mean:.0%}",
            (_range(row.leads), "dim"),
            (bar(row.leads.mean, max(min(width - 66, 20), 4)), "bar"),
        ]
        for row in found.layers
    ]
    return Table(["layer", ">log odds", "", ">chance", "", ">leads", "", ""], rows, len(rows) - 1)


def lens(found: TaskLens, width: int) -> list[Line]:
    header, rows, _ = lens_table(found, width)
    return [*heading(found, width), *paragraph(LENS_MEANING, width), *grid(header, rows, width)]


def heading(found: TaskAverage, width: int) -> list[Line]:
    return wrap([(f"{title(found)}: ", "title"), *odds(found)], width)


def report(
    found: TaskHeads | TaskPatching, maps: Sequence[LayerMap], width: int
) -> list[list[Line]]:
    """Draws the maps as a command prints them. The last line is the argument, never wrapped."""
    notes = "± is a 95% interval over rows. Those of one map hold together."
    if over := found.means_over:
        notes += f" The means are over {over.tokens:,} tokens of {count(over.prompts, 'prompt')}."
    ending = paragraph(notes, width)
    if found.ablate:
        ending.append([("To switch the top heads off in eval or a study:", "dim")])
        ending.append([(" ".join(f"--ablate {head}" for head in found.ablate), "")])
    elif isinstance(found, TaskHeads) or found.heads:
        ending += paragraph("No head helps clearly. More rows give narrower intervals.", width)
    return [heading(found, width), *(circuits.report(each, width) for each in maps), ending]


def _of_heads(
    rounding: float, name: str, meaning: str, cells: EstimateMap, off: Collection[AblatedHead]
) -> LayerMap:
    shape = [[None] * len(row) for row in cells]
    return _filled(circuits.by_head(name, meaning, shape, signed, 1, off), cells, rounding)


def _filled(shown: LayerMap, cells: EstimateMap, rounding: float) -> LayerMap:
    """Puts means in a map. Only those that are effects set its scale."""
    clear = (abs(cell.mean) for row in cells for cell in row if cell and cell.is_effect(rounding))
    return shown._replace(
        values=[[cell.mean if cell else None for cell in row] for row in cells],
        margins=[[cell.margin if cell else math.inf for cell in row] for row in cells],
        scale=max(clear, default=1.0),
        rounding=rounding,
    )


def _figure(found: Estimate) -> str:
    return f"{signed(found.mean)} {_reach(found)}".rstrip()


def _reach(found: Estimate) -> str:
    return "" if found.low is None else f"±{signed(found.margin)[1:]}"


def _range(found: Estimate) -> str:
    return "" if found.low is None else f"{found.low:.0%}–{found.high:.0%}"
