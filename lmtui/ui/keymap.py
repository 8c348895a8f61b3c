"""The screens and their actions, under the keys that the user has chosen."""

import re
from collections.abc import Mapping
from string import ascii_lowercase
from typing import Any

from textual import events
from textual.keys import Keys

from lmtui.ui.actions import Action, Tab, screen_actions
from lmtui.ui.global_actions import IN_A_CHAT, shared_actions
from lmtui.ui.views import SCREENS
from lmtui.util import paths
from lmtui.util.errors import LmtuiError, check_keys

_NAMED_KEYS = (
    "space",
    *(key.value for key in Keys),
    *(f"alt+{character}" for character in ascii_lowercase),
)
_CONTROL_CODES = {"return": "\r", "ctrl+m": "\r", "ctrl+i": "\t", "ctrl+h": "\b", "ctrl+@": "\0"}
"""Keys that most terminals send as the code of another, so that they arrive under its name."""


def own_actions(screen: str) -> list[Action[Any]]:
    """Returns the actions that only this screen has."""
    return [*(IN_A_CHAT if screen == Tab.WRITE else ()), *screen_actions(screen)]


def actions_of(screen: str, chosen: Mapping[str, str]) -> list[Action[Any]]:
    """Returns a screen's actions, with the rebound ones first. Their keys are taken from others."""
    own = own_actions(screen)
    actions = own + [each for each in shared_actions() if each.name not in {a.name for a in own}]
    rebound = [
        each._replace(keys=" ".join(_keys(chosen[each.name])))
        for each in actions
        if each.name in chosen
    ]
    return rebound + [_without_keys_of(rebound, a) for a in actions if a.name not in chosen]


def key_index(action: Action[Any], event: events.Key) -> int | None:
    """Returns which of an action's keys was pressed, if any."""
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


def _without_keys_of(others: list[Action[Any]], action: Action[Any]) -> Action[Any]:
    panes, taken = set(action.panes.split()), set()
    for other in others:
        if not other.panes or (panes and panes <= set(other.panes.split())):
            taken.update(other.keys.split())
    return action._replace(keys=" ".join(key for key in action.keys.split() if key not in taken))


def _keys(text: str) -> list[str]:
    words = re.split(r"(?<=\S),\s+|\s+", text.strip()) if text.strip() else []
    return [word if len(word) == 1 else word.lower().replace("-", "+") for word in words]
