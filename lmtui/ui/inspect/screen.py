"""Draws each Inspect view, with the masked model beside the causal one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from textual.app import ComposeResult

from lmtui.inspection.results import Attention, Neighbours
from lmtui.ui.actions import Action
from lmtui.ui.inspect.controller import InspectController
from lmtui.ui.screen import BaseScreen
from lmtui.ui.shared import Shared
from lmtui.ui.widgets.pane import Sheet
from lmtui.views import inspection as views
from lmtui.views.lines import Line, beside, fit, paragraph, wrap

_ASKS = {
    "Vectors": "A word, then a sentence on each line (^j); or the word alone",
    "Fill-mask": "Text with [MASK]",
}


class InspectScreen(BaseScreen):
    NAME = "inspect"

    def __init__(self, shared: Shared, actions: Sequence[Action]) -> None:
        self.inspecting = InspectController(shared)
        super().__init__(shared, self.inspecting, actions)
        self._main = Sheet("main")

    def compose_body(self) -> ComposeResult:
        yield self._main

    def draw_body(self) -> None:
        own, width = self.inspecting, self._main.size.width
        self.reveal({self._main: True, self.field: own.view != "Model"})
        self.field.hint(_ASKS.get(own.view, "Text"), "Type a sentence")
        place = f": layer {own.layer}, head {own.head}" * (own.view == "Attention")
        self._main.entitle(
            own.view + place,
            "tab, then ← → [ ] , ." * (own.view in ("Attention", "Lens", "Vectors")),
        )
        problem = paragraph(own.problem, width, "warn") if own.problem else []
        key = (own.view, list(own.found), own.detail, own.cursor, own.vector_layer)
        self._main.show(problem + (self._main.cached(key, self._lines) if own.found else []))

    def _lines(self) -> list[Line]:
        own, (width, height) = self.inspecting, self._main.size
        first = own.found[0]
        if own.view == "Tokens":
            return views.splits(first, width, own.detail)
        if own.view == "Model":
            return views.anatomy(first, width)
        if own.view == "Fill-mask":
            causal = Path(self.shared.engine.options.model).name
            return views.filled(first, causal, width, max((height - 2) // len(first.masks) - 3, 3))
        if own.view == "Lens":
            spans = [
                (text, "cursor" * (at == first.position)) for at, text in enumerate(first.tokens)
            ]
            return wrap(spans[max(first.position - 12, 0) : first.position + 12], width)[
                :3
            ] + views.lens(first, width, height - 3)
        half = width // len(own.found)
        return beside([self._column(each, half - 2, height) for each in own.found], half)

    def _column(self, found: Any, width: int, height: int) -> list[Line]:
        own = self.inspecting
        if isinstance(found, Neighbours):
            return views.neighbours(found, width)
        if not isinstance(found, Attention):
            return views.similarity(
                found, own.vector_layer, width, min(height - len(found.cosine) - 4, 13)
            )
        looks = f"{Path(found.model).name}: looks {'left' if found.causal else 'both ways'}"
        title, overview = [(fit(looks, width), "title")], views.attention_overview(found, width)
        if own.detail:
            return [title, *overview]
        cursor = min(own.cursor, len(own.found[0].tokens) - 1)
        if found is not own.found[0]:
            cursor = found.place_of(own.found[0].tokens[: cursor + 1])
        shaded = views.attended_text(found, cursor, width)[-max(height // 5, 2) :]
        rows = views.attention_map(found, cursor, width, height - len(shaded) - 2)
        lines = [title, *rows, views.attention_legend(), *shaded]
        return [*lines, [], *overview] if height > 2 * len(lines) else lines


SCREEN = InspectScreen
