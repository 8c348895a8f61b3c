"""Recalling the messages and commands that were sent, in this run and in others."""

from contextlib import suppress

from lmtui.sessions import history
from lmtui.ui.context import AppContext, Choice, Menu
from lmtui.util.errors import LmtuiError

_LONGEST_ENTRY = 20_000
"""A longer message is in its session, and would make every save of the history slow."""
_FORGET = "alt+x"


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
        """The text for the field, one entry back (1) or on (-1) from what it holds."""
        return self._go(self._entries(), self._back + step, typed)

    async def search(self, typed: str) -> str:
        while entries := self._entries():
            choices = [Choice([(text, "")], text) for text in reversed(entries)]
            menu = Menu("Earlier messages", choices, keys={_FORGET: "forget"})
            text, key = await self._context.app.pick(menu)
            if key != _FORGET:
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
