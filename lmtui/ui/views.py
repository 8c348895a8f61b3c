"""The screens' titles, and their views. A view's value is its title.

The keymap and the tour name them at the start, when no screen has been imported yet.
"""

from typing import TypeVar, cast

from lmtui.ui.actions import BaseView, Tab

V = TypeVar("V", bound=BaseView)


class FewShotView(BaseView):
    WORKBENCH = "Workbench"
    TASK_VECTOR = "Task vector"
    RESULTS = "Results"
    HISTORY = "History"
    STUDY = "Study"
    SEARCH = "Search"


class CompareView(BaseView):
    SCORE = "Score"
    CONTRAST = "Text vs model"
    LADDER = "A/B"
    SAME_TOKENS = "A/B tokens"
    LAYERS = "A/B layers"


class InspectView(BaseView):
    TOKENS = "Tokens"
    VECTORS = "Vectors"
    ATTENTION = "Attention"
    LENS = "Lens"
    HEADS = "Circuits"
    PATCHING = "Patching"
    FILL_MASK = "Fill-mask"
    MODEL = "Model"


class TrainView(BaseView):
    PRETRAIN = "Pretrain"
    TUNING = "Fine-tune"
    PREFERENCES = "Preferences"


_PAGES: dict[BaseView, BaseView] = {
    FewShotView.TASK_VECTOR: FewShotView.WORKBENCH,
    FewShotView.HISTORY: FewShotView.RESULTS,
    FewShotView.STUDY: FewShotView.RESULTS,
    CompareView.CONTRAST: CompareView.SCORE,
    CompareView.SAME_TOKENS: CompareView.LADDER,
    CompareView.LAYERS: CompareView.LADDER,
    InspectView.PATCHING: InspectView.HEADS,
}
"""Pages have no tab. Each opens from within a view, or by its own slash command."""

SYNONYMS: dict[BaseView, str] = {
    CompareView.LADDER: "quantizations",
    CompareView.SAME_TOKENS: "a/b score",
    InspectView.HEADS: "heads",
}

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


def tab_of(view: V) -> V:
    """Returns the view that a page belongs to. Any other view is its own tab."""
    return cast(V, _PAGES.get(view, view))


def tabs(kind: type[V]) -> tuple[V, ...]:
    return tuple(each for each in kind if each not in _PAGES)
