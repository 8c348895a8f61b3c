"""The messages and commands that were sent, in this run and earlier ones."""

from lmtui.ui.shared import Choice, Menu, Shared

_MOST_ENTRIES = 500
_LONGEST_ENTRY = 20_000
"""A longer message is in its session, and would make every save of the history slow."""
_FORGET = "alt+x"


class History:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._kept = shared.store.keep("history", list[str], list[str]())
        self._back = 0
        """How many entries from the end the field's text is; 0 for a new message."""
        self._edits: dict[int, str] = {}
        """The new message, and changes to recalled ones, while the field shows another."""

    @property
    def has_earlier(self) -> bool:
        return self._back < len(self._kept.value)

    @property
    def has_later(self) -> bool:
        return self._back > 0

    def add(self, text: str) -> None:
        draft, self._edits = self._edits.get(0, "") if self._back else "", {}
        self._back = 0
        for entry in (draft, text):  # a draft that was left for a recalled message is not lost
            if entry.strip() and len(entry) <= _LONGEST_ENTRY:
                others = [each for each in self._kept.value if each != entry]
                self._kept.set([*others, entry][-_MOST_ENTRIES:])

    def recall(self, step: int, typed: str) -> str:
        """The text for the field, one entry back (1) or on (-1) from what it holds."""
        entries = self._kept.value
        self._edits[self._back] = typed
        self._back = max(0, min(self._back + step, len(entries)))
        if self._back in self._edits:
            return self._edits[self._back]
        return entries[-self._back]

    async def search(self, typed: str) -> str:
        while entries := self._kept.value:
            choices = [Choice([(text, "")], text) for text in reversed(entries)]
            menu = Menu("Earlier messages", choices, keys={_FORGET: "forget"})
            text, key = await self._shared.front.pick(menu)
            if key != _FORGET:
                return self.recall(len(entries) - entries.index(text) - self._back, typed)
            self._kept.set([each for each in entries if each != text])
            self._back, self._edits = 0, {}
        self._shared.say("There are no earlier messages.")
        return typed
