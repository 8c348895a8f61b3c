"""Tokens as running text, with a cursor, a scrollbar and selection. Only visible rows are drawn."""

from collections.abc import Callable, Sequence
from itertools import islice

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.app import ComposeResult
from textual.scrollbar import ScrollBar, ScrollTo
from textual.selection import Selection
from textual.strip import Strip

from lmtui.render.lines import Line, highlighted
from lmtui.ui.flow import START, Flow, FlowPosition, Place
from lmtui.ui.widgets.pane import Pane


class FlowPane(Pane, can_focus=True):
    """A selection's offsets are a line of the text and a place in it, so they outlive scrolling."""

    ALLOW_SELECT = True
    DEFAULT_CSS = """
    FlowPane > ScrollBar { dock: right; width: 1; display: none; }
    """

    def __init__(
        self, id: str, where: Callable[[], int | None], on_move: Callable[[int], None]
    ) -> None:
        super().__init__(id, self._click)
        self._where, self._on_move = where, on_move
        self._flow = Flow()
        self._cursor: int | None = None
        self._top, self._height = START, 1
        self._scrolled = False
        self._rows: list[FlowPosition] = []
        self._extents: list[tuple[int, int]] = []
        self._bar, self._thumb = ScrollBar(), (0, 0, 0)

    def compose(self) -> ComposeResult:
        yield self._bar

    def show(self, flow: Flow, role: Callable[[int], str], foot: Sequence[Line] = ()) -> None:
        """It keeps the cursor in sight, or with none, the end, until the user scrolls away."""
        cursor, height = self._where(), max(self.size.height - len(foot), 1)
        flow.resize(self.size.width - 1)
        flow.reveal(cursor)
        bottom = flow.step(flow.end, 1 - height)
        if cursor != self._cursor or flow is not self._flow:
            self._scrolled = False
        if self._top >= bottom and cursor is None:
            self._scrolled = False
        self._flow, self._cursor, self._height = flow, cursor, height
        if not self._scrolled:
            wanted = flow.end if cursor is None or not flow.texts else flow.position_of(cursor)
            self._top = max(min(self._top, wanted), flow.step(wanted, 1 - height))
        self._top = flow.step(min(self._top, bottom), 0)
        self._rows = list(islice(flow.positions(self._top), height))
        self._extents = [flow.extent(row) for row in self._rows]
        lines = [flow.line(row, role, cursor) for row in self._rows]
        if selection := self.text_selection:
            lines = [self._selected(line, y, selection) for y, line in enumerate(lines)]
        super().paint([*lines, *[[]] * (height - len(lines)), *foot])
        self._place_thumb(bottom)

    def paint(self, lines: list[Line]) -> None:
        """Lines in place of a text, such as a welcome."""
        self._flow, self._rows, self._bar.display = Flow(), [], False
        super().paint(lines)

    def page(self, pages: int) -> None:
        """Scroll down, or up for a negative number, and leave the cursor where it is."""
        self._scroll(pages * max(self._height - 2, 1))

    def follow(self) -> None:
        self._scrolled = False
        self.changed()

    @property
    def selected(self) -> range:
        """The places of the tokens that the mouse has selected."""
        selection = self.text_selection
        return self._flow.tokens_between(*_ends(selection)) if selection else range(0)

    @property
    def places_in_sight(self) -> range:
        """The places of the tokens on the rows that were last shown."""
        flow, rows = self._flow, self._rows
        starts = (flow.index_at(row, 0) for row in rows)
        ends = (flow.index_at(row, self.size.width) for row in reversed(rows))
        first, last = (next((at for at in each if at is not None), 0) for each in (starts, ends))
        return range(first, last + 1)

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        return self._flow.text_between(*_ends(selection)), "\n"

    def selection_updated(self, selection: Selection | None) -> None:
        self.changed()

    def render_line(self, y: int) -> Strip:
        """Textual asks for the line under the mouse to read its offsets. Frames need none."""
        strip = super().render_line(y)
        if self.is_painting or not self._rows:
            return strip
        if y >= len(self._rows):
            return strip.apply_offsets(0, self._rows[-1].line + 1)
        (margin, start), line = self._extents[y], self._rows[y].line
        # The margin's cells all stand for the row's start, and the padding for its end.
        texts = [*" " * margin, strip.text[margin:].rstrip()]
        offsets = [start] * len(texts)
        texts += " " * self.size.width
        offsets += [start + len(texts[margin])] * self.size.width
        return Strip(
            Segment(text, Style.from_meta({"offset": (offset, line)}))
            for text, offset in zip(texts, offsets, strict=True)
        )

    def on_key(self, event: events.Key) -> None:
        flow, page = self._flow, self._height - 2
        rows = {"up": 1, "down": -1, "pageup": page, "pagedown": -page}
        if not flow.texts or event.key not in (*rows, "left", "right", "home", "end"):
            return
        event.stop()
        last = len(flow.texts) - 1
        at = last + 1 if (cursor := self._where()) is None else min(cursor, last)
        if event.key in rows:
            place = flow.above(min(at, last), rows[event.key])
        elif event.key in ("left", "right"):
            place = flow.beside(at, 1 if event.key == "right" else -1)
        else:
            place = 0 if event.key == "home" else last
        self._on_move(min(place, last))
        self.follow()

    def on_mouse_scroll_down(self) -> None:
        self._scroll(3)

    def on_mouse_scroll_up(self) -> None:
        self._scroll(-3)

    def on_mouse_move(self, event: events.MouseMove) -> None:
        """A selection that is dragged to an edge scrolls the text."""
        if event.button and self.text_selection:
            y = event.screen_y - self.content_region.y
            if y < 0 or y >= self._height:
                self._scroll(-1 if y < 0 else 1)

    def on_scroll_up(self) -> None:
        self.page(-1)

    def on_scroll_down(self) -> None:
        self.page(1)

    def on_scroll_to(self, message: ScrollTo) -> None:
        rows, bar = message.y or 0, self._bar
        is_at_end = rows >= bar.window_virtual_size - bar.window_size
        self._top = self._flow.end if is_at_end else self._flow.position_after(rows)
        self._scroll(0)

    def _scroll(self, rows: int) -> None:
        self._top, self._scrolled = self._flow.step(self._top, rows), True
        self.changed()

    def _click(self, x: int, y: int) -> None:
        if y < len(self._rows) and not self.text_selection:
            index = self._flow.index_at(self._flow.step(self._rows[y], 0), x)
            if index is not None:
                self._on_move(index)

    def _place_thumb(self, bottom: FlowPosition) -> None:
        """The bar is repainted only when its thumb moves by a whole cell, to spare a slow link."""
        bar, height = self._bar, self._height
        bar.display = bottom != START
        total = self._flow.rows_before(bottom) + height
        above = min(self._flow.rows_before(self._top), total - height)
        size = max(round(height * height / total), 1)
        thumb = (height, size, round((height - size) * above / max(total - height, 1)))
        if thumb != self._thumb or abs(total - bar.window_virtual_size) > total / 20:
            self._thumb, bar.styles.height = thumb, height
            bar.window_virtual_size, bar.window_size, bar.position = int(total), height, above

    def _selected(self, line: Line, y: int, selection: Selection) -> Line:
        if (span := selection.get_span(self._rows[y].line)) is None:
            return line
        margin, start = self._extents[y]
        first = margin + max(span[0] - start, 0)
        return highlighted(line, first, None if span[1] < 0 else margin + span[1] - start)


def _ends(selection: Selection) -> tuple[Place, Place | None]:
    start, end = selection
    return start.transpose if start else (0, 0), end.transpose if end else None
