"""The Few-shot screen: the workbench's panes, or the board of another view."""

from collections.abc import Sequence
from typing import Any

from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widget import Widget

from lmtui.render.display import Contents
from lmtui.ui.actions import Action, Tab
from lmtui.ui.context import AppContext
from lmtui.ui.explain.label_dialog import explain_label
from lmtui.ui.fewshot.controller import FewShotController
from lmtui.ui.fewshot.document import LoadedTask
from lmtui.ui.fewshot.workbench_panes import WorkbenchPanes
from lmtui.ui.screen import BaseScreen
from lmtui.ui.views import FewShotView
from lmtui.ui.widgets.board import Board

_ON_A_BOARD = (FewShotView.RESULTS, FewShotView.SEARCH, FewShotView.TASK_VECTOR, FewShotView.STUDY)
_LOOK_SECONDS = 1.0
_FRAME_AND_HEADER = 3


class FewShotScreen(BaseScreen):
    NAME = Tab.FEWSHOT
    controller: FewShotController

    def __init__(
        self,
        context: AppContext,
        actions: Sequence[Action[Any]],
        task: LoadedTask | str | None = None,
    ) -> None:
        super().__init__(context, own := FewShotController(context, task), actions)
        self._panes = WorkbenchPanes(context, own.document, own.workbench)
        self._boards = {view: Board(view.name.lower()) for view in _ON_A_BOARD}
        self._history = Board("history")
        self._stack = Vertical(self._boards[FewShotView.RESULTS], self._history)

    def compose_body(self) -> ComposeResult:
        yield from (self._panes.task, self._panes.answer, self._stack)
        yield from (self._boards[view] for view in _ON_A_BOARD[1:])
        self.set_interval(_LOOK_SECONDS, self._follow_study)

    @property
    def line(self) -> int:
        """The chosen line of the task."""
        return self._panes.task.chosen

    @property
    def experiment(self) -> str | None:
        """The id of the experiment that is chosen in the history."""
        entries, row = self.controller.history.entries, self._history.row
        return entries[row].id if row < len(entries) else None

    def move_shot(self, by: int) -> None:
        self._panes.task.choose(self.controller.editor.move_shot(self.line, by))

    async def explain_label(self) -> None:
        document, query = self.controller.document, self.controller.workbench.query
        await explain_label(self.context, document.task, query, document.chat)

    def draw_body(self) -> None:
        own, view = self.controller, self.controller.view
        opened, own.opened = own.opened, None
        for each, board in self._boards.items():
            board.display = each is view
        self._stack.display = view is FewShotView.RESULTS
        self._history.display = self._stack.display and bool(own.history.entries)
        panes: dict[Widget, bool] = dict.fromkeys(
            (self._panes.task, self._panes.answer, self.field), view is FewShotView.WORKBENCH
        )
        if view is FewShotView.WORKBENCH:
            if self.focused not in panes:
                self.set_focus(None)
            self.reveal(panes)
            self._panes.draw(self.field)
            return
        for pane in panes:
            pane.display = False
        _fill(board := self._boards[view], own.contents())
        if self._history.display:
            is_in_list = self.focused in self._history.children
            is_in_list = opened is FewShotView.HISTORY if opened else is_in_list
            self._draw_history(is_in_list)
            board = self._history if is_in_list else board
        self.set_focus(board.focusable_part)

    def _draw_history(self, has_focus: bool) -> None:
        """Draws the list under the results. It takes few rows until it has the focus."""
        history, height = self.controller.history, self.size.height
        rows = min(len(history.entries), height // 3 if has_focus else height // 13)
        self._history.styles.height = rows + _FRAME_AND_HEADER
        hint = "" if has_focus else "tab to choose"
        _fill(self._history, history.contents()._replace(subtitle=hint))

    def _follow_study(self) -> None:
        if self.is_current and self.controller.view is FewShotView.STUDY:
            self.controller.study.look()

    def on_data_table_row_selected(self) -> None:
        self.shell.perform(self.action("reopen"))


def _fill(board: Board, contents: Contents) -> None:
    board.entitle(contents.title, contents.subtitle)
    board.show(contents.subject, contents.key, contents.build)


SCREEN = FewShotScreen
