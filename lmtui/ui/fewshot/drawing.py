"""The lines of the Tuning view."""

from lmtui.ui.fewshot.tuner import Tuning
from lmtui.views import experiments as views
from lmtui.views.lines import Line, paragraph

Size = tuple[int, int]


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
