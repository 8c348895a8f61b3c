"""Actions. One row of a table feeds the keymap, the footer, the help and the slash commands."""

from collections.abc import Callable, Coroutine, Iterable
from enum import StrEnum
from importlib import import_module
from typing import Any, Generic, NamedTuple, TypeVar

from lmtui.util.errors import LmtuiError

S = TypeVar("S")
Outcome = Coroutine[Any, Any, object] | None
"""An action that has to wait, for a dialog or for the model, gives a coroutine."""


class Tab(StrEnum):
    """The screens. Each is a folder here, with an `actions` module and a `screen` module."""

    WRITE = "write"
    FEWSHOT = "fewshot"
    COMPARE = "compare"
    INSPECT = "inspect"
    TRAIN = "train"


class BaseView(StrEnum):
    """One of a screen's views, which `views.py` lists. Its value is its title."""


class Argument(NamedTuple, Generic[S]):
    """What may follow a slash command, as in `/temperature 0.3`."""

    name: str
    run: Callable[[S, str], Outcome]
    choices: Callable[[S], Iterable[str]] = lambda screen: ()
    """For completion."""


class Action(NamedTuple, Generic[S]):
    name: str
    """Its name in the config file."""
    keys: str
    """Between spaces."""
    title: str
    run: Callable[[S], Outcome]
    """It is given the screen."""
    hint: str = ""
    """Its word in the footer, if it has a place there."""
    panes: str = ""
    """The panes in which its keys work; by default, all."""
    views: tuple[BaseView, ...] = ()
    """The views in whose footer it has a place; by default, all."""
    slash: str = ""
    """Its slash command, if that is not its name."""
    synonyms: str = ""
    """Other words for it, between commas. The palette finds them, and they work after a slash."""
    argument: Argument[S] | None = None
    when: Callable[[S], bool] = lambda screen: True
    """Whether its keys mean it just now. If not, the focused widget gets them."""
    then_type: bool = False
    """Whether the focus goes to the field afterwards."""
    in_dialogs: bool = False
    """Whether its keys work while a dialog is open."""
    numbered: bool = False
    """Whether its keys stand for digits, which are passed as its argument."""

    @property
    def command(self) -> str:
        return self.slash or self.name.replace("_", "-")


def digit(text: str) -> int:
    if len(text) != 1 or not text.isdecimal():
        raise LmtuiError(f"Give one digit, not '{text}'.")
    return int(text)


def screen_actions(tab: str) -> list[Action[Any]]:
    """Returns the table in a screen's `actions` module."""
    return list(import_module(f"lmtui.ui.{tab}.actions").ACTIONS)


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
