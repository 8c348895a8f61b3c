"""Lays out the workbench, an experiment's results, or a tuning run."""

from collections.abc import Sequence
from typing import Any

from textual.app import ComposeResult
from textual.widget import Widget

from lmtui.ui.actions import Action, Tab
from lmtui.ui.fewshot import drawing
from lmtui.ui.fewshot.actions import View
from lmtui.ui.fewshot.bench_panes import BenchPanes
from lmtui.ui.fewshot.editing import Editing
from lmtui.ui.fewshot.items import Items
from lmtui.ui.fewshot.lab import Lab
from lmtui.ui.fewshot.opening import Opened
from lmtui.ui.screen import BaseScreen
from lmtui.ui.shared import Shared
from lmtui.ui.widgets.pane import Sheet
from lmtui.views.lines import Line, paragraph


class FewShotScreen(BaseScreen):
    NAME = Tab.FEWSHOT
    lab: Lab
    items: Items
    editing: Editing

    def __init__(
        self, shared: Shared, actions: Sequence[Action[Any]], task: Opened | str | None = None
    ) -> None:
        self.lab = Lab(shared, task)
        self.items, self.editing = Items(self.lab), Editing(self.lab)
        super().__init__(shared, self.lab, actions)
        self._bench, self._results = BenchPanes(self.lab, self.field), Sheet("results")
        self._key = shared.front.key_of

    def compose_body(self) -> ComposeResult:
        yield from (self._bench.task, self._bench.answer, self._results)

    @property
    def line(self) -> int:
        """The chosen line of the task."""
        return self._bench.line

    def draw_body(self) -> None:
        at_bench = self.lab.view is View.WORKBENCH
        bench_panes: dict[Widget, bool] = dict.fromkeys(
            (self._bench.task, self._bench.answer, self.field), at_bench
        )
        self.reveal({**bench_panes, self._results: not at_bench})
        if at_bench:
            self._bench.draw()
        elif self.lab.view is View.RESULTS:
            self._draw_results()
        else:
            self._draw_tuning()

    def _draw_results(self) -> None:
        lab, pane = self.lab, self._results
        task = lab.shown.design.task if lab.shown else lab.whole
        pane.entitle(f"{task.name}: {lab.method} accuracy")
        done = lab.sweep.done if lab.sweep else None
        key = (View.RESULTS, id(lab.shown), done, lab.method, lab.work.is_running)
        pane.show(pane.cached(key, self._result_lines))

    def _result_lines(self) -> list[Line]:
        lab, (width, height) = self.lab, self._results.size
        if not lab.results.runs:
            told = (
                f"Press {self._key('run')} to run this task on its test rows, with more and more "
                f"shots. {self._key('settings')} sets the sweep."
            )
            return paragraph(told, width)
        lines = drawing.result_lines(lab.results.runs, lab.method, (width, height))
        if lab.sweep and not lab.progress:
            told = f"! Unfinished: these figures cover {lab.sweep.progress.amount}."
            lines = paragraph(told, width, "warn") + lines
        return lines

    def _draw_tuning(self) -> None:
        pane, tuner = self._results, self.lab.tuner
        last = tuner.last
        pane.entitle(last.subject or self.lab.whole.name)
        key = (id(last), len(last.steps), len(last.outcomes), tuner.is_running)
        pane.show(pane.cached(key, self._tuning_lines))

    def _tuning_lines(self) -> list[Line]:
        tuner, (width, height) = self.lab.tuner, self._results.size
        if tuner.last.outcomes:
            return drawing.tuning_lines(tuner.last, tuner.is_running, (width, height))
        told = (
            f"Press {self._key('run')} to fine-tune a model on this task, and set it beside "
            "zero-shot and few-shot prompts. A plain text file can be tuned on too."
        )
        return paragraph(told, width)


SCREEN = FewShotScreen
