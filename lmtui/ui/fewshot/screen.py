"""Draws the workbench, an experiment's results, or a tuning run."""

import math
from collections.abc import Sequence
from typing import Any

from textual.app import ComposeResult

from lmtui.fewshot.prompt_analysis import PromptAnalysis
from lmtui.fewshot.results import shares
from lmtui.fewshot.summary import warnings
from lmtui.prompts.task import Task
from lmtui.text.figures import bar, count, percent
from lmtui.text.visible import token_label
from lmtui.ui.actions import Action
from lmtui.ui.fewshot.items import Items
from lmtui.ui.fewshot.lab import Lab
from lmtui.ui.screen import BaseScreen
from lmtui.ui.shared import Shared
from lmtui.ui.widgets.pane import Sheet
from lmtui.views import experiments as views
from lmtui.views.lines import Line, fit, grid, paragraph

_ON_A_LINE = ("edit_row", "toggle_shot", "relabel", "remove_shot", "move_up", "move_down")
_NO_RESULTS = (
    "Press ^r to run this task on its test rows, with more and more shots. ^g sets the sweep."
)
_NO_TUNING = (
    "Press ^r to fine-tune a model on this task, and set it beside zero-shot and few-shot prompts. "
    "A plain text file can be tuned on too."
)


class FewShotScreen(BaseScreen):
    NAME = "fewshot"

    def __init__(self, shared: Shared, actions: Sequence[Action], task: Task | None = None) -> None:
        self.lab = Lab(shared, task)
        self.lab.parts = [self.lab.tuner, Items(self.lab)]
        super().__init__(shared, self.lab, actions)
        self._prompt, self._side, self._results = Sheet("prompt"), Sheet("side"), Sheet("results")

    def compose_body(self) -> ComposeResult:
        yield from (self._prompt, self._side, self._results)

    def arguments(self, action: str) -> tuple[Any, ...]:
        return (self._prompt.chosen,) * (action in _ON_A_LINE)

    def draw_body(self) -> None:
        lab = self.lab
        at_bench = lab.view == "Workbench"
        self.reveal(
            {
                self._prompt: at_bench,
                self._side: at_bench,
                self._results: not at_bench,
                self.field: at_bench,
            }
        )
        if at_bench:
            self._draw_bench()
            return
        pane, tuner = self._results, lab.tuner
        if lab.view == "Results":
            task = lab.design.task if lab.design else lab.whole
            pane.entitle(f"{task.name}: {lab.method} accuracy")
            pane.show(pane.cached((lab.done, lab.method, id(lab.results)), self._runs))
        else:
            pane.entitle(tuner.subject or lab.whole.name)
            pane.show(pane.cached((len(tuner.steps), len(tuner.outcomes)), self._tuning))

    def _draw_bench(self) -> None:
        lab = self.lab
        gold = lab.whole.labels.get(
            answer := (lab.query or {}).get(lab.whole.answer_key, ""), answer
        )
        title = (
            "Query"
            if lab.place is None
            else f"Test row {lab.place + 1} of {len(lab.rows):,}: {gold}"
        )
        self.field.hint(title, f"Type {' and '.join(lab.whole.inputs)}")
        if lab.line is not None:
            self._prompt.chosen, lab.line = lab.line, None
        self._prompt.entitle(f"Task: {lab.whole.name}")
        lines = self._task_lines(self._prompt.size.width)
        self._prompt.show(lines, [0, 1, 2, *range(5, 5 + len(lab.whole.examples))])
        self._side.entitle("Answer")
        width = self._side.size.width
        waiting = "The bars for each label appear here. Type a query, or press ^n for a test row."
        self._side.show(
            self._answer(lab.reading, width) if lab.reading else paragraph(waiting, width)
        )

    def _task_lines(self, width: int) -> list[Line]:
        task, reading = self.lab.whole, self.lab.reading
        values = (task.instruction, task.example, ", ".join(task.labels.values()))
        lines: list[Line] = [
            [(f"{name:<8}", "dim"), (fit(value or "none", width - 8), "" if value else "dim")]
            for name, value in zip(("intro", "pattern", "labels"), values, strict=True)
        ]
        effect = (
            f"{reading.target[:12]}, if left out"
            if reading and reading.target and task.examples
            else ""
        )
        lines += [[], [(f"shots{effect:>{max(width - 5, 1)}}", "dim")]]
        without = iter(reading.without if reading else ())
        size = min(max((len(task.word(row)) for row in task.examples), default=0), 9)
        for at, row in enumerate(task.examples):
            is_on = at not in self.lab.off
            value = next(without, None) if is_on else None
            change = None if value is None or not reading else 100 * (value - reading.p_target)
            text = " ".join(row[field] for field in task.inputs)
            lines.append(
                [
                    ("● " if is_on else "○ ", "accent" if is_on else "dim"),
                    (fit(text, width - size - 9) + " ", "dim" * (not is_on)),
                    (fit(task.word(row), size), "accent" if is_on else "dim"),
                    (
                        "" if change is None else f"{change:+6.1f}",
                        "bad" if (change or 0) < 0 else "good",
                    ),
                ]
            )
        return lines + ([] if task.examples else paragraph("None yet. Press tab, then a.", width))

    def _answer(self, reading: PromptAnalysis, width: int) -> list[Line]:
        lines = [
            line
            for flaw in reading.warnings[:2]
            for line in paragraph(f"! {flaw.message} ^x: {flaw.remedy}.", width, "warn")
        ]
        words = list(self.lab.whole.labels.values())
        if reading.output is not None:
            lines += paragraph(reading.output.strip() or "(nothing)", width, "title")
            lines += paragraph(f"{percent(reading.p_target)} for '{reading.target}'", width)
        elif len(words) == len(reading.logprobs):
            size = min(max(map(len, words)), 12)
            for title, values in (
                ("raw", shares(reading.logprobs)),
                ("calibrated", reading.calibrated),
            ):
                lines.append([(title, "dim")])
                for word, p in zip(words, values or [0.0] * len(words), strict=True):
                    role = "accent" if word == reading.target else "bar"
                    lines.append(
                        [
                            (f"{fit(word, size)} {percent(p) if values else '':>6} ", ""),
                            (bar(p, max(width - size - 8, 1)), role),
                        ]
                    )
            mass = sum(map(math.exp, reading.logprobs))
            lines.append([(f"{percent(mass)} of the mass is on the labels", "dim")])
        if orders := reading.orders:
            lines.append(
                [
                    (
                        f"{count(len(orders), 'order')}: {percent(min(orders))} "
                        f"to {percent(max(orders))}",
                        "dim",
                    )
                ]
            )
        tops = [
            (token_label(c.piece), percent(c.p), (bar(c.p, 10), "bar"))
            for c in reading.top.candidates
        ]
        room = self._side.size.height - len(lines) - 2
        return [*lines, [], *grid(("its own top tokens", ">", ""), tops[: max(room, 2)], width)]

    def _runs(self) -> list[Line]:
        runs, method, (width, height) = self.lab.results.runs, self.lab.method, self._results.size
        if not runs:
            return paragraph(_NO_RESULTS, width)
        table = views.accuracy_table(runs, method, width)
        size = (width, min(max(height - len(table) - 4, 7), 15))
        blocks = [views.accuracy_plot(runs, method, size), table]
        blocks += [paragraph(f"! {each}", width, "warn") for each in warnings(runs, method)]
        if len({run.model.parameters for run in runs}) > 1:
            blocks.append(views.accuracy_plot(runs, method, size, by_size=True))
        if matrix := views.confusion_table(runs[-1], method, width):
            blocks.append(
                [[(f"The last run: {runs[-1].shots}-shot, seed {runs[-1].seed}", "title")], *matrix]
            )
        return [line for block in blocks for line in [*block, []]][:-1]

    def _tuning(self) -> list[Line]:
        tuner, (width, height) = self.lab.tuner, self._results.size
        if not tuner.outcomes:
            return paragraph(_NO_TUNING, width)
        loss = views.loss_plot(tuner.steps, width, min(height - 9, 15))
        return [*views.outcome_table(tuner.outcomes, width), [], *loss]


SCREEN = FewShotScreen
