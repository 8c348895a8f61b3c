"""A list of named entries that the user types, and that is there again at the next start."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from lmtui.render.lines import fit
from lmtui.tasks.task import Task
from lmtui.ui.context import AppContext, Choice, Menu
from lmtui.util.errors import LmtuiError

_YES, _NO = ("yes", "y", "true", "on"), ("no", "n", "false", "off", "")


class FormEntry(NamedTuple):
    usual: str
    hint: str
    parse: Callable[[str], object]
    """It gives None for an entry that is to be left at its default."""
    suits: Callable[[Task], bool] = lambda task: True


class Form:
    def __init__(self, context: AppContext, name: str, entries: Mapping[str, FormEntry]) -> None:
        self._context, self._name, self._entries = context, name, entries
        usual = {name: entry.usual for name, entry in entries.items()}
        self._texts = context.store.persist(name, dict[str, str], usual)

    def __getitem__(self, name: str) -> str:
        return self._texts.value.get(name, self._entries[name].usual)

    def update(self, texts: Mapping[str, str]) -> None:
        self._texts.set(self._texts.value | dict(texts))

    def values(self, task: Task | None = None) -> dict[str, object]:
        """Returns the parsed values of the entries that suit the task."""
        parsed = {name: self._parsed(name, self[name]) for name in self._names(task)}
        return {name: value for name, value in parsed.items() if value is not None}

    async def edit(self, task: Task | None = None) -> None:
        """Lets the user edit the entries, and returns when they ask to run."""
        names, at = self._names(task), 0
        while True:
            choices = [self._choice(name) for name in names]
            menu = Menu(f"The {self._name}", choices, at, {"ctrl+r": "run"}, typing=False)
            name, key = await self._context.app.pick(menu)
            if key != "enter":
                return
            at = names.index(name)
            await self._edit_entry(name)

    def _names(self, task: Task | None) -> list[str]:
        return [name for name, entry in self._entries.items() if not task or entry.suits(task)]

    def _choice(self, name: str) -> Choice:
        value, hint = fit(self[name] or "–", 13), self._entries[name].hint
        return Choice([(f"{name:<14}", ""), (value + " ", "accent"), (hint, "dim")], name)

    def _parsed(self, name: str, text: str) -> object:
        try:
            return self._entries[name].parse(text)
        except ValueError as error:
            raise LmtuiError(f"{name} takes {error}, not '{text}'.") from None

    async def _edit_entry(self, name: str) -> None:
        def checked(text: str) -> str:
            self._parsed(name, text.strip())
            return text.strip()

        hint = self._entries[name].hint
        self.update({name: await self._context.ask_until_valid(name, checked, self[name], hint)})


def words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def numbers(text: str) -> tuple[int, ...] | None:
    if not all(word.isdecimal() and len(word) < 10 for word in words(text)):
        raise ValueError("whole numbers")
    return tuple(map(int, words(text))) or None


def number(text: str) -> int | None:
    found = numbers(text) or (None,)
    if len(found) > 1:
        raise ValueError("one number")
    return found[0]


def decimal(text: str) -> float | None:
    try:
        return float(text) if text else None
    except ValueError:
        raise ValueError("a number, such as 0.001") from None


def yes_or_no(text: str) -> bool:
    if text.lower() not in (*_YES, *_NO):
        raise ValueError("yes or no")
    return text.lower() in _YES


def one_of(*known: str) -> Callable[[str], str | None]:
    def parse(text: str) -> str | None:
        if text and text.lower() not in known:
            raise ValueError(f"one of {', '.join(known)}")
        return text.lower() or None

    return parse


def any_of(*known: str) -> Callable[[str], list[str] | None]:
    def parse(text: str) -> list[str] | None:
        if not set(chosen := words(text.lower())) <= set(known):
            raise ValueError(f"any of {', '.join(known)}")
        return chosen or None

    return parse
