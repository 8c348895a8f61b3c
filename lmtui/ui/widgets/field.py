"""A place to type. Enter submits, and Ctrl+J starts a new line."""

from collections.abc import Callable

from rich.text import Text
from textual import events

from lmtui.text.prompt import MAX_PROMPT_CHARACTERS
from lmtui.text.visible import prose
from lmtui.ui.widgets.pane import app_of, literal
from lmtui.ui.widgets.shell_keys import ShellArea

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
        """Replace what it holds, as if that had always been there."""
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
        """Empty it, as `put` would. Ctrl+Y brings the text back."""
        text, ShellArea.killed = self.text, self.document.text
        self.put("")
        return text

    def retype(self, text: str) -> None:
        """Replace what it holds, as an edit that can be undone."""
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

    async def _on_key(self, event: events.Key) -> None:
        if event.key == "enter":
            self._submit(self.text)
        elif event.key == "ctrl+j":
            self.break_line()
        elif not self._intercept(event.key):
            return
        event.stop()
        event.prevent_default()

    async def _on_paste(self, event: events.Paste) -> None:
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
