"""What the workbench learns about one prompt."""

from msgspec import Struct

from lmtui.decoding.events import Prediction
from lmtui.models.rounding import log_odds_apart
from lmtui.tasks.task import Task


class LintWarning(Struct, frozen=True):
    message: str
    remedy: str
    fixed: Task
    """The task with the remedy applied."""


class PromptAnalysis(Struct, frozen=True, kw_only=True):
    """It arrives several times, as each slower part is filled in."""

    pieces: list[bytes]
    """The exact tokens of the prompt."""
    labels: list[str] = []
    """The names of the bars: the task's labels, or the query's own options."""
    label_pieces: list[list[bytes]]
    chat: bool
    note: str = ""
    """For a reasoning model, how its answer was found."""
    warnings: list[LintWarning]
    top: Prediction
    logprobs: list[float] = []
    """Of each whole label."""
    calibrated: list[float] = []
    output: str | None = None
    """For a task with no labels, the greedy answer, without any thoughts."""
    cut: bool = False
    score: float | None = None
    """That answer's, by the task's metric, if the query has a gold one."""
    gold: int | None = None
    """The right one's place among the labels."""
    picks: dict[str, int] = {}
    """For multiple choice, the place of the option that each metric takes."""
    target_name: str = ""
    """A short way to speak of the target."""
    target: str | None = None
    """The answer whose probability the rest follows: the gold one, or else the model's."""
    p_target: float = 0.0
    """Its share among the labels; with no labels, its own probability."""
    without: list[float | None] = []
    """The same with each shot left out. None for a shot that did not fit."""
    orders: list[float] = []
    """The same under shuffles of the shots."""
    rounding: float = 0.0
    """How far the engine's rounding alone can move the log-odds of these."""

    def differ(self, first: float, second: float) -> bool:
        """Whether two of its probabilities are further apart than rounding explains."""
        return log_odds_apart(first, second) > self.rounding
