"""The lines of the Results view and of the Search view."""

from collections.abc import Sequence

from lmtui.fewshot.results import Method, Run
from lmtui.fewshot.significance import Difference
from lmtui.fewshot.summary import grouped, notes, run_titles, warnings
from lmtui.ui.fewshot.searcher import Searching
from lmtui.views import experiments as views
from lmtui.views.lines import Line, paragraph

Size = tuple[int, int]


def result_lines(
    runs: Sequence[Run], tests: Sequence[Difference], method: Method, size: Size
) -> list[Line]:
    width, height = size
    table, verdicts = views.accuracy_table(runs, method, width), views.verdicts(tests, width)
    plot_size = (width, min(max(height - len(table) - len(verdicts) - 5, 5), 15))
    blocks = [table, verdicts]
    if len(grouped(runs)) > 1:
        blocks.insert(0, views.accuracy_plot(runs, method, plot_size))
    blocks += [paragraph(f"! {each}", width, "warn") for each in warnings(runs, method)]
    blocks += [paragraph(each, width) for each in notes(runs)]
    blocks.append(views.metrics_table(runs, width))
    if len({run.model.parameters for run in runs}) > 1:
        blocks.append(views.accuracy_plot(runs, method, plot_size, by_size=True))
    if matrix := views.confusion_table(runs[-1], method, width):
        title = paragraph(f"The last run: {run_titles(runs)[-1]}", width, "title")
        blocks.append(title + matrix if len(runs) > 1 else matrix)
    return _spaced(blocks)


def search_lines(searching: Searching, is_running: bool, size: Size) -> list[Line]:
    width, height = size
    if found := searching.found:
        text = views.search_outcome(found, width)
        for each in found.warnings:
            text += paragraph(f"! {each}", width, "warn")
    elif is_running:
        last = searching.trials[-1]
        told = f"Round {last.round}: each prompt that is left is scored on {last.rows} rows."
        text = paragraph(told, width, "")
    else:
        text = paragraph("! The search was stopped before it had a winner.", width, "warn")
    plot_size = (width, min(max(height - len(text) - 3, 5), 15))
    return _spaced([text, views.search_plot(searching.trials, plot_size)])


def _spaced(blocks: Sequence[list[Line]]) -> list[Line]:
    return [line for block in blocks if block for line in [*block, []]][:-1]
