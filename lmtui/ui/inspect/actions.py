"""The Inspect screen's actions."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from lmtui.ui.actions import Action, Argument, Outcome
from lmtui.ui.views import MAPS, InspectView

if TYPE_CHECKING:
    from lmtui.ui.inspect.circuits import MapPanel
    from lmtui.ui.inspect.screen import InspectScreen


_RESULTS = "main main-table"


def _on_a_map(
    name: str,
    keys: str,
    title: str,
    run: Callable[["MapPanel[Any, Any]"], Outcome],
    hint: str = "",
    when: Callable[["InspectScreen"], bool] = lambda s: s.controller.view in MAPS,
    **more: Any,
) -> Action["InspectScreen"]:
    return Action(
        name,
        keys,
        title,
        lambda s: run(s.controller.map_panel),
        hint,
        _RESULTS,
        MAPS,
        when=when,
        **more,
    )


ACTIONS: tuple[Action["InspectScreen"], ...] = (
    Action(
        "run_empty",
        "enter",
        "Run this view, while it is empty",
        lambda s: s.controller.panel.accept(),
        "run",
        "field main",
        when=lambda s: bool(s.controller.panel.invitation) and not s.field.text.startswith("/"),
    ),
    Action(
        "next_token",
        "right",
        "Move the cursor to the next token",
        lambda s: s.controller.panel.next_token(1),
        "token",
        _RESULTS,
        (InspectView.ATTENTION, InspectView.LENS),
    ),
    Action(
        "previous_token",
        "left",
        "Move the cursor to the previous token",
        lambda s: s.controller.panel.next_token(-1),
        "",
        _RESULTS,
    ),
    Action(
        "next_layer",
        "]",
        "Next layer",
        lambda s: s.controller.panel.next_layer(1),
        "layer",
        _RESULTS,
        (InspectView.ATTENTION, InspectView.VECTORS),
    ),
    Action(
        "previous_layer",
        "[",
        "Previous layer",
        lambda s: s.controller.panel.next_layer(-1),
        "",
        _RESULTS,
    ),
    Action(
        "next_head",
        ".",
        "Next head",
        lambda s: s.controller.panel.next_head(1),
        "head",
        _RESULTS,
        (InspectView.ATTENTION,),
    ),
    Action(
        "previous_head",
        ",",
        "Previous head",
        lambda s: s.controller.panel.next_head(-1),
        "",
        _RESULTS,
    ),
    _on_a_map("map_up", "up", "Move up the map", lambda own: own.move(-1, 0)),
    _on_a_map("map_down", "down", "Move down the map", lambda own: own.move(1, 0)),
    _on_a_map(
        "toggle_head",
        "space",
        "Switch this head off, or on again",
        lambda own: own.toggle_head(),
        "off/on",
        synonyms="ablate, knock out",
    ),
    _on_a_map("all_heads_on", "0", "Switch every head on again", lambda own: own.all_heads_on()),
    _on_a_map(
        "next_strongest",
        "n",
        "Go to the next strongest cell",
        lambda own: own.next_strongest(),
        "next",
    ),
    _on_a_map(
        "previous_strongest", "p", "Go to the cell before it", lambda own: own.next_strongest(-1)
    ),
    _on_a_map(
        "answers",
        "v",
        "Choose the answer, and the token to set against it",
        lambda own: own.ask_for_answers(),
        "answers",
        when=lambda s: s.controller.view in MAPS and not s.controller.inputs.is_task,
        argument=Argument("WORD WORD", lambda s, text: s.controller.map_panel.set_answers(text)),
    ),
    Action(
        "over_task",
        "t",
        "Average Lens and Circuits over the workbench's task, or go back to the text",
        lambda s: s.controller.toggle_task(),
        "task",
        _RESULTS,
        (InspectView.LENS, *MAPS),
        slash="over-task",
        synonyms="data set, rows, mean ablation",
    ),
    Action(
        "head_attention",
        "enter",
        "Show this head's attention",
        lambda s: s.controller.open_head(),
        "attention",
        _RESULTS,
        MAPS,
        when=lambda s: s.controller.view in MAPS,
    ),
    Action(
        "settings",
        "ctrl+g",
        "Show bytes; in Attention, all the heads; on a map, the next map",
        lambda s: s.controller.next_detail(),
        "detail",
        views=(InspectView.TOKENS, InspectView.ATTENTION, *MAPS),
        slash="detail",
    ),
    Action(
        "run",
        "ctrl+r",
        "Run this view; in Fill-mask, with 15% masked at random",
        lambda s: s.controller.panel.run(),
        "mask 15%",
        views=(InspectView.FILL_MASK,),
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
        "Set BERT or another masked model beside the causal one, or none",
        lambda s: s.controller.choose_masked(),
        slash="masked",
        synonyms="bert",
    ),
)
