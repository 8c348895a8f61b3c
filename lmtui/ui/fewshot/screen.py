"""Lays out the workbench, an experiment's results, a search, the history, or a tuning run."""

from collections.abc import Sequence
from typing import Any

from textual.app import ComposeResult
from textual.widget import Widget

from lmtui.render.display import Contents
from lmtui.ui.actions import Action, Tab
from lmtui.ui.context import AppContext
from lmtui.ui.explain.label_dialog import explain_label
from lmtui.ui.fewshot import displays
from lmtui.ui.fewshot.bench_panes import BenchPanes
from lmtui.ui.fewshot.editing import Editing
from lmtui.ui.fewshot.exporting import Exporting
from lmtui.ui.fewshot.items import Items
from lmtui.ui.fewshot.lab import Lab
from lmtui.ui.fewshot.opening import Opened
from lmtui.ui.screen import BaseScreen
from lmtui.ui.views import FewShotView
from lmtui.ui.widgets.board import Board


class FewShotScreen(BaseScreen):
    NAME = Tab.FEWSHOT
    lab: Lab
    items: Items
    editing: Editing
    exporting: Exporting

    def __init__(
        self, context: AppContext, actions: Sequence[Action[Any]], task: Opened | str | None = None
    ) -> None:
        self.lab = Lab(context, task)
        self.items, self.editing = Items(self.lab), Editing(self.lab)
        self.exporting = Exporting(self.lab)
        super().__init__(context, self.lab, actions)
        self._bench = BenchPanes(self.lab, self.field)
        self._boards = {view: Board(view.name.lower()) for view in displays.VIEWS}

    def compose_body(self) -> ComposeResult:
        yield from (self._bench.task, self._bench.answer, *self._boards.values())

    @property
    def line(self) -> int:
        """The chosen line of the task."""
        return self._bench.line

    @property
    def experiment(self) -> str | None:
        """The chosen one's id, in History."""
        entries, row = self.lab.history.entries, self._boards[FewShotView.HISTORY].row
        return entries[row].id if row < len(entries) else None

    async def explain_label(self) -> None:
        await explain_label(self.context, self.lab.task, self.lab.query, self.lab.benches.chat)

    def draw_body(self) -> None:
        view = self.lab.view
        for own, board in self._boards.items():
            board.display = own is view
        panes: dict[Widget, bool] = dict.fromkeys(
            (self._bench.task, self._bench.answer, self.field), view is FewShotView.WORKBENCH
        )
        if view in self._boards:
            for pane in panes:
                pane.display = False
            self._draw_board(self._boards[view], displays.VIEWS[view](self.lab))
            return
        if self.focused not in panes:
            self.set_focus(None)
        self.reveal(panes)
        self._bench.draw()

    def on_data_table_row_selected(self) -> None:
        self.shell.perform(self.action("reopen"))

    def _draw_board(self, board: Board, contents: Contents) -> None:
        board.entitle(contents.title, contents.subtitle)
        board.show(contents.subject, contents.key, contents.build)
        self.set_focus(board.focusable_part)


SCREEN = FewShotScreen
