"""The screens' titles, and their views. A view's value is its title.

The keymap and the tour name them at the start, when no screen has been imported yet.
"""

from lmtui.ui.actions import BaseView, Tab


class FewShotView(BaseView):
    WORKBENCH = "Workbench"
    RESULTS = "Results"
    SEARCH = "Search"
    HISTORY = "History"
    TASK_VECTOR = "Task vector"


class CompareView(BaseView):
    SCORE = "Score"
    CONTRAST = "Text vs model"
    SAME_TOKENS = "A/B score"
    FREE_RUNNING = "A/B write"
    LAYERS = "A/B layers"
    LADDER = "Quantizations"


class InspectView(BaseView):
    TOKENS = "Tokens"
    VECTORS = "Vectors"
    ATTENTION = "Attention"
    LENS = "Lens"
    HEADS = "Heads"
    PATCHING = "Patching"
    FILL_MASK = "Fill-mask"
    MODEL = "Model"


class TrainView(BaseView):
    PRETRAIN = "Pretrain"
    TUNING = "Fine-tune"
    PREFERENCES = "Preferences"
    GAINS = "Before and after"


MAPS = (InspectView.HEADS, InspectView.PATCHING)
"""The views that draw a map of the layers."""

SCREENS = {
    Tab.WRITE: "Write",
    Tab.FEWSHOT: "Few-shot",
    Tab.COMPARE: "Compare",
    Tab.INSPECT: "Inspect",
    Tab.TRAIN: "Train",
}
VIEWS: dict[Tab, type[BaseView]] = {
    Tab.FEWSHOT: FewShotView,
    Tab.COMPARE: CompareView,
    Tab.INSPECT: InspectView,
    Tab.TRAIN: TrainView,
}
