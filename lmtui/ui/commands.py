"""Actions by name: the slash commands, the palette, and what typed text might become."""

import os
import re
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from textual.widget import Widget

from lmtui.render.lines import Line
from lmtui.ui import fuzzy
from lmtui.ui.actions import Action, Argument, Tab, key_label, screen_actions
from lmtui.ui.context import Choice, Menu
from lmtui.ui.views import SCREENS
from lmtui.ui.widgets.pane import app_of

_COMMAND = re.compile(r"/([a-zA-Z][\w-]*|)(?:\s+(.*))?", re.DOTALL)
_USUAL = ("new", "sessions", "model", "system", "temperature", "retry", "copy", "export", "help")
"""A chat lists these first."""


def parse(text: str) -> tuple[str, str] | None:
    """Returns a slash command's name and argument. A path such as /etc/hosts is no command."""
    match = _COMMAND.fullmatch(text)
    if match is None or (match[2] and not match[1]):
        return None
    return match[1].lower(), (match[2] or "").strip()


def names(action: Action[Any]) -> list[str]:
    """Returns an action's command, and then the other words for it."""
    synonyms = [each.strip() for each in action.synonyms.split(",") if each.strip()]
    return [action.command, *synonyms, action.name.replace("_", "-")]


class Commands:
    """A screen's own actions, and then those of the others, which go there first."""

    def __init__(self, here: Tab, own: Sequence[Action[Any]]) -> None:
        self.actions = sorted(own, key=lambda each: bool(each.panes))
        if here is Tab.WRITE:
            usual = {command: at - len(_USUAL) for at, command in enumerate(_USUAL)}
            self.actions.sort(key=lambda each: usual.get(each.command, 0))
        taken = {name for each in own for name in names(each)}
        for tab in SCREENS:
            for action in screen_actions(tab):
                if tab is not here and not action.panes and action.command not in taken:
                    taken.add(action.command)
                    self.actions.append(_on_screen(tab, action))

    def find(self, name: str) -> Action[Any] | None:
        """Finds an action by its command, a synonym, or a start that only one command has."""
        name = name.replace("_", "-")
        matches = [each for each in self.actions if each.command == name]
        matches += [each for each in self.actions if name in names(each)]
        if matches:
            return matches[0]
        matches = [each for each in self.actions if each.command.startswith(name)]
        return matches[0] if len(matches) == 1 else None

    def matching(self, typed: str) -> list[Action[Any]]:
        """Returns the actions that match what is typed, the best first."""
        scored = [(fuzzy.score(typed, each.title, names(each)), each) for each in self.actions]
        return [each for score, each in sorted(scored, key=lambda pair: -pair[0]) if score]

    def palette(self) -> Menu:
        """Returns the menu of all commands. A choice's value is an action and its argument."""
        return Menu("Commands", self._choices(""), match=self._choices)

    def _choices(self, typed: str) -> list[Choice]:
        """Lists the matches. With no slash, "system prompt" is a search before it is /system."""
        words = typed.strip().removeprefix("/")
        choices = [Choice(describe(each), (each, "")) for each in self.matching(words)]
        name, _, argument = words.partition(" ")
        action = self.find(name.lower())
        if action and action.argument and argument:
            whole = Choice(describe(action, argument), (action, argument.strip()))
            choices.insert(0 if typed.startswith("/") else len(choices), whole)
        return choices


def describe(action: Action[Any], argument: str = "") -> Line:
    if action.argument and not argument:
        argument = action.argument.name
    usage = f"/{action.command} {argument}"
    return [(f"{usage:<20} ", "accent"), (f"{key_label(action):<6} ", "dim"), (action.title, "")]


def _on_screen(tab: Tab, action: Action[Any]) -> Action[Widget]:
    moved: Action[Widget] = Action(
        action.name,
        "",
        f"{SCREENS[tab]}: {action.title}",
        lambda s: app_of(s).perform_on(tab, action, ""),
        slash=action.command,
        synonyms=action.synonyms,
    )
    if action.argument is None:
        return moved
    return moved._replace(
        argument=Argument(
            action.argument.name, lambda s, text: app_of(s).perform_on(tab, action, text)
        )
    )


_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]*)|([^\s"]*))\Z')
_LONGEST_PATH = 1024
_MOST_ENTRIES = 20_000
"""A larger folder is not read to its end, since that would hold up typing."""
_MOST_SHOWN = 100


class Completion(NamedTuple):
    typed: str
    """The end of the text before the cursor, which `text` replaces."""
    text: str
    line: Line
    runs: bool = False
    """Whether it makes a whole command, which Enter can run at once."""


def complete_command(text: str, commands: Commands, screen: Any) -> list[Completion]:
    if len(text) > _LONGEST_PATH or (parsed := parse(text)) is None:
        return []
    name, argument = parsed
    if text.lower() == f"/{name}":
        return [
            Completion(text, f"/{each.command} ", describe(each), runs=True)
            for each in commands.matching(name.replace("_", "-"))
        ]
    action = commands.find(name)
    if action is None or action.argument is None:
        return []
    found = [each for each in action.argument.choices(screen) if argument.lower() in each.lower()]
    found.sort(key=lambda each: not each.lower().startswith(argument.lower()))
    return [Completion(text, f"/{action.command} {each}", [(each, "")]) for each in found]


def complete_path(text: str) -> list[Completion]:
    if (match := _MENTION.search(text[-_LONGEST_PATH:])) is None:
        return []
    folder, slash, start = (match[1] or match[2] or "").rpartition("/")
    completions = []
    for name in _names_in(folder + slash, start):
        path, is_folder = folder + slash + name, name.endswith("/")
        if " " in path:
            mention = f'@"{path}' if is_folder else f'@"{path}" '
        else:
            mention = f"@{path}" if is_folder else f"@{path} "
        completions.append(Completion(match[0], mention, [(name, "accent" if is_folder else "")]))
    return completions


def _names_in(folder: str, start: str) -> list[str]:
    """Lists a folder's entries, with a slash after a folder. Hidden ones need their dot typed."""
    try:
        with os.scandir(os.path.expanduser(folder) or ".") as entries:  # noqa: PTH111
            names = [
                f"{entry.name}/" if entry.is_dir() else entry.name
                for entry in islice(entries, _MOST_ENTRIES)
                if entry.name.lower().startswith(start.lower())
            ]
    except (OSError, ValueError):
        return []
    names = [name for name in names if name.isprintable() and '"' not in name]
    return sorted(name for name in names if start or not name.startswith("."))[:_MOST_SHOWN]
