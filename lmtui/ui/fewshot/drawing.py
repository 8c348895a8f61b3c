"""The lines of the Few-shot screen's panes."""

from collections.abc import Sequence

from lmtui.fewshot.results import Method, Run
from lmtui.fewshot.summary import notes, run_titles, warnings
from lmtui.ui.fewshot.tuner import Tuning
from lmtui.views import experiments as views
from lmtui.views.lines import Line, paragraph

Size = tuple[int, int]


def result_lines(runs: Sequence[Run], method: Method, size: Size) -> list[Line]:
    width, height = size
    table = views.accuracy_table(runs, method, width)
    plot_size = (width, min(max(height - len(table) - 4, 7), 15))
    blocks = [views.accuracy_plot(runs, method, plot_size), table]
    blocks += [paragraph(f"! {each}", width, "warn") for each in warnings(runs, method)]
    blocks += [paragraph(each, width) for each in notes(runs)]
    if len({run.model.parameters for run in runs}) > 1:
        blocks.append(views.accuracy_plot(runs, method, plot_size, by_size=True))
    if matrix := views.confusion_table(runs[-1], method, width):
        blocks.append([[(f"The last run: {run_titles(runs)[-1]}", "title")], *matrix])
    return [line for block in blocks if block for line in [*block, []]][:-1]


def tuning_lines(tuning: Tuning, is_running: bool, size: Size) -> list[Line]:
    width, height = size
    if tuning.folder:
        state = paragraph(f"{tuning.model}, saved in {tuning.folder}", width)
    elif is_running:
        state = paragraph(tuning.model, width)
    else:
        told = tuning.problem or f"The run on {tuning.model} was stopped before its end."
        state = paragraph(f"! {told}", width, "warn")
    loss = views.loss_plot(tuning.steps, width, max(min(height - 9 - len(state), 15), 5))
    return [*state, *views.outcome_table(tuning.outcomes, width), [], *loss]
