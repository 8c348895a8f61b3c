"""What the model makes of the workbench's query, as lines."""

import math
from collections.abc import Sequence

from lmtui.eval.prompt_analysis import PromptAnalysis
from lmtui.eval.results import shares
from lmtui.render.lines import Cell, Line, fit, grid, paragraph
from lmtui.tasks.choices import letter
from lmtui.tasks.task import Task
from lmtui.text.figures import bar, count, percent
from lmtui.text.visible import token_label

_PICKS = {
    "acc": "likeliest",
    "acc_norm": "per character",
    "acc_pmi": "raised most",
}


def answer_lines(
    task: Task, analysis: PromptAnalysis, fix_key: str, size: tuple[int, int]
) -> list[Line]:
    width, height = size
    lines = []
    for each in analysis.warnings[:2]:
        lines += paragraph(f"! {each.message} {fix_key}: {each.remedy}.", width, "warn")
    if analysis.output is not None:
        lines += _written(task, analysis, width)
    if analysis.picks:
        lines += _option_bars(analysis, width)
    elif analysis.labels:
        lines += _label_bars(analysis, width)
    if orders := analysis.orders:
        span = f"{percent(min(orders))} to {percent(max(orders))}"
        if not analysis.differ(min(orders), max(orders)):
            span += ", which is within rounding"
        told = f"In {count(len(orders), 'order')} of the shots, {analysis.target_name} gets {span}."
        lines += paragraph(told, width)
    if analysis.note:
        lines += paragraph(analysis.note, width)
    tops = [
        (token_label(each.piece), percent(each.p), (bar(each.p, 10), "bar"))
        for each in analysis.top.candidates[: max(height - len(lines) - 2, 1)]
    ]
    return [*lines, [], *grid(("next token", ">", ""), tops, width)]


def _written(task: Task, analysis: PromptAnalysis, width: int) -> list[Line]:
    lines: list[Line] = [[("The model writes", "dim")]]
    for text in (analysis.output or "").strip().split("\n"):
        lines += paragraph(text or "(nothing)", width, "title") if text or len(lines) == 1 else [[]]
    if analysis.cut:
        lines += paragraph("! It was cut short. Raise max_tokens in the sweep.", width, "warn")
    if (score := analysis.score) is not None:
        metric = "exact" if task.metric in (None, "likelihood") else task.metric
        verdict = {0.0: ("✗ wrong", "bad"), 1.0: ("✓ right", "good")}
        lines.append([verdict.get(score, (f"{score:.2f} of 1", "")), (f" by {metric}", "dim")])
    if analysis.target and not analysis.labels:
        told = f"The chance of {analysis.target_name} is {percent(analysis.p_target)}."
        lines += paragraph(told, width)
    return lines


def _label_bars(analysis: PromptAnalysis, width: int) -> list[Line]:
    groups = {
        "Chance of each label": shares(analysis.logprobs),
        "calibrated for the prompt's bias": analysis.calibrated,
    }
    size = min(max(map(len, analysis.labels)), 12)
    lines: list[Line] = []
    for title, values in groups.items():
        lines.append([(title, "dim")])
        for at, word in enumerate(analysis.labels):
            line = [_mark(analysis, at), (fit(word, size), "")]
            if values:  # the calibrated ones come later
                line += _bar(values, at, analysis, width - size - 2)
            lines.append(line)
    mass = percent(sum(map(math.exp, analysis.logprobs)))
    return lines + paragraph(f"Of all it could write, labels get {mass}.", width)


def _option_bars(analysis: PromptAnalysis, width: int) -> list[Line]:
    values = shares(analysis.logprobs)
    lines: list[Line] = [[("Chance of each option", "dim")]]
    for at, text in enumerate(analysis.labels):
        lines.append([_mark(analysis, at), (fit(text, width - 2), "")])
        lines.append([("  ", ""), *_bar(values, at, analysis, width - 2)])
    picks: list[list[Cell]] = []
    for metric, at in analysis.picks.items():
        verdict: Cell = ""
        if analysis.gold is not None:
            verdict = ("right", "good") if at == analysis.gold else ("wrong", "bad")
        picks.append([_PICKS[metric], (metric, "dim"), letter(at), verdict])
    return lines + grid(("", "", "", ""), picks, width)


def _mark(analysis: PromptAnalysis, place: int) -> tuple[str, str]:
    return ("✓ ", "good") if place == analysis.gold else ("  ", "")


def _bar(values: Sequence[float], place: int, analysis: PromptAnalysis, width: int) -> Line:
    role = "accent" if analysis.labels[place] == analysis.target else "bar"
    return [(f" {percent(values[place]):>6} ", ""), (bar(values[place], max(width - 8, 1)), role)]
