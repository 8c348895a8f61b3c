"""A pane draws lines, and sends the terminal only those that changed."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any, cast

from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual import events
from textual.content import Content
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from lmtui.ui.themes import Theme
from lmtui.views.lines import Line, Span, flat, length

if TYPE_CHECKING:
    from lmtui.ui.app import Lmtui


def app_of(widget: Widget) -> "Lmtui":
    return cast("Lmtui", widget.app)


def literal(text: str) -> Content:
    """Outside text for Textual's own widgets. It is never markup."""
    return Content(flat(text))


@lru_cache(maxsize=512)
def strip_of(line: tuple[Span, ...], width: int, base: Style, theme: Theme) -> Strip:
    """Remembered, since text that scrolls shows the same lines again in other rows."""
    segments = [
        Segment(flat("".join(text for text, _ in spans)), base + style_of(role, theme))
        for role, spans in groupby(line, itemgetter(1))
    ]
    return Strip(segments).simplify().adjust_cell_length(width, base)


@lru_cache(maxsize=512)
def style_of(role: str, theme: Theme) -> Style:
    """A role is names from the theme, between spaces."""
    styles = theme.styles()
    return Style.chain(Style(), *(styles[name] for name in role.split()))


def text_of(lines: Sequence[Line], theme: Theme) -> Text:
    """Our lines, for Textual's own widgets."""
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

    def paint(self, lines: list[Line]) -> None:
        width, height = self.size
        before, self._visible = self._visible, lines[:height]
        rows = range(max(len(before), len(self._visible)))
        if changed := [y for y in rows if before[y : y + 1] != self._visible[y : y + 1]]:
            self.refresh(*(Region(0, y, width, 1) for y in changed))

    def entitle(self, title: str, subtitle: str = "") -> None:
        """A new title repaints the whole pane, so it must not hold a figure that keeps changing."""
        if (title, subtitle) != self._titles:
            self._titles = (title, subtitle)
            self.border_title, self.border_subtitle = literal(title), literal(subtitle)

    def render_lines(self, crop: Region) -> list[Strip]:
        # Textual works these out afresh each time that they are read.
        self._canvas = (self.size.width, self.rich_style)
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        line = self._visible[y] if y < len(self._visible) else ()
        return strip_of(tuple(line), *self._canvas, app_of(self).colours)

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


class Sheet(Pane, can_focus=True):
    """Lines that scroll. If some can be chosen, the arrow keys move among those."""

    def __init__(self, id: str, rows: Sequence[int] = ()) -> None:
        super().__init__(id, self._choose_row)
        self.top = self.chosen = 0
        self._rows = rows
        self._follow = True
        self._built: tuple[Any, list[Line]] = (None, [])

    def show(self, lines: list[Line], rows: Sequence[int] = (), *, mark: bool = False) -> None:
        """`rows` are the lines that can be chosen. The choice is marked while it has the focus."""
        height, self._rows = self.size.height, rows
        if not height:
            return
        self.chosen = max(0, min(self.chosen, len(rows) - 1))
        is_long = len(lines) > height > 2
        if is_long:
            height -= 1  # the last row says how much more there is
        if rows and self._follow:
            row = rows[self.chosen]
            self.top = max(min(self.top, row if self.chosen else 0), row - height + 1)
        self.top = max(0, min(self.top, len(lines) - height))
        visible = lines[self.top : self.top + height]
        if (
            rows
            and (mark or self.has_focus)
            and 0 <= (y := rows[self.chosen] - self.top) < len(visible)
        ):
            line = [*visible[y], (" " * (self.size.width - length(visible[y])), "")]
            visible[y] = [(text, "cursor") for text, _ in line]
        if is_long:
            below = len(lines) - self.top - height
            more = f"↓ {below:,} more" if below else f"↑ {self.top:,} more"
            visible.append([(more.rjust(self.size.width), "dim")])
        self.paint(visible)

    def cached(self, key: object, build: Callable[[], list[Line]]) -> list[Line]:
        """For lines that are costly to make."""
        if self._built[0] != (key := (key, self.size)):
            self._built = (key, build())
        return self._built[1]

    def move(self, key: str) -> bool:
        page = max(self.size.height - 2, 1)
        steps = {
            "up": -1,
            "down": 1,
            "pageup": -page,
            "pagedown": page,
            "home": -(10**9),
            "end": 10**9,
        }
        if self._rows:
            self.chosen = max(0, min(self.chosen + steps.get(key, 0), len(self._rows) - 1))
        else:
            self.top += steps.get(key, 0)
        self._follow = True
        self.changed()
        return key in steps

    def on_key(self, event: events.Key) -> None:
        if self.move(event.key):
            event.stop()

    def on_mouse_scroll_down(self) -> None:
        self._scroll(3)

    def on_mouse_scroll_up(self) -> None:
        self._scroll(-3)

    def _scroll(self, lines: int) -> None:
        self.top, self._follow = self.top + lines, False
        self.changed()

    def _choose_row(self, x: int, y: int) -> None:
        if self.top + y in self._rows:
            self.chosen = self._rows.index(self.top + y)
