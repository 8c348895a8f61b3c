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
from lmtui.ui.screen import BaseScreen
from lmtui.ui.widgets.board import Board

_MOVES = {
    "token": ("previous_token", "next_token"),
    "layer": ("previous_layer", "next_layer"),
    "head": ("previous_head", "next_head"),
    "cell": ("map_up", "map_down"),
}
"""The actions that go back and on through each thing."""


class InspectScreen(BaseScreen):
    NAME = Tab.INSPECT
    controller: InspectController
    board: Board

    def __init__(self, context: AppContext, actions: Sequence[Action[Any]]) -> None:
        super().__init__(context, InspectController(context), actions)
        self.board = Board("main")

    def compose_body(self) -> ComposeResult:
        yield self.board

    def draw_body(self) -> None:
        panel = self.controller.panel
        self.field.display = bool(panel.FIELD)
        is_prompt = panel.shows_prompt and bool(self.field.text)
        self.field.hint("Your prompt in Write" if is_prompt else panel.FIELD, "Type a sentence")
        self.board.show(panel.VIEW, panel.display_key, self._display)
        if not panel.FIELD:
            self.set_focus(self.board.focusable_part)
        elif self.focused is None:
            self.focus_field()
        self.board.entitle(panel.title() if panel.found else panel.VIEW, self._subtitle())

    def _display(self, width: int, height: int) -> Display:
        own = self.controller.panel
        problem = paragraph(own.problem, width, "warn") if own.problem else []
        if own.invitation:
            told = f"Press {self.context.app.key_of('run_empty')} to {own.invitation}"
            return Display(paragraph(told, width, ""))
        if not own.found:
            return Display(problem)
        declined = getattr(own.found[0], "declined", "")  # it stands in place of its map
        for warning in dict.fromkeys(text for each in own.results for text in each.warnings):
            problem += paragraph(f"! {warning}", width, "warn") if warning != declined else []
        return own.display(width, height - len(problem)).under(problem)

    def _subtitle(self) -> str:
        """Returns what the view was measured on, as far as the keys leave room."""
        models = Provenance.merged(each.provenance for each in self.controller.panel.results).models
        hint, room = self._hint(), self.board.size.width - 2
        for shown in (models, models[:1]):
            told = "   ".join(filter(None, [Provenance(models=shown).summary, hint]))
            if cell_len(told) <= room:
                return told
        return hint

    def _hint(self) -> str:
        """Returns the view's keys, unless they would be typed into the text."""
        keys, key_of = self.controller.panel.KEYS, self.context.app.key_of
        if not keys:
            return ""
        if self.focused is self.field:
            return f"tab to choose the {', '.join(keys)}"
        moves = (" ".join([*map(key_of, _MOVES[name]), name]) for name in keys)
        return "   ".join([*moves, "esc edit the text"] if self.field.display else moves)


SCREEN = InspectScreen
