"""A pane draws lines, and sends the terminal only those that changed."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Any, cast

from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual import events
from textual.content import Content
from textual.geometry import Region, Size
from textual.selection import Selection
from textual.strip import Strip
from textual.widget import Widget

from lmtui.render.lines import Line, Span, flat, highlighted, length
from lmtui.ui.shell import Shell
from lmtui.ui.textual_internals import OutsideScrollbar
from lmtui.ui.themes import Theme


def app_of(widget: Widget) -> Shell:
    return cast(Shell, widget.app)


def literal(text: str) -> Content:
    """Wraps outside text for Textual's own widgets, so that it is never read as markup."""
    return Content(flat(text))


@lru_cache(maxsize=512)
def strip_of(line: tuple[Span, ...], width: int, base: Style, theme: Theme) -> Strip:
    """Renders a line. It is cached, since scrolling shows the same lines in other rows."""
    segments = [
        Segment(flat("".join(text for text, _ in spans)), base + style_of(role, theme))
        for role, spans in groupby(line, itemgetter(1))
    ]
    return Strip(segments).simplify().adjust_cell_length(width, base)


@lru_cache(maxsize=512)
def style_of(role: str, theme: Theme) -> Style:
    """Returns a role's style: names from the theme between spaces, or `#ink/#ground`."""
    if role.startswith("#"):
        return Style.parse(role.replace("/", " on "))
    styles = theme.styles()
    return Style.chain(Style(), *(styles[name] for name in role.split()))


def text_of(lines: Sequence[Line], theme: Theme) -> Text:
    """Converts our lines for Textual's own widgets."""
    texts = (
        Text.assemble(*((flat(text), style_of(role, theme)) for text, role in line))
        for line in lines
    )
    return Text("\n").join(texts)


class Pane(Widget):
    ALLOW_SELECT = False

    def __init__(self, id: str, on_click: Callable[[int, int], None] | None = None) -> None:
        super().__init__(id=id)
        self._visible: list[Line] = []
        self._titles = ("", "")
        self._clicked = on_click
        self._canvas = (0, Style())
        self.is_painting = False
        """Otherwise, Textual asks for a line to read the offsets of the text under the mouse."""

    def paint(self, lines: list[Line]) -> None:
        width, height = self.size
        before, self._visible = self._visible, lines[:height]
        rows = range(max(len(before), len(self._visible)))
        if changed := [y for y in rows if before[y : y + 1] != self._visible[y : y + 1]]:
            self.refresh(*(Region(0, y, width, 1) for y in changed))

    def entitle(self, title: str, subtitle: str = "") -> None:
        """Sets the titles. That repaints the whole pane, so keep changing figures out of them."""
        if (title, subtitle) != self._titles:
            self._titles = (title, subtitle)
            self.border_title, self.border_subtitle = literal(title), literal(subtitle)

    def render_lines(self, crop: Region) -> list[Strip]:
        # Textual works these out afresh each time that they are read.
        self._canvas = (self.size.width, self.rich_style)
        self.is_painting = True
        try:
            return super().render_lines(crop)
        finally:
            self.is_painting = False

    def render_line(self, y: int) -> Strip:
        line = self._visible[y] if y < len(self._visible) else ()
        return strip_of(tuple(line), *self._canvas, app_of(self).colours)

    def text_select_all(self) -> None:
        """Textual calls this for a double click, which here is only two clicks."""

    def on_resize(self) -> None:
        self.changed()

    def on_focus(self) -> None:
        self.changed()

    def on_blur(self) -> None:
        self.changed()

    def on_click(self, event: events.Click) -> None:
        if self._clicked and (offset := event.get_content_offset(self)) is not None:
            self._clicked(*offset)
            self.changed()

    def changed(self) -> None:
        app_of(self).changed()


class Sheet(Pane, OutsideScrollbar, can_focus=True, inherit_bindings=False):
    """Lines that scroll, and whose text the mouse selects. The arrows move among any choices."""

    ALLOW_SELECT = True
    DEFAULT_CSS = """
    Sheet { overflow: hidden auto; scrollbar-size-vertical: 1; }
    """

    def __init__(self, id: str, rows: Sequence[int] = ()) -> None:
        super().__init__(id, self._choose_row)
        self.chosen = 0
        self._rows, self._lines = rows, list[Line]()
        self._follow, self._is_marked = True, False
        self._built: tuple[Any, list[Line]] = (None, [])

    @property
    def top(self) -> int:
        return self.scroll_offset.y

    @top.setter
    def top(self, row: int) -> None:
        self.scroll_to(y=row, animate=False, force=True)

    def show(self, lines: list[Line], rows: Sequence[int] = (), *, mark: bool = False) -> None:
        """`rows` are the lines that can be chosen. The choice is marked while it has the focus."""
        self._rows, self._is_marked = rows, mark or self.has_focus
        self.chosen = max(0, min(self.chosen, len(rows) - 1))
        self._hold(lines)

    def paint(self, lines: list[Line]) -> None:
        """Lines that neither scroll nor show a choice."""
        self._is_marked = False
        self._hold(lines[: self.size.height])

    def cached(self, key: object, build: Callable[[], list[Line]]) -> list[Line]:
        """Returns lines that are costly to make, built again only for a new key or size."""
        if self._built[0] != (key := (key, self.size)):
            self._built = (key, build())
        return self._built[1]

    def move(self, key: str) -> bool:
        page, whole = max(self.size.height - 1, 1), len(self._lines) + len(self._rows)
        steps = {"up": -1, "down": 1, "pageup": -page, "pagedown": page}
        steps |= {"home": -whole, "end": whole}
        if key not in steps:
            return False
        if self._rows:
            self.chosen = max(0, min(self.chosen + steps[key], len(self._rows) - 1))
        else:
            self.top += steps[key]
        self._follow = True
        self.changed()
        return True

    def on_key(self, event: events.Key) -> None:
        if self.move(event.key):
            event.stop()

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        self.vertical_scrollbar.position = new_value
        self._follow = False
        self._paint_view()

    def render_line(self, y: int) -> Strip:
        strip = super().render_line(y)
        return strip if self.is_painting else strip.apply_offsets(0, self.top + y)

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        texts = []
        for y, line in enumerate(self._lines):
            if span := selection.get_span(y):
                text = flat("".join(text for text, _ in line)).rstrip()
                texts.append(text[span[0] :] if span[1] < 0 else text[span[0] : span[1]])
        return "\n".join(texts), "\n"

    def selection_updated(self, selection: Selection | None) -> None:
        self._paint_view()

    def _hold(self, lines: list[Line]) -> None:
        self._lines, height, follow = lines, self.size.height, self._follow
        if not height:
            return
        # A new size lays the screen out again, which lines that fit have no need of.
        self.virtual_size = Size(0, len(lines) if len(lines) > height else 0)
        top = self.top
        if self._rows and follow:
            row = self._rows[self.chosen]
            top = max(min(top, row if self.chosen else 0), row - height + 1)
        if (top := min(top, self.max_scroll_y)) != self.top:
            self.top, self._follow = top, follow
        self._paint_view()

    def _paint_view(self) -> None:
        top, (width, height) = self.top, self.size
        lines, selection = self._lines[top : top + height], self.text_selection
        chosen = self._rows[self.chosen] if self._is_marked and self._rows else None
        for y, line in enumerate(lines):
            if selection and (span := selection.get_span(top + y)):
                lines[y] = highlighted(line, span[0], None if span[1] < 0 else span[1])
            elif top + y == chosen:
                lines[y] = highlighted([*line, (" " * (width - length(line)), "")], 0, None)
        super().paint(lines)

    def _choose_row(self, x: int, y: int) -> None:
        if self.top + y in self._rows and not self.text_selection:
            self.chosen = self._rows.index(self.top + y)
