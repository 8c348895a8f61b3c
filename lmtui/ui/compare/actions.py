"""The Compare screen's views and actions."""

from typing import TYPE_CHECKING

from lmtui.ui.actions import Action, BaseView

if TYPE_CHECKING:
    from lmtui.ui.compare.screen import CompareScreen


class View(BaseView):
    SCORE = "Score"
    CONTRAST = "Human vs model"
    SAME_TOKENS = "Same tokens"
    FREE_RUNNING = "Free running"
    LADDER = "Ladder"


ACTIONS: tuple[Action["CompareScreen"], ...] = (
    Action("send", "enter", "Measure the typed text", lambda s: s.submit(), "measure", "field"),
    Action(
        "next_doubt",
        "]",
        "Jump to the next largest surprise or disagreement",
        lambda s: s.comparer.next_doubt(),
        "worst",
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
        lambda s: s.comparer.take(s.row),
        "switch to it",
        "main",
        (View.LADDER,),
    ),
    Action("run", "ctrl+r", "Run this view", lambda s: s.comparer.run(), "run"),
    Action(
        "settings",
        "ctrl+g",
        "Choose the two sides",
        lambda s: s.comparer.settings(),
        "sides",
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
