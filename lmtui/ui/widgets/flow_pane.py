"""Tokens as running text, with a cursor. Only the visible rows are drawn."""

from collections.abc import Callable, Sequence

from textual import events

from lmtui.ui.flow import Flow
from lmtui.ui.widgets.pane import Pane
from lmtui.views.lines import Line


class FlowPane(Pane, can_focus=True):
    def __init__(
        self, id: str, where: Callable[[], int | None], on_move: Callable[[int], None]
    ) -> None:
        super().__init__(id, self._click)
        self._where, self._on_move = where, on_move
        self._flow = Flow()
        self._cursor: int | None = None
        self._top = 0
        self._scrolled = False

    def show(self, flow: Flow, role: Callable[[int], str], foot: Sequence[Line] = ()) -> None:
        """It keeps the cursor in sight, or with none, the end."""
        cursor = self._where()
        flow.resize(self.size.width)
        height = max(self.size.height - len(foot), 1)
        bottom = max(len(flow.rows) - height, 0)
        if cursor != self._cursor or flow is not self._flow or self._top >= bottom:
            self._scrolled = False
        self._flow, self._cursor = flow, cursor
        if not self._scrolled:
            row = len(flow.rows) if cursor is None else flow.row_of(cursor)
            self._top = max(min(self._top, row), row - height + 1)
        self._top = max(0, min(self._top, bottom))
        rows = range(self._top, min(self._top + height, len(flow.rows)))
        lines = [flow.line(row, role, cursor) for row in rows]
        self.paint([*lines, *[[]] * (height - len(lines)), *foot])

    def on_key(self, event: events.Key) -> None:
        flow, page = self._flow, self.size.height - 2
        last = len(flow.texts) - 1
        at = last + 1 if (cursor := self._where()) is None else cursor
        rows = {"up": 1, "down": -1, "pageup": page, "pagedown": -page}
        places = {"left": at - 1, "right": at + 1, "home": 0, "end": last}
        if last >= 0 and event.key in rows | places:
            event.stop()
            place = (
                flow.above(min(at, last), rows[event.key])
                if event.key in rows
                else places[event.key]
            )
            self._scrolled = False
            self._on_move(max(0, min(place, last)))
            self.changed()

    def on_mouse_scroll_down(self) -> None:
        self._scroll(3)

    def on_mouse_scroll_up(self) -> None:
        self._scroll(-3)

    def _scroll(self, rows: int) -> None:
        self._top, self._scrolled = self._top + rows, True
        self.changed()

    def _click(self, x: int, y: int) -> None:
        if (index := self._flow.index_at(self._top + y, x)) is not None:
            self._on_move(index)
