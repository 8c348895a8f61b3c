"""What the vector commands are asked, and what they report as the fields of `--json`."""

from msgspec import Struct

from lmtui.models.options import ModelInfo
from lmtui.result import Result
from lmtui.tasks.task import Task
from lmtui.util.errors import LmtuiError

FEWEST_SHOTS = 2
USUAL_SHOTS = 10
USUAL_ROWS = 30


class Vector(Result, frozen=True, kw_only=True):
    """A steering vector that was written to a file."""

    path: str
    layers: list[int]
    """Those after which it is added, from 1."""
    width: int
    pairs: int
    scale: float
    """What the pairs' mean difference was multiplied by, so that a strength of 1 is useful."""
    model: ModelInfo


class TaskVectorPlan(Struct, frozen=True, kw_only=True):
    task: Task
    shots: int | None = None
    """How many to draw. By default the task's own examples are used, if it has enough."""
    seed: int = 0
    """For the draw of shots, and the sample of test rows."""
    limit: int = USUAL_ROWS
    """How many test rows to sample, of those that are not among the shots."""
    layers: list[int] | None = None
    """By default, all."""
    chat: bool | None = None

    def __post_init__(self) -> None:
        if self.limit < 1:
            raise LmtuiError(f"limit must be at least 1, not {self.limit}.")

    @property
    def shots_to_draw(self) -> tuple[int] | None:
        if self.shots is not None:
            return (self.shots,)
        return None if len(self.task.examples) >= FEWEST_SHOTS else (USUAL_SHOTS,)


class TaskVectorResult(Result, frozen=True, kw_only=True):
    """Mean scores over the rows that are done, as an experiment grades them."""

    task: str
    model: ModelInfo
    shots: int
    seed: int
    chat: bool
    generated: bool
    """Whether an answer had to be the greedy text, and not only the likeliest option."""
    metric: str | None = None
    """What judged that text."""
    done: int
    total: int
    zero_shot: float
    few_shot: float
    layers: list[int]
    by_layer: list[float]
    """Of the zero-shot prompt, with the task vector put in after each of `layers`."""
    best_layer: int
