"""A place to type, with a shell's keys. Enter submits, and Ctrl+J starts a new line."""

import re
from collections.abc import Callable
from typing import Any, ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding
from textual.geometry import Offset
from textual.widget import Widget
from textual.widgets import TextArea
from textual.widgets.text_area import Location

from lmtui.text.prompt import MAX_PROMPT_CHARACTERS
from lmtui.text.visible import prose
from lmtui.ui.widgets.pane import app_of, literal

_REACH = 256
"""How many characters around the cursor are searched for the edge of an emoji."""


class ShellArea(TextArea):
    BINDINGS = [
        Binding("ctrl+a", "to_line_start"),
        Binding("ctrl+e", "to_line_end"),
        Binding("ctrl+f", "cursor_right"),
        Binding("ctrl+b", "cursor_left"),
        Binding("alt+f,ctrl+right", "cursor_word_right"),
        Binding("alt+b,ctrl+left", "cursor_word_left"),
        Binding("ctrl+k", "kill_to_line_end"),
        Binding("ctrl+u", "kill_to_line_start"),
        Binding("ctrl+w", "kill_word_left"),
        Binding("alt+d", "kill_word_right"),
        Binding("ctrl+y", "yank"),
        Binding("ctrl+underscore", "undo"),
    ]
    killed: ClassVar[str] = ""
    """What Ctrl+Y puts back. All fields share it."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._after_kill: tuple[Location, str] | None = None
        """The cursor and the text as the last kill left them. Kills in a row are yanked as one."""

    def scroll_cursor_visible(self, center: bool = False, animate: bool = False) -> Offset:
        """In an undo, Textual calls this while the cursor is still on a line that is gone."""
        if self.cursor_location[0] >= self.document.line_count:
            return Offset()
        return super().scroll_cursor_visible(center, animate)

    def action_to_line_start(self) -> None:
        self.move_cursor((self.cursor_location[0], 0))

    def action_to_line_end(self) -> None:
        self.move_cursor(self._line_end())

    def action_kill_to_line_end(self) -> None:
        is_at_end = self.cursor_location == self._line_end()
        self._kill(self.get_cursor_right_location() if is_at_end else self._line_end())

    def action_kill_to_line_start(self) -> None:
        row, column = self.cursor_location
        self._kill((row, 0) if column else self.get_cursor_left_location())

    def action_kill_word_left(self) -> None:
        self._kill(self._match_left(r"\s*\S*"))

    def action_kill_word_right(self) -> None:
        self._kill(self.get_cursor_word_right_location())

    def action_yank(self) -> None:
        self.replace(ShellArea.killed, *self.selection, maintain_selection_offset=False)

    def get_cursor_word_left_location(self) -> Location:
        return self._match_left(r"\W*\w*")

    def get_cursor_word_right_location(self) -> Location:
        row, column = self.cursor_location
        if match := re.match(r"\W*\w+|\W+", self.document[row][column:]):
            return (row, column + match.end())
        return self.get_cursor_right_location()

    def get_cursor_left_location(self) -> Location:
        row, column = self.cursor_location
        before = self.document[row][max(column - _REACH, 0) : column]
        if before.isascii():
            return super().get_cursor_left_location()
        return (row, column - len(_graphemes(before)[-1]))

    def get_cursor_right_location(self) -> Location:
        row, column = self.cursor_location
        after = self.document[row][column : column + _REACH]
        if after.isascii():
            return super().get_cursor_right_location()
        return (row, column + len(_graphemes(after)[0]))

    def _line_end(self) -> Location:
        row = self.cursor_location[0]
        return (row, len(self.document[row]))

    def _match_left(self, pattern: str) -> Location:
        """Where the pattern ends when it is read backwards from the cursor."""
        row, column = self.cursor_location
        if column and (match := re.match(pattern, self.document[row][:column][::-1])):
            return (row, column - match.end())
        return self.get_cursor_left_location()

    def _kill(self, end: Location) -> None:
        start = self.cursor_location
        goes_on = self._after_kill == (start, self.document.text)
        text = self.delete(start, end, maintain_selection_offset=False).replaced_text
        if not text:
            return
        if not goes_on:
            ShellArea.killed = text
        elif end < start:
            ShellArea.killed = text + ShellArea.killed
        else:
            ShellArea.killed += text
        self._after_kill = (self.cursor_location, self.document.text)


def _graphemes(text: str) -> list[str]:
    """What a reader takes for single characters: a family or a flag is one."""
    import regex  # late, or it would hold up the first frame

    return list(regex.findall(r"\X", text))


MAX_PASTE = MAX_PROMPT_CHARACTERS // 4

# Textual turns these into line ends. Inside the widget they are Unicode's noncharacters, which are
# set aside for a program's own use.
_SEPARATORS = "\x0b\x0c\x1c\x1d\x1e\x85\u2028\u2029"
_STAND_INS = "".join(chr(0xFDD0 + at) for at in range(len(_SEPARATORS)))
_HIDE, _REVEAL = str.maketrans(_SEPARATORS, _STAND_INS), str.maketrans(_STAND_INS, _SEPARATORS)


class Field(ShellArea):
    def __init__(
        self,
        submit: Callable[[str], None],
        edit: Callable[[str], None] = lambda text: None,
        intercept: Callable[[str], bool] = lambda key: False,
    ) -> None:
        super().__init__(id="field", highlight_cursor_line=False)
        self.cursor_blink = False
        self._submit, self._edit, self._intercept = submit, edit, intercept
        self._known = self._hint = ""

    @property
    def text(self) -> str:
        text = self.document.text
        return text if text.isascii() else text.translate(_REVEAL)

    @text.setter
    def text(self, text: str) -> None:
        self.put(text)

    def put(self, text: str) -> None:
        """Replaces what it holds, as if that had always been there."""
        self.load_text(text.translate(_HIDE))
        self._known = self.text
        self.move_cursor(self.document.end)

    @property
    def before_cursor(self) -> str:
        return self.get_text_range((0, 0), self.cursor_location)

    @property
    def is_on_first_row(self) -> bool:
        """Of the wrapped text."""
        return self.navigator.is_first_wrapped_line(self.cursor_location)

    @property
    def is_on_last_row(self) -> bool:
        return self.navigator.is_last_wrapped_line(self.cursor_location)

    def take_all(self) -> str:
        """Empties it, as `put` would. Ctrl+Y brings the text back."""
        text, ShellArea.killed = self.text, self.document.text
        self.put("")
        return text

    def retype(self, text: str) -> None:
        """Replaces what it holds, as an edit that can be undone."""
        self.replace(text.translate(_HIDE), (0, 0), self.document.end)
        self.move_cursor(self.document.end)

    def replace_before_cursor(self, count: int, text: str) -> None:
        row, column = self.cursor_location
        start = (row, max(column - count, 0))
        self.replace(text, start, (row, column), maintain_selection_offset=False)

    def break_line(self) -> None:
        self.replace("\n", *self.selection, maintain_selection_offset=False)

    def hint(self, title: str, placeholder: str) -> None:
        if self._hint != title + placeholder:
            self._hint = title + placeholder
            self.border_title, self.placeholder = literal(title), literal(placeholder)

    def get_line(self, line_index: int) -> Text:
        """Control codes keep their place, and are shown as one visible character each."""
        line = self.document.get_line(line_index).translate(_REVEAL)
        if prose(line) != line:
            line = "".join(char if prose(char) == char else "¿" for char in line)
        return Text(line, end="", no_wrap=True)

    async def on_key(self, event: events.Key) -> None:
        if event.key == "enter":
            self._submit(self.text)
        elif event.key == "ctrl+j":
            self.break_line()
        elif not self._intercept(event.key):
            return
        event.stop()
        event.prevent_default()

    async def on_paste(self, event: events.Paste) -> None:
        event.stop()
        event.text = event.text.replace("\r\n", "\n").replace("\r", "\n").translate(_HIDE)
        if len(event.text) + len(self.text) > MAX_PASTE:
            event.prevent_default()
            told = f"That paste is over the limit of {MAX_PASTE:,} characters. Use a file."
            app_of(self).context.say(told, "bad")

    def on_text_area_changed(self) -> None:
        if (text := self.text) != self._known:
            self._known = text
            self._edit(text)

    def on_focus(self) -> None:
        app_of(self).changed()


def field_in(screen: Widget) -> Field | None:
    """Returns the field that a screen or a dialog shows, if any."""
    return next((each for each in screen.query(Field) if each.display), None)
