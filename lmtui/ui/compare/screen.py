"""Draws a text's heat map beside its totals, or the results of another view."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from textual.app import ComposeResult

from lmtui.render.surprise import surprise_legend
from lmtui.ui.actions import Action, Tab
from lmtui.ui.compare import displays
from lmtui.ui.compare.controller import CompareController
from lmtui.ui.compare.heat_map import kl_legend
from lmtui.ui.context import AppContext
from lmtui.ui.screen import BaseScreen
from lmtui.ui.views import CompareView
from lmtui.ui.widgets.board import Board
from lmtui.ui.widgets.flow_pane import FlowPane


class CompareScreen(BaseScreen):
    NAME = Tab.COMPARE
    DEFAULT_CSS = "#totals-board { width: 50%; max-width: 56; }"
    controller: CompareController
    board: Board

    def __init__(self, context: AppContext, actions: Sequence[Action[Any]]) -> None:
        super().__init__(context, CompareController(context), actions)
        self._text = FlowPane("text", lambda: self.controller.heat.cursor, self.controller.move_to)
        self._side, self.board = Board("totals"), Board("main")
        self._key = context.app.key_of

    def compose_body(self) -> ComposeResult:
        yield from (self._text, self._side, self.board)

    def draw_body(self) -> None:
        own = self.controller
        advice = f"Type or paste a text of your own, or open one with {self._key('open')}"
        self.field.hint(f"Text: {own.measured.source}", advice)
        has_map = own.view in (CompareView.SCORE, CompareView.SAME_TOKENS) and bool(own.heat.tokens)
        self._text.display = self._side.display = has_map
        self.board.display = not has_map
        if has_map:
            self._draw_map()
        else:
            title, facts = displays.titles(own)
            if own.view is CompareView.LADDER and own.measured.rows and self.focused is self.field:
                facts = "tab to pick a row"
            self.board.entitle(title, facts)
            self.board.show(own.view, own.display_key, partial(displays.results, own))
        if self.focused is None:
            self.focus_field()
        elif not all(each.display for each in self.focused.ancestors_with_self):
            self.set_focus(self._text if has_map else self.board.focusable_part)

    def on_data_table_row_selected(self) -> None:
        if self.controller.view is CompareView.LADDER:
            self.shell.perform(self.action("row_tokens"))

    def _draw_map(self) -> None:
        own, heat = self.controller, self.controller.heat
        is_score = own.view is CompareView.SCORE
        title = "Surprise" if is_score else "Where A and B disagree"
        self._text.entitle(title, "tab to pick a token" if self.focused is self.field else "")
        self._text.show(heat.flow, heat.role, [surprise_legend() if is_score else kl_legend()])
        score, model = own.partial_score or own.measured.score, ""
        if own.view is CompareView.SCORE and score:
            model = f"{score.model.short_name} · {score.model.precision}"
        elif comparison := own.chosen:
            sides = comparison.provenance.models
            model = " and ".join(dict.fromkeys(each.applied for each in sides if each.applied))
        self._side.entitle("All answers" if own.measured.chats else "Whole text", model)
        self._side.show(own.view, own.display_key, lambda width, _: displays.beside_map(own, width))


SCREEN = CompareScreen
