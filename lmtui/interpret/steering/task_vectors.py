"""Task vectors (Hendel et al. 2023): the shots' effect as one hidden state.

The state is read where the answer is about to be written. It then takes the place of the state
at that point of a prompt with no shots, after one layer at a time.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from lmtui.inspection.job import InspectionJob
from lmtui.models.options import ModelInfo
from lmtui.result import Result
from lmtui.tasks.task import Task
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Report

if TYPE_CHECKING:
    from lmtui.inspection.network import InspectedModel


FEWEST_SHOTS = 2
USUAL_SHOTS = 10
USUAL_ROWS = 30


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
    """How many rows have been scored, of `total`."""
    total: int
    zero_shot: float
    """The accuracy with no shots."""
    few_shot: float
    """The accuracy with the shots in the prompt."""
    layers: list[int]
    by_layer: list[float]
    """Of the zero-shot prompt, with the task vector put in after each of `layers`."""
    best_layer: int


class TryTaskVector(InspectionJob[TaskVectorResult], frozen=True, kw_only=True):
    """Scores zero-shot prompts with the task vector put in after each layer in turn."""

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

    def check(self) -> None:
        """Reads the data, so that mistakes show before a model loads."""
        from lmtui.interpret.steering.layer_sweep import LayerSweep

        LayerSweep(self)

    def inspect(self, network: InspectedModel, report: Report) -> Iterator[TaskVectorResult]:
        from lmtui.interpret.steering.layer_sweep import LayerSweep

        yield from LayerSweep(self).run(network, report)
