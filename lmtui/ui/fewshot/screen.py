"""Lays out the workbench, an experiment's results, a search, the history, or a tuning run."""

from collections.abc import Sequence
from typing import Any

from textual.app import ComposeResult
from textual.widget import Widget

from lmtui.fewshot.summary import score_name
from lmtui.ui.actions import Action, Tab
from lmtui.ui.fewshot import drawing, result_drawing
from lmtui.ui.fewshot.actions import View
from lmtui.ui.fewshot.bench_panes import BenchPanes
from lmtui.ui.fewshot.editing import Editing
from lmtui.ui.fewshot.exporting import Exporting
from lmtui.ui.fewshot.history_table import HistoryTable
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
    exporting: Exporting

    def __init__(
        self, shared: Shared, actions: Sequence[Action[Any]], task: Opened | str | None = None
    ) -> None:
        self.lab = Lab(shared, task)
        self.items, self.editing = Items(self.lab), Editing(self.lab)
        self.exporting = Exporting(self.lab)
        super().__init__(shared, self.lab, actions)
        self._bench, self._results = BenchPanes(self.lab, self.field), Sheet("results")
        self._search, self._tuning = Sheet("search"), Sheet("tuning")
        self._history = HistoryTable("history", lambda: self.shell.perform(self.action("reopen")))
        self._key = shared.front.key_of

    def compose_body(self) -> ComposeResult:
        yield from (self._bench.task, self._bench.answer, self._results)
        yield from (self._search, self._history, self._tuning)

    @property
    def line(self) -> int:
        """The chosen line of the task."""
        return self._bench.line

    @property
    def experiment(self) -> str | None:
        """The chosen one's id, in History."""
        return self._history.chosen

    def draw_body(self) -> None:
        at_bench = self.lab.view is View.WORKBENCH
        bench_panes: dict[Widget, bool] = dict.fromkeys(
            (self._bench.task, self._bench.answer, self.field), at_bench
        )
        others: dict[View, Widget] = {
            View.RESULTS: self._results,
            View.SEARCH: self._search,
            View.HISTORY: self._history,
            View.TUNING: self._tuning,
        }
        self.reveal(bench_panes | {pane: view is self.lab.view for view, pane in others.items()})
        if at_bench:
            self._bench.draw()
        elif self.lab.view is View.RESULTS:
            self._draw_results()
        elif self.lab.view is View.SEARCH:
            self._draw_search()
        elif self.lab.view is View.HISTORY:
            empty = f"None yet: {self._key('run')} runs one"
            self._history.show(self.lab.history.entries, empty)
        else:
            self._draw_tuning()

    def _draw_results(self) -> None:
        lab, pane = self.lab, self._results
        if shown := lab.shown:
            design = shown.design
            shots = ", with its own shots" if design.shots is None else ""
            title = f"{design.task.name}{shots}: {score_name(design.task, lab.method)}"
            pane.entitle(title, shown.id)
        else:
            pane.entitle(lab.whole.name)
        done = lab.sweep.done if lab.sweep else None
        key = (id(shown), done, lab.method, lab.work.is_running, lab.comparisons)
        pane.show(pane.cached(key, self._result_lines))

    def _result_lines(self) -> list[Line]:
        lab, (width, height) = self.lab, self._results.size
        if not lab.results.runs:
            told = (
                f"Press {self._key('run')} to run this task on its test rows, with the shots that "
                f"it has now. {self._key('settings')} sets a sweep of other shots, orders, formats "
                "or models."
            )
            return paragraph(told, width)
        tests = lab.comparisons or []
        lines = result_drawing.result_lines(lab.results.runs, tests, lab.method, (width, height))
        if lab.sweep and not lab.progress:
            told = f"! Unfinished: these figures cover {lab.sweep.progress.amount}."
            lines = paragraph(told, width, "warn") + lines
        return lines

    def _draw_search(self) -> None:
        pane, searcher = self._search, self.lab.searcher
        last = searcher.last
        pane.entitle(f"A better prompt for {(last.search.task if last else self.lab.whole).name}")
        key = (id(last), len(last.trials) if last else 0, searcher.is_running, searcher.is_starting)
        pane.show(pane.cached(key, self._search_lines))

    def _search_lines(self) -> list[Line]:
        searcher, (width, height) = self.lab.searcher, self._search.size
        if searcher.is_starting:
            return paragraph("Scoring the first prompt…", width)
        if searcher.last:
            return result_drawing.search_lines(searcher.last, searcher.is_running, (width, height))
        told = (
            f"Press {self._key('optimize')} to search for better shots, order, label words and "
            "format. The winner is then tested on rows that the search never saw. "
            f"{self._key('settings')} sets the budget."
        )
        return paragraph(told, width)

    def _draw_tuning(self) -> None:
        pane, tuner = self._tuning, self.lab.tuner
        last = tuner.last
        pane.entitle(last.subject or self.lab.whole.name)
        key = (id(last), len(last.steps), len(last.outcomes), tuner.is_running)
        pane.show(pane.cached(key, self._tuning_lines))

    def _tuning_lines(self) -> list[Line]:
        tuner, (width, height) = self.lab.tuner, self._tuning.size
        if tuner.last.outcomes:
            return drawing.tuning_lines(tuner.last, tuner.is_running, (width, height))
        told = (
            f"Press {self._key('run')} to fine-tune a model on this task, and set it beside "
            "zero-shot and few-shot prompts. A plain text file can be tuned on too."
        )
        return paragraph(told, width)


SCREEN = FewShotScreen
