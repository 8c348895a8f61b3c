"""Draws the Train screen's view on one board."""

from collections.abc import Sequence
from typing import Any

from textual.app import ComposeResult

from lmtui.ui.actions import Action, Tab
from lmtui.ui.context import AppContext
from lmtui.ui.screen import BaseScreen
from lmtui.ui.train import displays
from lmtui.ui.train.controller import TrainController
from lmtui.ui.views import TrainView
from lmtui.ui.widgets.board import Board

_FIELD_HINTS = {
    TrainView.PRETRAIN: "Type the start of a text, and the bars follow",
}


class TrainScreen(BaseScreen):
    NAME = Tab.TRAIN
    controller: TrainController
    board: Board

    def __init__(self, context: AppContext, actions: Sequence[Action[Any]]) -> None:
        super().__init__(context, TrainController(context), actions)
        self.board = Board("main")

    def compose_body(self) -> ComposeResult:
        yield self.board

    def draw_body(self) -> None:
        view, had_field = self.controller.view, self.field.display
        contents = displays.contents(self.controller)
        self.board.entitle(contents.title, contents.subtitle)
        self.board.show(contents.subject, contents.key, contents.build)
        self.field.display = view in _FIELD_HINTS
        if not self.field.display:
            self.set_focus(self.board.focusable_part)
            return
        self.field.hint("Prompt", _FIELD_HINTS[view])
        if not had_field:
            self.focus_field()


SCREEN = TrainScreen
