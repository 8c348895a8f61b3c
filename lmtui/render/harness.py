"""The scores of lm-eval's tasks, as a table."""

from lmtui.eval.harness.plan import HarnessResults
from lmtui.render.lines import Cell, Line, grid, paragraph

_HEADER = ("task", ">shots", ">rows", "metric", ">value", ">std. error")


def harness_table(results: HarnessResults, width: int) -> list[Line]:
    rows: list[list[Cell]] = [
        [
            each.task,
            "" if each.shots is None else str(each.shots),
            "" if each.rows is None else f"{each.rows:,}",
            each.metric if each.filter == "none" else f"{each.metric}, {each.filter}",
            (f"{each.value:.4f}", "accent"),
            "" if each.stderr is None else f"{each.stderr:.4f}",
        ]
        for each in results.scores
    ]
    return [*grid(_HEADER, rows, width), *paragraph(results.provenance.summary, width)]
