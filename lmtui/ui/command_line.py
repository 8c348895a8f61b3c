"""The field as a command line: its slash commands, completions and history."""

from functools import cached_property
from typing import TYPE_CHECKING

from lmtui.ui.commands import Commands, parse
from lmtui.ui.completion import Completion, complete_command, complete_path
from lmtui.ui.history import InputHistory
from lmtui.ui.widgets.choices import ChoiceList
from lmtui.ui.widgets.field import Field
from lmtui.util.errors import LmtuiError

if TYPE_CHECKING:
    from lmtui.ui.screen import BaseScreen


class CommandLine:
    def __init__(self, screen: "BaseScreen") -> None:
        self._screen = screen
        self.field = Field(self._enter, self._edited)
        self.list = ChoiceList("completions", self._clicked)
        self.list.display = False
        self._completions: list[Completion] = []
        self._completed = ""
        """The text before the cursor that they were found for."""
        self._has_moved = False
        """Whether the user has chosen among them."""
        self._text = ""
        """What the controller takes the field to hold. A command only borrows the field."""
        self._refused = ""
        """An unknown command, which is sent as text if it is sent again."""

    @cached_property
    def commands(self) -> Commands:
        return Commands(self._screen.NAME, self._screen.actions)

    @cached_property
    def history(self) -> InputHistory:
        return InputHistory(self._screen.context)

    @property
    def is_completing(self) -> bool:
        is_current = self._screen.focused is self.field and self._completions
        return bool(is_current) and self._completed == self.field.before_cursor

    def draw(self) -> None:
        self.list.display = self.is_completing
        if self.list.display:
            self.list.styles.offset = (0, self.field.region.y - self._screen.size.height)

    def take_offer(self) -> None:
        if (text := self._screen.controller.take_offer(self.field.text)) is not None:
            self._text = text
            self.field.put(text)

    def put(self, text: str) -> None:
        """As if it had been typed, but with no completions."""
        self.field.put(text)
        self._tell(text)
        self._screen.shell.changed()

    def clear(self) -> None:
        """A message can be recalled. Another screen's text stays in use until more is typed."""
        text = self.field.take_all()
        if self._screen.is_chat:
            self.history.add(text)
            self._tell("")

    def recall(self, step: int) -> None:
        self.put(self.history.recall(step, self.field.text))

    async def search_history(self) -> None:
        self.put(await self.history.search(self.field.text))

    def submit(self) -> None:
        text = self.field.text
        if self.run_command():
            return
        if text != self._text:
            self._tell(text)
        if self._screen.controller.submit(text):
            self.sent()

    def sent(self) -> None:
        """The controller has taken the field's text."""
        if self._screen.is_chat:
            self.history.add(self.field.text)
        self.field.put("")
        self._text = ""

    def run_command(self) -> bool:
        """Returns whether the field held one."""
        screen, text = self._screen, self.field.text
        if (parsed := parse(text)) is None or text == self._refused:
            return False
        name, argument = parsed
        action = self.commands.find(name)
        if action is None or (argument and action.argument is None):
            self._refused = text
            problem = f"/{name} takes nothing after it." if action else self._unknown(name)
            raise LmtuiError(f"{problem} Send it again to use it as text.")
        if screen.is_chat:
            self._tell("")
            if argument:
                self.history.add(text)
        self.field.put(self._text)
        screen.shell.perform(action, argument)
        return True

    def handle_key(self, key: str) -> bool:
        """Returns whether the list of completions has taken the key."""
        if not self.is_completing:
            return False
        chosen = self._completions[self.list.chosen]
        if key == "escape":
            self._completions = []
        elif key == "tab":
            self._accept(chosen)
        elif key == "enter":
            is_half_a_path = chosen.typed.startswith("@") and chosen.typed != chosen.text.strip()
            if chosen.runs:
                self.field.put(chosen.text)
            elif self._has_moved or is_half_a_path:
                self._accept(chosen)
                return True
            return False
        elif key in ("up", "down", "pageup", "pagedown"):
            self._has_moved = self.list.move(key)
        else:
            return False
        return True

    def _unknown(self, name: str) -> str:
        if near := self.commands.matching(name):
            return f"There is no /{name}. Did you mean /{near[0].command}?"
        return f"There is no /{name}."

    def _accept(self, completion: Completion) -> None:
        self._completions = []
        self.field.replace_before_cursor(len(completion.typed), completion.text)

    def _clicked(self) -> None:
        if self._completions:
            chosen = self._completions[self.list.chosen]
            self._accept(chosen)
            self._screen.focus_field()
            if chosen.runs:
                self._screen.shell.attempt(self.submit)

    def _enter(self, text: str) -> None:
        """Enter reaches the field only where it is not the key that sends."""
        if parse(text):
            self._screen.shell.attempt(self.submit)
        elif any(each.name == "send" for each in self._screen.actions):
            self.field.break_line()

    def _tell(self, text: str) -> None:
        self._text = text
        self._screen.controller.edited(text)

    def _edited(self, text: str) -> None:
        screen, before = self._screen, self.field.before_cursor
        if screen.is_chat or parse(text) is None:
            self._tell(text)
        found = []
        if text.startswith("/") and before == text:
            found = complete_command(text, self.commands, screen)
        if screen.is_chat and not found:
            found = complete_path(before)
        if found:
            self.list.show([each.line for each in found])
        if found or self._completions:
            screen.shell.changed()
        self._completions, self._completed, self._has_moved = found, before, False
