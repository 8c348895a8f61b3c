"""An action's one description feeds the keymap, the footer, the help and the palette."""

from typing import NamedTuple


class Action(NamedTuple):
    name: str
    """The controller's method that does it, and its name in the config file."""
    keys: str
    """Between spaces. With none, it is reached through the palette."""
    title: str
    hint: str = ""
    """Its word in the footer, if it has a place there."""
    panes: str = ""
    """The panes in which its keys work; by default, all."""
    views: tuple[str, ...] = ()
    """The views in whose footer it has a place; by default, all."""


EVERYWHERE = (
    Action("stop", "escape", "Stop the work in hand"),
    Action("palette", "ctrl+p", "List every command", "menu"),
    Action("help", "f1", "Help: the keys, and what each number means", "help"),
    Action("next_view", "f8", "Next view of this screen"),
    Action("previous_view", "f7", "Previous view of this screen"),
    Action("switch_backend", "ctrl+l", "Switch between PyTorch and llama.cpp"),
    Action("choose_model", "ctrl+o", "Choose a model and its quantization"),
    Action("choose_device", "", "Choose a GPU"),
    Action("free", "ctrl+f", "Free the model's memory, or load it again"),
    Action("choose_theme", "", "Choose a theme"),
    Action("tour", "f10", "Tour: start it, or go to its next step"),
    Action("quit", "ctrl+q ctrl+c", "Quit"),
)
