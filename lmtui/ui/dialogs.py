"""The three dialogs: a list to pick from, a text to edit, and a page to read."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from rich.cells import cell_len
from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.geometry import Size
from textual.screen import ModalScreen
from textual.widgets import Static
from textual.worker import Worker

from lmtui.render.lines import Line, length
from lmtui.ui.context import AppContext, Choice, Menu, matching
from lmtui.ui.widgets.choices import ChoiceList
from lmtui.ui.widgets.field import Field
from lmtui.ui.widgets.pane import Sheet, app_of, literal
from lmtui.ui.workers import WorkerGroup

_WIDEST = 108
_MARGINS = 6
"""The cells beside a dialog's contents: its border, its padding and a scrollbar."""


class Dialog(ModalScreen[Any]):
    BINDINGS = [("escape", "leave")]
    CLOSES_ON_A_CLICK_OUTSIDE: ClassVar[bool] = True

    def __init__(self) -> None:
        super().__init__()
        self.when_left: Callable[[Any], None] = lambda result: None
        """Given the result, or None, at once: Textual's own callback comes after later keys."""
        self._box, self._labels_width = Vertical(), 0

    @property
    def room(self) -> int:
        """How wide its contents can be."""
        return max(min(self.app.size.width - 2, _WIDEST) - _MARGINS, 8)

    @property
    def own_keys(self) -> Sequence[str]:
        """The keys that no action may take from it."""
        return ()

    def action_leave(self, result: Any = None) -> None:
        if self.is_active:
            self.dismiss()
            self.when_left(result)

    def awaited_by(self, key: str) -> list[Worker[None]]:
        """Returns the work that must end before this key means anything."""
        return []

    def frame(self, title: str, keys: str, id: str) -> Vertical:
        self._box, self._labels_width = Vertical(id=id), max(cell_len(title), cell_len(keys))
        self._box.border_title, self._box.border_subtitle = literal(title), literal(keys)
        return self._box

    def fit_to(self, width: int) -> None:
        """Makes the frame as wide as its contents, or as its title."""
        self._box.styles.width = min(max(width, self._labels_width), self.room) + _MARGINS

    def draw(self) -> None:
        """Called on the app's timer."""

    def on_resize(self) -> None:
        app_of(self).changed()

    def on_click(self, event: events.Click) -> None:
        if event.widget is self and self.CLOSES_ON_A_CLICK_OUTSIDE:
            self.action_leave()


class Picker(Dialog):
    def __init__(self, menu: Menu, context: AppContext) -> None:
        super().__init__()
        self._menu, self.context, self._choices = menu, context, menu.choices
        self._list = ChoiceList("list", lambda: self._pick("enter"))
        self._empty, self._search = Static(id="empty"), WorkerGroup(context)
        self._typed, self._previewed = "", menu.start
        self._width = 64 if menu.search else 24
        """It never shrinks, so that the box holds still while the list is narrowed down."""
        self.set_class(menu.typing, "typing")

    def compose(self) -> ComposeResult:
        keys = {"enter": "pick", **self._menu.keys, "esc": "close"}
        told = "  ".join(f"{key.replace('ctrl+', '^')} {word}" for key, word in keys.items())
        with self.frame(self._menu.title, told, "picker"):
            if self._menu.typing:
                field = Field(lambda text: self._pick("enter"), self._filter, self._key)
                field.hint("", "Type to search")
                yield field
            yield from (self._list, self._empty)

    @property
    def own_keys(self) -> Sequence[str]:
        return list(self._menu.keys)

    def on_mount(self) -> None:
        if self._menu.search and not self._choices:
            self._search.start(self._find)
        self._show(self._choices, self._menu.start)

    def awaited_by(self, key: str) -> list[Worker[None]]:
        needs_list = key in ("enter", "up", "down", "pageup", "pagedown", *self._menu.keys)
        if needs_list and self._search.worker:
            return [self._search.worker]
        return []

    def draw(self) -> None:
        self.fit_to(self._width)
        self._list.styles.max_height = max(self.app.size.height - 7, 3)
        self._empty.display = not self._choices
        if not self._choices:
            self._empty.update("Searching…" if self._search.is_running else "Nothing matches.")
        elif self._menu.preview and self._previewed != self._list.chosen:
            self._previewed = self._list.chosen
            self._menu.preview(self._choices[self._list.chosen].value)

    def on_key(self, event: events.Key) -> None:
        """Handles the keys of a list that has no field."""
        if event.key == "enter":
            self._pick(event.key)
        elif not self._menu.typing:
            self._key(event.key)

    def on_option_list_option_highlighted(self) -> None:
        self.context.app.changed()

    def on_unmount(self) -> None:
        self._search.cancel()

    def _key(self, key: str) -> bool:
        if key in self._menu.keys:
            self._pick(key)
            return True
        is_for_field = self._menu.typing and key in ("home", "end")
        return not is_for_field and self._list.move(key)

    def _pick(self, key: str) -> None:
        if self._choices:
            self.action_leave((self._choices[self._list.chosen].value, key))

    def _filter(self, text: str) -> None:
        if text == self._typed:
            return
        self._typed, self._previewed = text, -1
        if self._menu.search:
            self._search.start(self._find, delay=0.1)
        elif self._menu.match:
            self._show(self._menu.match(text))
        else:
            self._show(matching(self._menu.choices, text))

    async def _find(self) -> None:
        assert self._menu.search is not None
        self._show(await self._menu.search(self._typed))

    def _show(self, choices: Sequence[Choice], start: int = 0) -> None:
        self._choices, lines = choices, [each.line for each in choices]
        self._list.show(lines, start)
        self._width = max([self._width, *map(length, lines)])
        self.draw()
        self.context.app.changed()


class Editor(Dialog):
    CLOSES_ON_A_CLICK_OUTSIDE = False  # that would lose the text

    def __init__(self, title: str, text: str, hint: str, edit: Callable[[str], None]) -> None:
        super().__init__()
        self._heading, self._text, self._told = title, text, hint
        self._field = Field(self.action_leave, edit)

    def compose(self) -> ComposeResult:
        with self.frame(self._heading, "enter done  ^j new line  ^u clear  esc cancel", "editor"):
            yield self._field
            if self._told:
                yield Static(literal(self._told), id="hint")

    def on_mount(self) -> None:
        self._field.put(self._text)
        self.draw()

    def draw(self) -> None:
        self.fit_to(max(64, *(cell_len(line[:_WIDEST]) + 1 for line in self._text.split("\n"))))


class Viewer(Dialog):
    BINDINGS = [("escape,enter,q", "leave")]

    def __init__(self, title: str, lines: Callable[[int], list[Line]]) -> None:
        super().__init__()
        self._heading, self._lines, self._page = title, lines, Sheet("page")
        self._drawn_for, self._shown = Size(), list[Line]()

    def compose(self) -> ComposeResult:
        with self.frame(self._heading, "↑↓ scroll  esc close", "viewer"):
            yield self._page

    def on_mount(self) -> None:
        self.draw()

    def on_screen_resume(self) -> None:
        self.call_after_refresh(self.draw)  # once the page has its size, and ahead of the timer

    def draw(self) -> None:
        if self._drawn_for != self.app.size:
            self._drawn_for, self._shown = self.app.size, self._lines(self.room)
            self.fit_to(max(map(length, self._shown), default=0))
            self._page.styles.height = max(min(len(self._shown), self.app.size.height - 4), 1)
        self._page.show(self._shown)
