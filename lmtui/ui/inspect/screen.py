"""Draws each Inspect view, with the masked model beside the causal one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from textual.app import ComposeResult

from lmtui.inspection.results import Attention, Neighbours
from lmtui.ui.actions import Action, Tab
from lmtui.ui.inspect.actions import View
from lmtui.ui.inspect.controller import InspectController
from lmtui.ui.screen import BaseScreen
from lmtui.ui.shared import Shared
from lmtui.ui.widgets.pane import Sheet
from lmtui.views import inspection as views
from lmtui.views.lines import Line, beside, fit, paragraph

_ASKS = {
    View.VECTORS: "A word, then a sentence on each line (^j); or the word alone",
    View.FILL_MASK: "Text with [MASK]",
}
_KEYS = {
    View.ATTENTION: "tab, then ← → [ ] , .",
    View.LENS: "tab, then ← →",
    View.VECTORS: "tab, then [ ]",
}


class InspectScreen(BaseScreen):
    NAME = Tab.INSPECT
    inspecting: InspectController

    def __init__(self, shared: Shared, actions: Sequence[Action[Any]]) -> None:
        self.inspecting = InspectController(shared)
        super().__init__(shared, self.inspecting, actions)
        self._main = Sheet("main")

    def compose_body(self) -> ComposeResult:
        yield self._main

    def draw_body(self) -> None:
        own, width = self.inspecting, self._main.size.width
        self.reveal({self._main: True, self.field: own.view is not View.MODEL})
        self.field.hint(_ASKS.get(own.view, "Text"), "Type a sentence")
        self._main.entitle(self._title(), _KEYS.get(own.view, ""))
        lines = paragraph(own.problem, width, "warn") if own.problem else []
        if own.found:
            key = (own.view, list(own.found), own.detail, own.cursor, own.vector_layer)
            lines += self._main.cached(key, self._lines)
        self._main.show(lines)

    def _title(self) -> str:
        own = self.inspecting
        if own.view is View.ATTENTION and own.found:
            return f"Attention: layer {own.found[0].layer}, head {own.found[0].head}"
        return own.view

    def _lines(self) -> list[Line]:
        own, (width, height) = self.inspecting, self._main.size
        first = own.found[0]
        if own.view is View.TOKENS:
            return views.splits(first, width, own.detail)
        if own.view is View.MODEL:
            return views.anatomy(first, width)
        if own.view is View.FILL_MASK:
            causal = Path(self.shared.engine.options.model).name
            return views.filled(first, causal, width, max((height - 2) // len(first.masks) - 3, 3))
        if own.view is View.LENS:
            return views.lens_context(first, width) + views.lens(first, width, height - 3)
        half = width // len(own.found)
        return beside([self._column(each, half - 2, height) for each in own.found], half)

    def _column(self, found: Any, width: int, height: int) -> list[Line]:
        if isinstance(found, Neighbours):
            return views.neighbours(found, width)
        if isinstance(found, Attention):
            return self._attention(found, width, height)
        plot_height = min(height - len(found.cosine) - 4, 13)
        return views.similarity(found, self.inspecting.vector_layer, width, plot_height)

    def _attention(self, found: Attention, width: int, height: int) -> list[Line]:
        own, direction = self.inspecting, "left" if found.causal else "both ways"
        title = [[(fit(f"{Path(found.model).name}: looks {direction}", width), "title")]]
        title += views.layers_without_attention(found, width)
        overview = views.attention_overview(found, width)
        if own.detail:
            return title + overview
        cursor = min(own.cursor, len(own.found[0].tokens) - 1)
        if found is not own.found[0]:
            cursor = found.place_of(own.found[0].tokens[: cursor + 1])
        shaded = views.attended_text(found, cursor, width)[-max(height // 5, 2) :]
        rows = views.attention_map(found, cursor, width, height - len(shaded) - len(title) - 1)
        lines = [*title, *rows, views.attention_legend(), *shaded]
        if height > 2 * len(lines):
            lines += [[], *overview]
        return lines


SCREEN = InspectScreen
