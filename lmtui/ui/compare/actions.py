"""The Compare screen's actions."""

from typing import TYPE_CHECKING

from lmtui.ui.actions import Action
from lmtui.ui.views import CompareView

if TYPE_CHECKING:
    from lmtui.ui.compare.screen import CompareScreen


ACTIONS: tuple[Action["CompareScreen"], ...] = (
    Action("send", "enter", "Measure the typed text", lambda s: s.submit(), "measure", "field"),
    Action(
        "next_doubt",
        "]",
        "Jump to the next largest surprise or disagreement",
        lambda s: s.controller.heat.jump(1),
        "next worst",
        "text",
    ),
    Action(
        "previous_doubt",
        "[",
        "Jump back to the one before",
        lambda s: s.controller.heat.jump(-1),
        "back",
        "text",
    ),
    Action(
        "take",
        "enter",
        "Switch to the chosen quantization",
        lambda s: s.controller.switch_to_rung(s.board.row),
        "switch to it",
        "main-table",
        (CompareView.LADDER,),
    ),
    Action("run", "ctrl+r", "Run this view", lambda s: s.controller.run(), "run"),
    Action(
        "settings",
        "ctrl+g",
        "Choose the models A and B",
        lambda s: s.controller.sides.edit(),
        "choose A, B",
        views=(
            CompareView.SAME_TOKENS,
            CompareView.FREE_RUNNING,
            CompareView.LAYERS,
            CompareView.LADDER,
        ),
        synonyms="sides",
    ),
    Action(
        "open",
        "alt+o",
        "Take the text from a file or the session",
        lambda s: s.controller.open(),
        "open",
    ),
    Action(
        "export",
        "alt+x",
        "Export the result",
        lambda s: s.controller.export(),
        "export",
        synonyms="save",
    ),
)
