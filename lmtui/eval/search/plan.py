"""What a search is asked for, and what it reports. These are the fields of `optimize --json`."""

from typing import Literal, get_args

from msgspec import Struct, structs

from lmtui.eval.significance import Difference
from lmtui.models.options import ModelInfo
from lmtui.result import Result
from lmtui.tasks.task import Task
from lmtui.util.errors import LmtuiError, check_keys

Part = Literal["shots", "order", "words", "format"]
PARTS: tuple[Part, ...] = get_args(Part)
BUDGET = 400
REPORT_ROWS = 200
_BOUNDS = {"shots": (0, 1_000), "budget": (32, 1_000_000), "limit": (8, 1_000_000)}


class Search(Struct, frozen=True, kw_only=True):
    task: Task
    shots: int | None = None
    """By default, as many as the task has, or else four."""
    budget: int = BUDGET
    """How many times a candidate may be scored on a development row, in all."""
    limit: int = REPORT_ROWS
    """How many unseen rows are sampled to test the winner on."""
    seed: int = 0
    vary: tuple[Part, ...] = PARTS
    words: tuple[tuple[str, ...], ...] = ()
    """More label words to try: sets with a word for each label, in the order of the labels."""
    chat: bool | None = None
    thinking: bool | None = None

    def __post_init__(self) -> None:
        if not self.task.test:
            raise LmtuiError(f"The task '{self.task.name}' has no test data. Add test = \"FILE\".")
        vary = (self.vary,) if isinstance(self.vary, str) else tuple(self.vary)
        check_keys("The list of what to vary", vary, PARTS, "part")
        structs.force_setattr(self, "vary", vary)
        structs.force_setattr(self, "words", tuple(map(tuple, self.words)))
        for name, (low, high) in _BOUNDS.items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int) and low <= value <= high):
                raise LmtuiError(f"{name} takes a number from {low} to {high:,}, not {value!r}.")
        labels = self.task.labels
        if self.words and not labels:
            raise LmtuiError("Label words can be tried only on a task with [labels].")
        for words in self.words:
            if len(words) != len(labels) or len(set(words)) != len(words):
                raise LmtuiError(
                    f"'{','.join(words)}' must have a different word for each label, in the order "
                    f"of {','.join(labels.values())}."
                )
        if "shots" not in vary and self.shots not in (None, len(self.task.examples)):
            raise LmtuiError("The task's own shots are kept, so their number cannot be set.")


class Trial(Struct, frozen=True, kw_only=True, tag_field="event", tag="trial"):
    """A candidate has been scored on more development rows."""

    candidate: int
    round: int
    rows: int
    score: float
    """Its estimated score on rows like those."""
    best: float
    """The highest of this round so far. It falls when more rows show that a leader was lucky."""
    spent: int
    """Of the budget."""


class Found(Result, frozen=True, kw_only=True, tag_field="event", tag="found"):
    """The winner, and how it did on rows that had no part in choosing it."""

    task: Task
    model: ModelInfo
    candidates: int
    development_rows: int
    development_score: float
    """It was chosen for this figure, which therefore flatters it."""
    rows: int
    score: float
    random_score: float
    """Of the task's own wording, with as many shots drawn at random."""
    start_score: float | None
    """Of the task as it was given, if it had shots."""
    majority_baseline: float
    comparisons: list[Difference]
    """Against the random prompts, and then against the task as it was given."""
    gain: bool
    """Whether it beats the random prompts beyond chance, and also the majority baseline."""
    verdict: str
    trials: list[Trial]
    seconds: float
