"""The lines of the Few-shot screen's panes."""

import math
from collections.abc import Sequence

from lmtui.fewshot.prompt_analysis import PromptAnalysis
from lmtui.fewshot.results import Method, Run, shares
from lmtui.fewshot.summary import notes, run_titles, warnings
from lmtui.fewshot.task_file import WholeTask
from lmtui.prompts.task import Task
from lmtui.text.figures import bar, count, percent
from lmtui.text.visible import token_label
from lmtui.ui.fewshot.tuner import Tuning
from lmtui.views import experiments as views
from lmtui.views.lines import Line, fit, grid, paragraph

Size = tuple[int, int]


def task_lines(
    whole: WholeTask, analysis: PromptAnalysis | None, width: int
) -> tuple[list[Line], list[int]]:
    """The lines, and which of them can be chosen."""
    task = whole.task
    parts = {"intro": task.instruction, "pattern": task.example}
    parts["labels"] = ", ".join(task.labels.values())
    lines: list[Line] = [
        [(f"{name:<8}", "dim"), (fit(value or "none", width - 8), "" if value else "dim")]
        for name, value in parts.items()
    ]
    effect = ""
    if analysis and analysis.target and task.examples:
        effect = f"{analysis.target[:12]}, if left out"
    lines += [[], [(f"shots{effect:>{max(width - 5, 1)}}", "dim")]]
    rows = [*range(len(parts)), *range(len(lines), len(lines) + len(task.examples))]
    size = min(max((len(task.word(row)) for row in task.examples), default=0), 9)
    effects = _effects(whole, analysis)
    for at, row in enumerate(task.examples):
        text = fit(" ".join(row[field] for field in task.inputs), width - size - 9) + " "
        word = fit(task.word(row), size)
        if at in whole.off:
            line = [("○ ", "dim"), (text, "dim"), (word, "dim")]
        else:
            line = [("● ", "accent"), (text, ""), (word, "accent")]
        if at in effects:
            line.append((f"{100 * effects[at]:+6.1f}", "bad" if effects[at] < 0 else "good"))
        lines.append(line)
    return lines, rows


def answer_lines(task: Task, analysis: PromptAnalysis, fix_key: str, size: Size) -> list[Line]:
    width, height = size
    lines = []
    for each in analysis.warnings[:2]:
        lines += paragraph(f"! {each.message} {fix_key}: {each.remedy}.", width, "warn")
    if analysis.output is not None:
        lines += paragraph(analysis.output.strip() or "(nothing)", width, "title")
        if analysis.target:
            lines += paragraph(f"{percent(analysis.p_target)} for '{analysis.target}'", width)
    elif task.labels and len(task.labels) == len(analysis.logprobs):
        lines += _label_bars(list(task.labels.values()), analysis, width)
    if orders := analysis.orders:
        span = f"{percent(min(orders))} to {percent(max(orders))}"
        lines.append([(f"{count(len(orders), 'order')}: {span}", "dim")])
    if analysis.note:
        lines += paragraph(analysis.note, width)
    tops = [
        (token_label(each.piece), percent(each.p), (bar(each.p, 10), "bar"))
        for each in analysis.top.candidates[: max(height - len(lines) - 2, 2)]
    ]
    return [*lines, [], *grid(("its own top tokens", ">", ""), tops, width)]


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


def _effects(whole: WholeTask, analysis: PromptAnalysis | None) -> dict[int, float]:
    """For each shot that was measured, how leaving it out moves the target's probability."""
    if analysis is None:
        return {}
    on = (at for at in range(len(whole.task.examples)) if at not in whole.off)
    pairs = zip(on, analysis.without, strict=False)
    return {at: p - analysis.p_target for at, p in pairs if p is not None}


def _label_bars(words: list[str], analysis: PromptAnalysis, width: int) -> list[Line]:
    size = min(max(map(len, words)), 12)
    lines: list[Line] = []
    for title, values in (("raw", shares(analysis.logprobs)), ("calibrated", analysis.calibrated)):
        lines.append([(title, "dim")])
        for at, word in enumerate(words):
            line = [(fit(word, size), "")]
            if values:  # the calibrated ones come later
                role = "accent" if word == analysis.target else "bar"
                line.append((f" {percent(values[at]):>6} ", ""))
                line.append((bar(values[at], max(width - size - 8, 1)), role))
            lines.append(line)
    mass = sum(map(math.exp, analysis.logprobs))
    return [*lines, [(f"{percent(mass)} of the mass is on the labels", "dim")]]
