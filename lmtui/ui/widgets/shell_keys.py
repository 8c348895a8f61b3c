"""A text area that is edited with a shell's keys."""

import re
from typing import Any, ClassVar

from textual.binding import Binding
from textual.geometry import Offset
from textual.widgets import TextArea
from textual.widgets.text_area import Location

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
