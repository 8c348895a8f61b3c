"""The lines of an attribution or a confidence that is still filling in."""

from typing import NamedTuple

from lmtui.interpret.attribution.results import Confidence
from lmtui.render import explanations
from lmtui.render.lines import Line, fit, paragraph
from lmtui.result import Result
from lmtui.text.figures import bar
from lmtui.ui.explain.weighing import AttributionRun

_PROGRESS_CELLS = 16


class Listing(NamedTuple):
    """Rows to choose from, under a heading that does not scroll."""

    heading: list[Line]
    rows: list[Line]


def sources(weighing: AttributionRun, width: int) -> Listing:
    level, result = weighing.level, weighing.level.result
    heading: list[Line] = []
    if within := level.options.within:
        inside = within.where if within.unit == "part" else within.text
        heading.append([("Inside ", "dim"), (fit(inside, width - 7), "")])
    if weighing.problem:
        return Listing(heading + paragraph(weighing.problem, width, "bad"), [])
    if result is None:
        return Listing([*heading, _progress("Reading the prompt", 0, 0, True)], [])
    if result.is_final:
        heading += paragraph(explanations.odds(result), width)
        heading += explanations.verdict(result, width)
    else:
        is_running = weighing.work.is_running
        heading.append(
            _progress("Taking sources out", result.masks, result.total_masks, is_running)
        )
    return Listing(
        heading + _warnings(result, width), explanations.sources(result, level.rows, width)
    )


def groups(result: Confidence | None, total: int, is_running: bool, width: int) -> Listing:
    if result is None:
        return Listing([_progress("Sampling answers", 0, total, is_running)], [])
    heading = explanations.headline(result, width)
    if result.is_final:
        heading += paragraph(explanations.entropy(result), width)
    else:
        heading.append(_progress("Sampling answers", result.samples, total, is_running))
    heading += _warnings(result, width) + explanations.agreement(result, width)
    return Listing(heading, explanations.groups(result.groups, width))


def _warnings(result: Result, width: int) -> list[Line]:
    return [line for each in result.warnings for line in paragraph(f"! {each}", width, "warn")]


def _progress(label: str, done: int, total: int, is_running: bool) -> Line:
    if not is_running:
        return [(f"Stopped at {done} of {total}, so these figures are unfinished.", "warn")]
    if not total:
        return [(f"{label}…", "dim")]
    filled = bar(done / total, _PROGRESS_CELLS)
    return [(f"{label} ", "dim"), (filled, "bar"), (f" {done} of {total}", "dim")]
