"""The screens and their actions, under the keys that the user has chosen."""

import re
from collections.abc import Mapping
from importlib import import_module
from string import ascii_lowercase
from typing import TYPE_CHECKING, Any

from textual import events
from textual.keys import Keys

from lmtui.ui.actions import EVERYWHERE, IN_A_CHAT, Action, BaseView, Tab
from lmtui.util import paths
from lmtui.util.errors import LmtuiError, check_keys

if TYPE_CHECKING:
    from lmtui.ui.screen import BaseScreen

SCREENS = {
    Tab.WRITE: "Write",
    Tab.FEWSHOT: "Few-shot",
    Tab.COMPARE: "Compare",
    Tab.INSPECT: "Inspect",
    Tab.TRAIN: "Train",
}
_NAMED_KEYS = (
    "space",
    *(key.value for key in Keys),
    *(f"alt+{character}" for character in ascii_lowercase),
)
_CONTROL_CODES = {"return": "\r", "ctrl+m": "\r", "ctrl+i": "\t", "ctrl+h": "\b", "ctrl+@": "\0"}
"""Keys that most terminals send as the code of another, so that they arrive under its name."""


def shared_actions() -> list[Action[Any]]:
    tabs = [_to_screen(tab, number) for number, tab in enumerate(SCREENS, 2)]
    views = [_to_view(tab, view) for tab in SCREENS for view in views_of(tab)]
    return [*EVERYWHERE, *tabs, *views]


def views_of(screen: Tab) -> list[BaseView]:
    return list(import_module(f"lmtui.ui.{screen}.actions").VIEWS)


def own_actions(screen: str) -> list[Action[Any]]:
    own = list(import_module(f"lmtui.ui.{screen}.actions").ACTIONS)
    return [*IN_A_CHAT, *own] if screen == Tab.WRITE else own


def actions_of(screen: str, chosen: Mapping[str, str]) -> list[Action[Any]]:
    """Those with keys of the user's come first. Where such a key works, no other action has it."""
    own = own_actions(screen)
    actions = own + [each for each in shared_actions() if each.name not in {a.name for a in own}]
    rebound = [
        each._replace(keys=" ".join(_keys(chosen[each.name])))
        for each in actions
        if each.name in chosen
    ]
    return rebound + [_without_keys_of(rebound, a) for a in actions if a.name not in chosen]


def key_index(action: Action[Any], event: events.Key) -> int | None:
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


def key_label(action: Action[Any]) -> str:
    key = action.keys.partition(" ")[0]
    if key in ("up", "down"):
        return "↑" if key == "up" else "↓"
    return (
        key.replace("ctrl+", "^")
        .replace("escape", "esc")
        .replace("pageup", "pgup")
        .replace("pagedown", "pgdn")
        .replace("right", "→")
        .replace("left", "←")
    )


def _to_screen(tab: Tab, number: int) -> Action["BaseScreen"]:
    return Action(tab.value, f"f{number}", f"Go to {SCREENS[tab]}", lambda s: s.shell.go_to(tab))


def _to_view(tab: Tab, view: BaseView) -> Action["BaseScreen"]:
    word = view.name.lower()
    return Action(
        f"{tab}_{word}",
        "",
        f"Go to {SCREENS[tab]}: {view}",
        lambda s: s.shell.go_to_view(tab, view),
        slash=f"{tab}-{word.replace('_', '-')}",
        synonyms=view.lower(),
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
