"""The three dialogs: a list to pick from, a text to edit, and a page to read."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.screen import ModalScreen

from lmtui.ui.shared import Activity, Choice, Menu, Shared
from lmtui.ui.widgets.field import Field
from lmtui.ui.widgets.pane import Pane, Sheet, literal
from lmtui.views.lines import Line, paragraph, plain


class Dialog(ModalScreen[Any]):
    BINDINGS = [("escape", "leave")]

    def __init__(self) -> None:
        super().__init__()
        self.when_left: Callable[[Any], None] = lambda result: None
        """Given the result, or None, at once: Textual's own callback comes after later keys."""

    def action_leave(self, result: Any = None) -> None:
        if self.is_active:
            self.dismiss()
            self.when_left(result)

    def awaited_by(self, key: str) -> list[asyncio.Task[None]]:
        """Work that must end before this key means anything."""
        return []

    def frame(self, title: str, keys: str, id: str) -> Vertical:
        box = Vertical(id=id)
        box.border_title, box.border_subtitle = literal(title), literal(keys)
        return box

    def draw(self) -> None:
        raise NotImplementedError


class Picker(Dialog):
    def __init__(self, menu: Menu, shared: Shared) -> None:
        super().__init__()
        self._menu, self._shared, self._choices = menu, shared, menu.choices
        self._list, self._search = Sheet("list"), Activity(shared)
        self._list.chosen = self._previewed = menu.start
        self._list.can_focus = not menu.typing
        self._typed = ""

    def compose(self) -> ComposeResult:
        keys = {"enter": "pick", **self._menu.keys, "esc": "close"}
        told = "  ".join(f"{key.replace('ctrl+', '^')} {word}" for key, word in keys.items())
        with self.frame(self._menu.title, told, "picker") as box:
            rows = 40 if self._menu.search else len(self._choices)
            frame = 3 if self._menu.typing else 2
            box.styles.height = max(rows, 3) + frame
            if self._menu.typing:
                field = Field(lambda text: self._pick("enter"), self._filter, self._key)
                field.hint("", "Type to search")
                yield field
            yield self._list

    def on_mount(self) -> None:
        if self._menu.search and not self._choices:
            self._search.start(self._find)

    def awaited_by(self, key: str) -> list[asyncio.Task[None]]:
        needs_list = key in ("enter", "up", "down", "pageup", "pagedown", *self._menu.keys)
        if needs_list and self._search.task:
            return [self._search.task]
        return []

    def draw(self) -> None:
        lines = [choice.line for choice in self._choices]
        empty = "Searching…" if self._search.is_running else "Nothing matches."
        self._list.show(lines or [[(empty, "dim")]], range(len(lines)), mark=True)
        if self._menu.preview and lines and self._previewed != self._list.chosen:
            self._previewed = self._list.chosen
            self._menu.preview(self._choices[self._list.chosen].value)

    def on_key(self, event: events.Key) -> None:
        if event.key in ("enter", *self._menu.keys):
            self._pick(event.key)

    def on_click(self, event: events.Click) -> None:
        if event.widget is self._list:
            self._pick("enter")

    def on_unmount(self) -> None:
        self._search.cancel()

    def _key(self, key: str) -> bool:
        if key in self._menu.keys:
            self._pick(key)
            return True
        return key not in ("home", "end") and self._list.move(key)

    def _pick(self, key: str) -> None:
        if self._list.chosen < len(self._choices):
            self.action_leave((self._choices[self._list.chosen].value, key))

    def _filter(self, text: str) -> None:
        if text == self._typed:
            return
        self._typed, self._list.chosen, self._previewed = text, 0, -1
        if self._menu.search:
            self._search.start(self._find, delay=0.1)
        else:
            self._choices = _matching(self._menu.choices, text)
            self._shared.front.changed()

    async def _find(self) -> None:
        assert self._menu.search is not None
        self._choices = await self._menu.search(self._typed)


def _matching(choices: Sequence[Choice], text: str) -> list[Choice]:
    """Those that hold every word typed. One that starts with it comes first."""
    words = text.casefold().split()
    lines = [(plain([each.line]).casefold(), each) for each in choices]
    found = [(line, each) for line, each in lines if all(word in line for word in words)]
    found.sort(key=lambda pair: not pair[0].startswith(" ".join(words)))
    return [each for _, each in found]


class Editor(Dialog):
    def __init__(self, title: str, text: str, hint: str, edit: Callable[[str], None]) -> None:
        super().__init__()
        self._heading, self._text, self._told = title, text, hint
        self._field, self._hint = Field(self.action_leave, edit), Pane("hint")

    def compose(self) -> ComposeResult:
        with self.frame(self._heading, "enter done  ^j new line  ^u clear  esc cancel", "editor"):
            yield self._field
            yield self._hint

    def on_mount(self) -> None:
        self._field.put(self._text)

    def draw(self) -> None:
        self._hint.paint([[], *paragraph(self._told, self._hint.size.width)])


class Viewer(Dialog):
    BINDINGS = [("escape,enter,q", "leave")]

    def __init__(self, title: str, lines: Callable[[int], list[Line]]) -> None:
        super().__init__()
        self._heading, self._lines, self._page = title, lines, Sheet("page")

    def compose(self) -> ComposeResult:
        with self.frame(self._heading, "↑↓ scroll  esc close", "viewer"):
            yield self._page

    def draw(self) -> None:
        if width := self._page.size.width:
            self._page.show(self._page.cached(None, lambda: self._lines(width)))
