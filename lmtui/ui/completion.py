"""What the text before the cursor might become: a slash command, its argument, or an @path."""

import os
import re
from itertools import islice
from typing import Any, NamedTuple

from lmtui.render.lines import Line
from lmtui.ui.commands import Commands, describe, parse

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
    """A folder's name ends in a slash. Hidden files are listed once their dot is typed."""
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
