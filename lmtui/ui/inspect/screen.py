"""Draws the open Inspect view."""

from collections.abc import Sequence
from typing import Any

from rich.cells import cell_len
from textual.app import ComposeResult

from lmtui.render.display import Display
from lmtui.render.lines import paragraph
from lmtui.result import Provenance
from lmtui.ui.actions import Action, Tab
from lmtui.ui.context import AppContext
from lmtui.ui.inspect.controller import InspectController
from lmtui.ui.inspect.displays import PANELS
from lmtui.ui.screen import BaseScreen
from lmtui.ui.widgets.board import Board


class InspectScreen(BaseScreen):
    NAME = Tab.INSPECT
    inspecting: InspectController
    board: Board

    def __init__(self, context: AppContext, actions: Sequence[Action[Any]]) -> None:
        self.inspecting = InspectController(context)
        super().__init__(context, self.inspecting, actions)
        self.board = Board("main")

    def compose_body(self) -> ComposeResult:
        yield self.board

    def draw_body(self) -> None:
        own = self.inspecting
        panel = PANELS[own.view]
        self.field.display = bool(panel.asks)
        self.field.hint(panel.asks, "Type a sentence")
        self.board.show(own.view, own.shown, self._display)
        if not panel.asks:
            self.set_focus(self.board.focusable_part)
        elif self.focused is None:
            self.focus_field()
        self.board.entitle(panel.title(own) if own.found else own.view, self._subtitle())

    def _display(self, width: int, height: int) -> Display:
        own = self.inspecting
        problem = paragraph(own.problem, width, "warn") if own.problem else []
        if not own.found:
            return Display(problem)
        declined = getattr(own.found[0], "declined", "")  # it stands in place of its map
        for warning in dict.fromkeys(text for each in own.results for text in each.warnings):
            problem += paragraph(f"! {warning}", width, "warn") if warning != declined else []
        return PANELS[own.view].display(own, width, height - len(problem)).under(problem)

    def _subtitle(self) -> str:
        """What the view was measured on, as far as the keys leave room."""
        models = Provenance.merged(each.provenance for each in self.inspecting.results).models
        hint, room = self._hint(), self.board.size.width - 2
        for shown in (models, models[:1]):
            told = "   ".join(filter(None, [Provenance(models=shown).summary, hint]))
            if cell_len(told) <= room:
                return told
        return hint

    def _hint(self) -> str:
        """It names a key only while that key would not be typed into the text."""
        keys, key_of = PANELS[self.inspecting.view].keys, self.context.app.key_of
        if not keys:
            return ""
        if self.focused is self.field:
            return f"tab to choose the {', '.join(name for _, _, name in keys)}"
        moves = (f"{key_of(back)} {key_of(on)} {name}" for back, on, name in keys)
        return "   ".join([*moves, "esc edit the text"])


SCREEN = InspectScreen
