"""The field as a command line: its slash commands, completions and history."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from textual.screen import Screen

from lmtui.sessions import history
from lmtui.ui.actions import Action, Tab
from lmtui.ui.commands import Commands, Completion, complete_command, complete_path, parse
from lmtui.ui.context import REMOVE_KEY, AppContext, Choice, Menu
from lmtui.ui.controller import Controller
from lmtui.ui.widgets.choices import ChoiceList
from lmtui.ui.widgets.field import Field
from lmtui.ui.widgets.pane import app_of
from lmtui.util.errors import LmtuiError

_LONGEST_ENTRY = 20_000
"""A longer message is in its session, and would make every save of the history slow."""


class InputHistory:
    def __init__(self, context: AppContext) -> None:
        self._context, self._folder = context, context.scratch or context.store.folder
        self._waiting = context.store.persist(history.KIND, list[str], list[str]())
        """Entries that are not in the shared history yet, because it could not be written."""
        self._recalled: list[str] = []
        """The entries as they were when the field left the new message."""
        self._back = 0
        """How many entries from the end the field's text is; 0 for a new message."""
        self._edits: dict[int, str] = {}
        """The new message, and changes to recalled ones, while the field shows another."""
        self._share()

    @property
    def has_earlier(self) -> bool:
        return self._back < len(self._entries())

    @property
    def has_later(self) -> bool:
        return self._back > 0

    def add(self, text: str) -> None:
        draft, self._edits = self._edits.get(0, "") if self._back else "", {}
        self._back = 0
        for entry in (draft, text):  # a draft that was left for a recalled message is not lost
            if entry.strip() and len(entry) <= _LONGEST_ENTRY:
                self._waiting.set(history.joined(self._waiting.value, [entry]))
        self._share()

    def recall(self, step: int, typed: str) -> str:
        """Returns the text for the field, one entry back (1) or on (-1) from what it holds."""
        return self._go(self._entries(), self._back + step, typed)

    async def search(self, typed: str) -> str:
        while entries := self._entries():
            choices = [Choice([(text, "")], text) for text in reversed(entries)]
            menu = Menu("Earlier messages", choices, keys={REMOVE_KEY: "forget"})
            text, key = await self._context.app.pick(menu)
            if key != REMOVE_KEY:
                return self._go(entries, len(entries) - entries.index(text), typed)
            self._waiting.set([each for each in self._waiting.value if each != text])
            self._back, self._edits = 0, {}
            history.forget(self._folder, text.__eq__)
        self._context.say("There are no earlier messages.")
        return typed

    def _go(self, entries: list[str], back: int, typed: str) -> str:
        if entries != self._recalled:  # the edits belonged to other entries
            self._recalled, self._edits = entries, {}
        self._edits[self._back] = typed
        self._back = max(0, min(back, len(entries)))
        return self._edits[self._back] if self._back in self._edits else entries[-self._back]

    def _entries(self) -> list[str]:
        if self._back:
            return self._recalled
        with suppress(LmtuiError):
            return history.joined(history.read(self._folder), self._waiting.value)
        return self._waiting.value

    def _share(self) -> None:
        if self._waiting.value:
            with suppress(LmtuiError, UnicodeEncodeError):  # they wait, as other state does
                history.add(self._folder, self._waiting.value)
                self._waiting.set([])


class CommandLine:
    def __init__(
        self,
        screen: Screen[None],
        tab: Tab,
        context: AppContext,
        controller: Controller[Any],
        actions: Sequence[Action[Any]],
    ) -> None:
        self._screen, self._tab, self._context = screen, tab, context
        self._controller, self._actions = controller, actions
        self._is_chat = tab is Tab.WRITE
        """Whether the field has a history, and completes paths."""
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
        return Commands(self._tab, self._actions)

    @cached_property
    def history(self) -> InputHistory:
        return InputHistory(self._context)

    @property
    def is_completing(self) -> bool:
        is_current = self._screen.focused is self.field and self._completions
        return bool(is_current) and self._completed == self.field.before_cursor

    def draw(self) -> None:
        self.list.display = self.is_completing
        if self.list.display:
            self.list.styles.offset = (0, self.field.region.y - self._screen.size.height)

    def take_offer(self) -> None:
        if (text := self._controller.take_offer(self.field.text)) is not None:
            self._text = text
            self.field.put(text)

    def put(self, text: str) -> None:
        """Fills the field as if the text had been typed, but offers no completions."""
        self.field.put(text)
        self._tell(text)
        self._context.app.changed()

    def clear(self) -> None:
        """Empties the field. Outside a chat, its text stays in use until more is typed."""
        text = self.field.take_all()
        if self._is_chat:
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
        if self._controller.submit(text):
            self.sent()

    def sent(self) -> None:
        """Empties the field, whose text the controller has taken."""
        if self._is_chat:
            self.history.add(self.field.text)
        self.field.put("")
        self._text = ""

    def run_command(self) -> bool:
        """Runs the slash command in the field. Returns whether it held one."""
        text = self.field.text
        if (parsed := parse(text)) is None or text == self._refused:
            return False
        name, argument = parsed
        action = self.commands.find(name)
        if action is None or (argument and action.argument is None):
            self._refused = text
            problem = f"/{name} takes nothing after it." if action else self._unknown(name)
            raise LmtuiError(f"{problem} Send it again to use it as text.")
        if self._is_chat:
            self._tell("")
            if argument:
                self.history.add(text)
        self.field.put(self._text)
        app_of(self._screen).perform(action, argument)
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
            self._screen.set_focus(self.field)
            if chosen.runs:
                self._context.app.act(self.submit)

    def _enter(self, text: str) -> None:
        """Handles Enter, which reaches the field only where it is not the key that sends."""
        if parse(text):
            self._context.app.act(self.submit)
        elif any(each.name == "send" for each in self._actions):
            self.field.break_line()

    def _tell(self, text: str) -> None:
        self._text = text
        self._controller.edited(text)

    def _edited(self, text: str) -> None:
        before = self.field.before_cursor
        if self._is_chat or parse(text) is None:
            self._tell(text)
        found = []
        if text.startswith("/") and before == text:
            found = complete_command(text, self.commands, self._screen)
        if self._is_chat and not found:
            found = complete_path(before)
        if found:
            self.list.show([each.line for each in found])
        if found or self._completions:
            self._context.app.changed()
        self._completions, self._completed, self._has_moved = found, before, False
