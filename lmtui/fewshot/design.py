"""The design of an experiment: what is swept, and over which values."""

import math
from itertools import product
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from lmtui.errors import LmtuiError, check_keys
from lmtui.prompts.task import Task

Variant = Literal["gold", "random", "flipped", "symbols"]
VARIANTS: tuple[Variant, ...] = get_args(Variant)
MAX_RUNS = 2_000
MAX_SHOTS = 10_000
MAX_ITEMS = 2_000_000
"""Over all the runs of one experiment."""


class Cell(NamedTuple):
    """One run's place in the sweep."""

    template: Task
    variant: Variant
    shots: int | None
    seed: int
    order: int


class Design(Struct, frozen=True, kw_only=True):
    task: Task
    shots: tuple[int, ...] | None = None
    """How many to draw. With none, the task's own examples are used as they are."""
    seeds: int = 1
    orders: int = 1
    """For each draw: its own order, then shuffles of it."""
    variants: tuple[Variant, ...] = ("gold",)
    templates: tuple[Task, ...] = ()
    """Other wordings of the task. They are run on its data."""
    balanced: bool = False
    limit: int | None = None
    chat: bool | None = None
    max_tokens: int = 32
    """For answers that are generated."""

    def __post_init__(self) -> None:
        if not self.task.test:
            raise LmtuiError(f"The task '{self.task.name}' has no test data. Add test = \"FILE\".")
        check_keys("The list of variants", self.variants, VARIANTS, "variant")
        for name in ("seeds", "orders", "limit", "max_tokens"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise LmtuiError(f"{name} must be at least 1, not {value}.")
        if self.shots == () or not all(0 <= count <= MAX_SHOTS for count in self.shots or ()):
            raise LmtuiError(f"Give numbers of shots from 0 to {MAX_SHOTS:,}, such as 0,4,8.")
        if not self.task.labels and (self.balanced or {"flipped", "symbols"} & {*self.variants}):
            raise LmtuiError("Balanced, flipped and symbol shots need a task with [labels].")
        if self.size > MAX_RUNS:
            raise LmtuiError(
                f"The sweep has {self.size:,} runs, and the limit is {MAX_RUNS:,}. Split it."
            )
        for other in self.templates:
            self._check_template(other)

    @property
    def size(self) -> int:
        """How many runs each model gets."""
        lists = (self.variants, self.shots or (None,), (self.task, *self.templates))
        return math.prod(map(len, lists)) * self.seeds * self.orders

    def cells(self) -> list[Cell]:
        templates, shots = (self.task, *self.templates), self.shots or (None,)
        values = product(templates, self.variants, shots, range(self.seeds), range(self.orders))
        return [Cell(*each) for each in values]

    def _check_template(self, other: Task) -> None:
        task = self.task
        if other.answer_key != task.answer_key or not set(other.fields) <= set(task.fields):
            raise LmtuiError(
                f"The template '{other.name}' uses the fields {', '.join(other.fields)}, "
                f"but the task has {', '.join(task.fields)}. Give them the same fields."
            )
        if other.labels.keys() != task.labels.keys():
            raise LmtuiError(
                f"The template '{other.name}' must have a word for each of the task's labels: "
                f"{', '.join(task.labels) or 'none'}."
            )
