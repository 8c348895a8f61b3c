"""The screens and their actions, under the keys that the user has chosen."""

import re
from collections.abc import Mapping
from importlib import import_module

from textual import events
from textual.keys import Keys

from lmtui import paths
from lmtui.errors import LmtuiError, check_keys
from lmtui.ui.actions import EVERYWHERE, Action

SCREENS = {"write": "Write", "fewshot": "Few-shot", "compare": "Compare", "inspect": "Inspect"}
"""Each is a folder here, with an `actions` module and a `screen` module."""
_NAMED_KEYS = ("space", *(key.value for key in Keys))
_CONTROL_CODES = {"return": "\r", "ctrl+m": "\r", "ctrl+i": "\t", "ctrl+h": "\b", "ctrl+@": "\0"}
"""Keys that most terminals send as the code of another, so that they arrive under its name."""


def shared_actions() -> list[Action]:
    tabs = (
        Action(name, f"f{n}", f"Go to {title}")
        for n, (name, title) in enumerate(SCREENS.items(), 2)
    )
    return [*EVERYWHERE, *tabs]


def own_actions(screen: str) -> list[Action]:
    return list(import_module(f"lmtui.ui.{screen}.actions").ACTIONS)


def actions_of(screen: str, chosen: Mapping[str, str]) -> list[Action]:
    """Those with keys of the user's come first. Where such a key works, no other action has it."""
    own = own_actions(screen)
    actions = own + [each for each in shared_actions() if each.name not in {a.name for a in own}]
    rebound = [
        each._replace(keys=" ".join(_keys(chosen[each.name])))
        for each in actions
        if each.name in chosen
    ]
    return rebound + [_without_keys_of(rebound, a) for a in actions if a.name not in chosen]


def key_index(action: Action, event: events.Key) -> int | None:
    """Which of an action's keys was pressed, if any."""
    for at, key in enumerate(action.keys.split()):
        if key == event.key or _CONTROL_CODES.get(key, key) == event.character:
            return at
    return None


def check_keymap(chosen: Mapping[str, str]) -> None:
    where = f"[keys] in {paths.config_file()}"
    check_keys(
        where,
        chosen,
        dict.fromkeys(a.name for screen in SCREENS for a in actions_of(screen, {})),
        "action",
    )
    taken: dict[str, str] = {}
    for name, keys in chosen.items():
        check_keys(where, [key for key in _keys(keys) if len(key) > 1], _NAMED_KEYS)
        for key in _keys(keys):
            if taken.setdefault(key, name) != name:
                raise LmtuiError(
                    f"{where} gives {key} to both {taken[key]} and {name}. Change one."
                )


def key_label(action: Action) -> str:
    key = action.keys.partition(" ")[0]
    return (
        key.replace("ctrl+", "^")
        .replace("escape", "esc")
        .replace("right", "→")
        .replace("left", "←")
    )


def _without_keys_of(others: list[Action], action: Action) -> Action:
    panes, taken = set(action.panes.split()), set()
    for other in others:
        if not other.panes or (panes and panes <= set(other.panes.split())):
            taken.update(other.keys.split())
    return action._replace(keys=" ".join(key for key in action.keys.split() if key not in taken))


def _keys(text: str) -> list[str]:
    words = re.split(r"(?<=\S),\s+|\s+", text.strip()) if text.strip() else []
    return [word if len(word) == 1 else word.lower().replace("ctrl-", "ctrl+") for word in words]
