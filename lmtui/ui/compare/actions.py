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
        "previous",
        "text",
    ),
    Action(
        "run_empty",
        "enter",
        "Run this view, while it is empty",
        lambda s: s.controller.run(),
        panes="main",
        when=lambda s: s.controller.is_empty,
    ),
    Action(
        "row_tokens",
        "enter",
        "Show at which tokens the chosen row's sides disagree",
        lambda s: s.controller.show_tokens(s.board.row),
        "tokens",
        "main-table",
        (CompareView.LADDER,),
    ),
    Action(
        "row_layers",
        "l",
        "Show in which layers the chosen row's sides drift apart",
        lambda s: s.controller.show_layers(s.board.row),
        "layers",
        "main-table text",
        when=lambda s: s.controller.view in (CompareView.LADDER, CompareView.SAME_TOKENS),
    ),
    Action(
        "take",
        "u",
        "Use the chosen row's B as the loaded model",
        lambda s: s.controller.switch_to(s.board.row),
        "use it",
        "main-table text",
        when=lambda s: s.controller.view in (CompareView.LADDER, CompareView.SAME_TOKENS),
    ),
    Action(
        "back",
        "escape",
        "Go back from a page to its view",
        lambda s: s.controller.next_view(0),
        "back",
        when=lambda s: s.controller.can_go_back,
    ),
    Action(
        "contrast",
        "alt+n",
        "Set the text beside what the model writes after its opening",
        lambda s: s.controller.show_contrast(),
        "vs model",
        views=(CompareView.SCORE,),
    ),
    Action(
        "ladder",
        "alt+z",
        "Add every quantization of A to the A/B table",
        lambda s: s.controller.add_quantizations(),
        "quantizations",
        views=(CompareView.LADDER,),
    ),
    Action(
        "versus_sides",
        "v",
        "Have the two sides write from one prompt, in Write",
        lambda s: s.controller.open_versus(),
        "versus",
        "main-table",
    ),
    Action("run", "ctrl+r", "Run this view", lambda s: s.controller.run()),
    Action(
        "settings",
        "ctrl+g",
        "Choose the models A and B",
        lambda s: s.controller.sides.edit(),
        "choose A, B",
        views=(
            CompareView.SAME_TOKENS,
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
