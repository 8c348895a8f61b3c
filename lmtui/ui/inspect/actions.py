"""The Inspect screen's views and actions."""

from typing import TYPE_CHECKING

from lmtui.ui.actions import Action, BaseView

if TYPE_CHECKING:
    from lmtui.ui.inspect.screen import InspectScreen


class View(BaseView):
    TOKENS = "Tokens"
    VECTORS = "Vectors"
    ATTENTION = "Attention"
    LENS = "Lens"
    FILL_MASK = "Fill-mask"
    MODEL = "Model"


_RESULTS = "main main-table"

ACTIONS: tuple[Action["InspectScreen"], ...] = (
    Action(
        "next_token",
        "right",
        "Move the cursor to the next token",
        lambda s: s.inspecting.next_token(),
        "token",
        _RESULTS,
        (View.ATTENTION, View.LENS),
    ),
    Action(
        "previous_token",
        "left",
        "Move the cursor to the previous token",
        lambda s: s.inspecting.previous_token(),
        "",
        _RESULTS,
    ),
    Action(
        "next_layer",
        "]",
        "Next layer",
        lambda s: s.inspecting.next_layer(),
        "layer",
        _RESULTS,
        (View.ATTENTION, View.VECTORS),
    ),
    Action(
        "previous_layer",
        "[",
        "Previous layer",
        lambda s: s.inspecting.previous_layer(),
        "",
        _RESULTS,
    ),
    Action(
        "next_head",
        ".",
        "Next head",
        lambda s: s.inspecting.next_head(),
        "head",
        _RESULTS,
        (View.ATTENTION,),
    ),
    Action(
        "previous_head", ",", "Previous head", lambda s: s.inspecting.previous_head(), "", _RESULTS
    ),
    Action(
        "settings",
        "ctrl+g",
        "Show bytes, or in Attention, all the heads",
        lambda s: s.inspecting.settings(),
        "detail",
        views=(View.TOKENS, View.ATTENTION),
        slash="detail",
    ),
    Action(
        "run",
        "ctrl+r",
        "In Fill-mask, mask 15% at random and score the guesses",
        lambda s: s.inspecting.run(),
        "mask 15%",
        views=(View.FILL_MASK,),
    ),
    Action(
        "switch_backend",
        "ctrl+l",
        "Switch between PyTorch and llama.cpp",
        lambda s: s.shell.models.switch_backend(),
        "backend",
        slash="backend",
    ),
    Action(
        "choose_masked",
        "",
        "Choose the masked model beside the causal one, or none",
        lambda s: s.inspecting.choose_masked(),
        slash="masked",
        synonyms="bert",
    ),
)
