"""The screens and their actions, under the keys that the user has chosen."""

from collections.abc import Mapping
from importlib import import_module

from textual.keys import Keys

from lmtui import paths
from lmtui.errors import LmtuiError, check_keys
from lmtui.ui.actions import EVERYWHERE, Action

SCREENS = {"write": "Write", "fewshot": "Few-shot", "compare": "Compare", "inspect": "Inspect"}
"""Each is a folder here, with an `actions` module and a `screen` module."""
_NAMED_KEYS = ("space", *(key.value for key in Keys))


def shared_actions() -> list[Action]:
    tabs = (
        Action(name, f"f{n}", f"Go to {title}")
        for n, (name, title) in enumerate(SCREENS.items(), 2)
    )
    return [*EVERYWHERE, *tabs]


def own_actions(screen: str) -> list[Action]:
    return list(import_module(f"lmtui.ui.{screen}.actions").ACTIONS)


def actions_of(screen: str, chosen: Mapping[str, str]) -> list[Action]:
    """Those with a key of the user's come first, and so win it."""
    own = own_actions(screen)
    others = [each for each in shared_actions() if each.name not in {a.name for a in own}]
    actions = sorted(own + others, key=lambda each: each.name not in chosen)
    return [
        a._replace(keys=" ".join(_keys(chosen[a.name]))) if a.name in chosen else a for a in actions
    ]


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


def _keys(text: str) -> list[str]:
    words = text.replace(", ", " ").split()
    return [word if len(word) == 1 else word.lower().replace("ctrl-", "ctrl+") for word in words]
