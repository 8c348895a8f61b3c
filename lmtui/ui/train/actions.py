"""The Train screen's actions."""

from typing import TYPE_CHECKING

from lmtui.ui.actions import Action
from lmtui.ui.views import TrainView

if TYPE_CHECKING:
    from lmtui.ui.train.screen import TrainScreen


ACTIONS: tuple[Action["TrainScreen"], ...] = (
    Action(
        "run_empty",
        "enter",
        "Run this view, while it is empty",
        lambda s: s.controller.demonstrate(),
        "start",
        when=lambda s: s.controller.is_empty and not s.field.text.startswith("/"),
    ),
    Action(
        "send",
        "enter",
        "Sample again",
        lambda s: s.submit(),
        "sample",
        "field",
        when=lambda s: not s.controller.is_empty or s.field.text.startswith("/"),
    ),
    Action(
        "run",
        "ctrl+r",
        "Start this view's training, or go on with it",
        lambda s: s.controller.run(),
        "train",
        views=(TrainView.PRETRAIN, TrainView.TUNING, TrainView.PREFERENCES),
    ),
    Action(
        "settings",
        "ctrl+g",
        "Choose the text and the recipe",
        lambda s: s.controller.settings(),
        "set up",
        views=(TrainView.PRETRAIN,),
        synonyms="recipe",
    ),
    Action(
        "earlier_checkpoint",
        "up",
        "Show the checkpoint before",
        lambda s: s.controller.pretraining.step(-1),
        "earlier",
        "field",
        when=lambda s: s.controller.view is TrainView.PRETRAIN and s.field.is_on_first_row,
    ),
    Action(
        "later_checkpoint",
        "down",
        "Show the checkpoint after",
        lambda s: s.controller.pretraining.step(1),
        "later",
        "field",
        when=lambda s: s.controller.view is TrainView.PRETRAIN and s.field.is_on_last_row,
    ),
    Action(
        "use_trained",
        "alt+y",
        "Load the trained model, for every screen",
        lambda s: s.controller.use(s.shell.models.load),
        "use it",
        views=(TrainView.PRETRAIN, TrainView.TUNING),
    ),
    Action(
        "versus_base",
        "v",
        "Have the tuned model and its base answer side by side, in Write",
        lambda s: s.controller.gains.open_versus(),
        "versus",
        "main",
        views=(TrainView.TUNING,),
        when=lambda s: s.controller.view is TrainView.TUNING,
    ),
    Action(
        "gains",
        "g",
        "Show how much likelier tuning has made each token",
        lambda s: s.controller.gains.show(),
        "gains",
        views=(TrainView.TUNING,),
        when=lambda s: s.controller.view is TrainView.TUNING,
    ),
    Action(
        "show_preference",
        "enter",
        "Read the chosen pair",
        lambda s: s.controller.preferences.show(s.board.row),
        "read",
        "main-table",
        (TrainView.PREFERENCES,),
    ),
    Action(
        "delete_preference",
        "d",
        "Delete the chosen pair",
        lambda s: s.controller.preferences.delete(s.board.row),
        "delete",
        "main-table",
        (TrainView.PREFERENCES,),
    ),
)
