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
        lambda s: s.comparer.next_doubt(),
        "next worst",
        "text",
    ),
    Action(
        "previous_doubt",
        "[",
        "Jump back to the one before",
        lambda s: s.comparer.previous_doubt(),
        "back",
        "text",
    ),
    Action(
        "take",
        "enter",
        "Switch to the chosen quantization",
        lambda s: s.comparer.take(s.board.row),
        "switch to it",
        "main-table",
        (CompareView.LADDER,),
    ),
    Action("run", "ctrl+r", "Run this view", lambda s: s.comparer.run(), "run"),
    Action(
        "settings",
        "ctrl+g",
        "Choose the models A and B",
        lambda s: s.comparer.settings(),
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
        lambda s: s.comparer.open(),
        "open",
    ),
    Action(
        "export",
        "alt+x",
        "Export the result",
        lambda s: s.comparer.export(),
        "export",
        synonyms="save",
    ),
)

VIEWS = tuple(CompareView)
