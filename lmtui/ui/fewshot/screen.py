"""The Few-shot screen: the workbench's panes, or the board of another view."""

from collections.abc import Sequence
from typing import Any

from textual.app import ComposeResult
from textual.widget import Widget

from lmtui.ui.actions import Action, Tab
from lmtui.ui.context import AppContext
from lmtui.ui.explain.label_dialog import explain_label
from lmtui.ui.fewshot.controller import FewShotController
from lmtui.ui.fewshot.document import LoadedTask
from lmtui.ui.fewshot.workbench_panes import WorkbenchPanes
from lmtui.ui.screen import BaseScreen
from lmtui.ui.views import FewShotView
from lmtui.ui.widgets.board import Board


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
        self._boards = {view: Board(view.name.lower()) for view in own.VIEWS[1:]}

    def compose_body(self) -> ComposeResult:
        yield from (self._panes.task, self._panes.answer, *self._boards.values())

    @property
    def line(self) -> int:
        """The chosen line of the task."""
        return self._panes.task.chosen

    @property
    def experiment(self) -> str | None:
        """The id of the experiment that is chosen in History."""
        entries, row = self.controller.history.entries, self._boards[FewShotView.HISTORY].row
        return entries[row].id if row < len(entries) else None

    def move_shot(self, by: int) -> None:
        self._panes.task.choose(self.controller.editor.move_shot(self.line, by))

    async def explain_label(self) -> None:
        document, query = self.controller.document, self.controller.workbench.query
        await explain_label(self.context, document.task, query, document.chat)

    def draw_body(self) -> None:
        view = self.controller.view
        for own, each in self._boards.items():
            each.display = own is view
        panes: dict[Widget, bool] = dict.fromkeys(
            (self._panes.task, self._panes.answer, self.field), view is FewShotView.WORKBENCH
        )
        if (board := self._boards.get(view)) is not None:
            for pane in panes:
                pane.display = False
            contents = self.controller.contents()
            board.entitle(contents.title, contents.subtitle)
            board.show(contents.subject, contents.key, contents.build)
            self.set_focus(board.focusable_part)
            return
        if self.focused not in panes:
            self.set_focus(None)
        self.reveal(panes)
        self._panes.draw(self.field)

    def on_data_table_row_selected(self) -> None:
        self.shell.perform(self.action("reopen"))


SCREEN = FewShotScreen
