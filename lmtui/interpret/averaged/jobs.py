"""The jobs that average over a task's rows, and their results.

All measure the *log odds* of the right answer's first token. They are against the other options'
tokens, or where there are no options, against the rest of the vocabulary. With two options, that is
the logit difference.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Generic, Literal, get_args

from msgspec import Struct

from lmtui.backends.head_means import HeadMeans, MeanSource
from lmtui.eval.design import Design
from lmtui.inspection.job import InspectionJob
from lmtui.interpret.averaged.estimates import Estimate, EstimateMap
from lmtui.interpret.heads import ONE_HEAD, Map
from lmtui.interpret.patching import KINDS
from lmtui.jobs import Event
from lmtui.result import Result
from lmtui.tasks.memory_rows import as_file
from lmtui.tasks.starter import open_task
from lmtui.tasks.task import Task, TaskSource
from lmtui.util.errors import LmtuiError, check_keys
from lmtui.util.progress import Report, ignore

if TYPE_CHECKING:
    from lmtui.eval.experiment import Experiment
    from lmtui.inspection.network import InspectedModel
    from lmtui.interpret.averaged.cases import TaskCases

SAMPLED_ROWS = 32
TOP_HEADS = 5
EFFECTS = ("direct", "zero", "mean")
Corruption = Literal["labels", "query"]
CORRUPTIONS: tuple[Corruption, ...] = get_args(Corruption)
PARTS = ("shots", "query", "last")
"""What comes before the query, the query but for its last token, and that token."""
_CHOICES = (
    *("shots", "seed", "variant", "balanced", "retrieve", "limit", "limit_seed", "first"),
    *("chat", "thinking", "system", "answer", "columns"),
)


class TaskAverage(Result, frozen=True, kw_only=True):
    model: str
    task: str
    shots: int
    seed: int
    chat: bool
    prompt: str
    """That of the first row that was measured."""
    rows: int
    """How many rows the means are over."""
    skipped: int
    """How many could not be measured. A warning says why."""
    total: int
    is_complete: bool
    """False in the results that come while it runs."""
    log_odds: Estimate
    """Of the right answer's first token, against the other options' or else all other tokens."""
    means_over: MeanSource | None
    """What the heads' means were taken over, if any were."""
    rounding: float
    """A smaller effect may come from the engine's rounding alone. For a direct effect, a third."""
    engine: str


class TaskHeads(TaskAverage, frozen=True, kw_only=True):
    """The maps are [layer][head]. The intervals of one map hold together, at 95%."""

    direct: EstimateMap | None = None
    """What each head adds to the log odds by itself, through no later layer."""
    declined: str = ""
    """Why `direct` is None, if it was asked for."""
    zero: EstimateMap | None = None
    """How far the log odds fall when the head's output is zero, at every position."""
    mean: EstimateMap | None = None
    """How far they fall when it is the head's mean."""
    induction: Map
    previous_token: Map
    """Both are as in `Heads`, and do not depend on the task."""
    ablate: list[str] = []
    """The heads that help most, as `ablate=` takes them. They are ranked by the last of `direct`,
    `zero` and `mean` that was measured."""


class TaskPatching(TaskAverage, frozen=True, kw_only=True):
    """Each cell is how far the corrupt prompt's log odds rise, with one clean activation."""

    corruption: Corruption
    """What the corrupt prompt changes: the order of the shots' labels, or the query."""
    corrupt_prompt: str
    corrupt: Estimate
    """The log odds after the corrupt prompt."""
    gap: Estimate
    """`log_odds` less `corrupt`, paired by row."""
    heads: EstimateMap | None = None
    """[layer][head], patched at every position."""
    positions: EstimateMap | None = None
    """[layer][part] of the residual stream, from layer 0. The parts are all before the query, the
    query but for its last token, and that token."""
    ablate: list[str] = []
    """The heads that restore most, as `ablate=` takes them."""


class TaskLensRow(Struct, frozen=True):
    layer: int
    log_odds: Estimate
    answer_p: Estimate
    """The probability of the right answer's first token, among all tokens."""
    leads: Estimate
    """The share of rows in which that token beats each of its rivals."""


class TaskLens(TaskAverage, frozen=True, kw_only=True):
    layers: list[TaskLensRow]
    """From layer 0. The intervals of one column hold together, at 95%."""


def rounding_of(effect: str, rounding: float) -> float:
    """Returns the least size of one of `EFFECTS` that the engine's rounding does not explain."""
    return ONE_HEAD * rounding if effect == "direct" else rounding


def one_run(task: TaskSource, **choices: Any) -> Design:
    """Returns the design of the one run of `eval` that these keywords describe."""
    check_keys("With a task, this", choices, _CHOICES, "argument")
    fields = {name: value for name, value in choices.items() if value is not None}
    answer, columns = fields.pop("answer", None), fields.pop("columns", ())
    if isinstance(task, Task) and (answer or columns):
        raise LmtuiError("answer= and columns= are for a data file. A Task names its own.")
    if "first" not in fields:
        fields.setdefault("limit", SAMPLED_ROWS)
    return Design(
        task=task
        if isinstance(task, Task)
        else open_task(as_file(task), answer=answer, columns=columns),
        seeds=(fields.pop("seed", 0),),
        variants=(fields.pop("variant", "gold"),),
        **fields,
    )


class TaskJob(InspectionJob[Event], Generic[Event], frozen=True, dict=True):
    """Works on the prompts that an experiment of one run scores."""

    design: Design

    def prepare(self, report: Report = ignore) -> Experiment:
        """Reads and checks the data, once. Call it to see mistakes before a model loads."""
        from lmtui.eval.experiment import Experiment

        if "experiment" not in vars(self):
            if self.design.size > 1:
                raise LmtuiError(
                    "An average is over the rows of one run. Give one number of shots."
                )
            vars(self)["experiment"] = Experiment(self.design, report)
        experiment: Experiment = vars(self)["experiment"]
        return experiment

    @contextmanager
    def _cases(self, network: InspectedModel, report: Report) -> Iterator[TaskCases]:
        """Gives the rows. Meanwhile, each head that is ablated to its mean has the task's."""
        from lmtui.interpret.averaged.cases import TaskCases

        network.require_next_token()
        cases, asked = TaskCases(network, self.prepare(report), report), network.intervention
        try:
            if asked.lacks_means:
                network.run_under(asked.with_means(cases.means))
            yield cases
        finally:
            network.run_under(asked)


class MapTaskHeads(TaskJob[TaskHeads], frozen=True):
    """Averages each head's effects. It gives the maps as they fill in, and the last is complete."""

    effects: tuple[str, ...] = EFFECTS
    top: int = TOP_HEADS
    """How many heads `ablate` names at most."""

    def __post_init__(self) -> None:
        check_keys("The map of heads", self.effects, EFFECTS, "effect")
        _check_top(self.top)

    def inspect(self, network: InspectedModel, report: Report) -> Iterator[TaskHeads]:
        from lmtui.interpret.averaged.measuring import map_heads

        with self._cases(network, report) as cases:
            yield from map_heads(cases, self.effects, self.top)


class PatchTask(TaskJob[TaskPatching], frozen=True):
    """Averages activation patching. It gives the maps as they fill in, and the last is complete."""

    by: tuple[str, ...] = ("head",)
    corruption: str | None = None
    """One of `CORRUPTIONS`. By default the labels, if the shots have two that differ."""
    top: int = TOP_HEADS

    def __post_init__(self) -> None:
        check_keys("Patching", self.by, KINDS, "value of by")
        check_keys("Patching", filter(None, [self.corruption]), CORRUPTIONS, "corruption")
        _check_top(self.top)

    def inspect(self, network: InspectedModel, report: Report) -> Iterator[TaskPatching]:
        from lmtui.interpret.averaged.measuring import patch

        with self._cases(network, report) as cases:
            yield from patch(cases, self.by, self.corruption, self.top)


class LookThroughTaskLens(TaskJob[TaskLens], frozen=True):
    """Follows the right answer through the layers. The last result is complete."""

    def inspect(self, network: InspectedModel, report: Report) -> Iterator[TaskLens]:
        from lmtui.interpret.averaged.measuring import lens

        with self._cases(network, report) as cases:
            yield from lens(cases)


class MeasureMeans(TaskJob[HeadMeans], frozen=True):
    """Measures the means that the run would ablate heads to."""

    def inspect(self, network: InspectedModel, report: Report) -> Iterator[HeadMeans]:
        from lmtui.interpret.averaged.cases import run_prompts

        network.require_next_token()
        yield run_prompts(network, self.prepare(report), report).head_means(network, report)


def _check_top(top: int) -> None:
    if top < 1:
        raise LmtuiError(f"top must be at least 1, not {top}.")
