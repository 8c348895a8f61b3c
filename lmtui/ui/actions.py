"""An action's one row feeds the keymap, the footer, the help, the palette and its slash command."""

from collections.abc import Callable, Coroutine, Iterable
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from lmtui.util.errors import LmtuiError

if TYPE_CHECKING:
    from lmtui.ui.screen import BaseScreen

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
    """A screen's `actions` module lists its views in `VIEWS`. Each one's value is its title."""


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


EVERYWHERE: tuple[Action["BaseScreen"], ...] = (
    Action("stop", "escape", "Stop the work in hand", lambda s: s.shell.stop(), synonyms="cancel"),
    Action(
        "interrupt",
        "ctrl+c",
        "Stop the work, else clear the field; pressed again, quit",
        lambda s: s.shell.interrupt(),
        in_dialogs=True,
    ),
    Action(
        "palette",
        "ctrl+p",
        "Find a command",
        lambda s: s.shell.open_palette(),
        "commands",
        synonyms="menu, commands",
    ),
    Action(
        "slash",
        "/",
        "Find a command, from outside the field",
        lambda s: s.shell.open_palette(),
        when=lambda s: s.focused is not s.field,
    ),
    Action(
        "external_editor",
        "alt+e ctrl+x",
        "Edit the field's text in $EDITOR",
        lambda s: s.shell.edit_externally(),
        slash="editor",
        synonyms="vim, emacs, nano",
        in_dialogs=True,
    ),
    Action(
        "help",
        "f1",
        "Help: the keys, and what each number means",
        lambda s: s.shell.show_help(),
        "help",
        synonyms="keys, shortcuts, glossary",
    ),
    Action("next_view", "f8", "Next view of this screen", lambda s: s.controller.next_view()),
    Action(
        "previous_view", "f7", "Previous view of this screen", lambda s: s.controller.next_view(-1)
    ),
    Action(
        "switch_backend",
        "ctrl+l",
        "Switch between PyTorch and llama.cpp",
        lambda s: s.shell.models.switch_backend(),
        slash="backend",
    ),
    Action(
        "choose_model",
        "ctrl+o",
        "Choose a model, its quantization or a server",
        lambda s: s.shell.models.choose_model(),
        slash="model",
        synonyms="models, load, quantization, server",
        argument=Argument(
            "NAME", lambda s, name: s.shell.models.load(name), lambda s: s.shell.models.names()
        ),
        then_type=True,
    ),
    Action(
        "choose_device",
        "",
        "Choose a GPU",
        lambda s: s.shell.models.choose_device(),
        slash="device",
        synonyms="gpu, cuda, cpu",
    ),
    Action(
        "free",
        "",
        "Free the model's memory, or load it again",
        lambda s: s.shell.models.free(),
        synonyms="unload, reload",
    ),
    Action(
        "choose_theme",
        "",
        "Choose a theme",
        lambda s: s.shell.choose_theme(),
        slash="theme",
        synonyms="colours, colors, dark mode, light mode",
        argument=Argument(
            "NAME", lambda s, name: s.shell.set_theme(name), lambda s: s.shell.theme_names()
        ),
    ),
    Action(
        "tour",
        "f10",
        "Tour: start it, or go to its next step",
        lambda s: s.shell.tour.forward(),
        synonyms="tutorial",
    ),
    Action(
        "lesson",
        "",
        "Take one lesson of the tour",
        lambda s: s.shell.tour.lesson(),
        synonyms="lessons, learn",
        argument=Argument(
            "NAME", lambda s, name: s.shell.tour.lesson(name), lambda s: s.shell.tour.names
        ),
    ),
    Action("tour_back", "alt+j shift+f10", "Tour: go back a step", lambda s: s.shell.tour.back()),
    Action("tour_end", "alt+q", "Tour: end it", lambda s: s.shell.tour.end()),
    Action(
        "quit", "ctrl+q", "Quit", lambda s: s.shell.leave(), synonyms="exit, bye", in_dialogs=True
    ),
)

IN_A_CHAT: tuple[Action["BaseScreen"], ...] = (
    Action(
        "recall_earlier",
        "up",
        "Recall the message before",
        lambda s: s.command_line.recall(1),
        panes="field",
        when=lambda s: s.field.is_on_first_row and s.command_line.history.has_earlier,
    ),
    Action(
        "recall_later",
        "down",
        "Recall the message after",
        lambda s: s.command_line.recall(-1),
        panes="field",
        when=lambda s: s.field.is_on_last_row and s.command_line.history.has_later,
    ),
    Action(
        "search_history",
        "ctrl+r",
        "Search the earlier messages",
        lambda s: s.command_line.search_history(),
        panes="field",
        slash="history",
        then_type=True,
    ),
)
