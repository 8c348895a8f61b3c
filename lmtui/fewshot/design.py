"""The design of an experiment: what is swept, and over which values."""

import math
import operator
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from msgspec import Struct, structs

from lmtui.errors import LmtuiError, check_keys
from lmtui.fewshot.starter import open_task
from lmtui.fewshot.task_file import load_task
from lmtui.prompts.task import Task

Variant = Literal["gold", "random", "flipped", "symbols"]
VARIANTS: tuple[Variant, ...] = get_args(Variant)
ANSWER_TOKENS = 32
THINKING_TOKENS = 1_024
MAX_RUNS = 2_000
MAX_SHOTS = 10_000
MAX_ITEMS = 2_000_000
"""Over all the runs of one experiment."""
_COUNTS = ("seeds", "orders", "limit", "max_tokens", "thinking_tokens")


class Cell(NamedTuple):
    """One run's place in the sweep."""

    template: Task
    variant: Variant
    shots: int | None
    seed: int
    order: int
    wording: int = 0
    """The template's place: 0 for the task's own."""


class Design(Struct, frozen=True, kw_only=True):
    """Where a field is a tuple, a script may give any sequence, or one value alone. A task may be
    given by its name or its path."""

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
    max_tokens: int = ANSWER_TOKENS
    """For answers that are generated."""
    thinking: bool | None = None
    """Whether a reasoning model thinks first. By default it does not before labels are scored, and
    does as its chat template has it before an answer is generated."""
    thinking_tokens: int = THINKING_TOKENS
    """What it may spend on its thoughts, beside `max_tokens`."""

    def __post_init__(self) -> None:
        self._take_python_values()
        if not self.task.test:
            raise LmtuiError(f"The task '{self.task.name}' has no test data. Add test = \"FILE\".")
        check_keys("The list of variants", self.variants, VARIANTS, "variant")
        for name in _COUNTS:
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
        axes = (self.variants, self.shots or (None,), range(self.seeds), range(self.orders))
        return [
            Cell(template, *values, wording)
            for wording, template in enumerate((self.task, *self.templates))
            for values in product(*axes)
        ]

    def _take_python_values(self) -> None:
        task: Any = self.task
        values: dict[str, Any] = {
            "task": open_task(task) if isinstance(task, str | Path) else task,
            "variants": tuple(dict.fromkeys(_several(self.variants))) or ("gold",),
            "templates": tuple(
                load_task(each) if isinstance(each, str | Path) else each
                for each in _several(self.templates)
            ),
        }
        if not all(isinstance(each, Task) for each in (values["task"], *values["templates"])):
            raise LmtuiError("Give each task as a Task, a path, or a template's name.")
        if self.shots is not None:  # a count given twice would pass for two draws that agree
            counts = (_whole("shots", each) for each in _several(self.shots))
            values["shots"] = tuple(dict.fromkeys(counts))
        for name in _COUNTS:
            if name != "limit" or self.limit is not None:
                values[name] = _whole(name, getattr(self, name))
        for name in ("chat", "thinking", "balanced"):
            if (value := getattr(self, name)) not in (None, True, False):
                raise LmtuiError(f"{name} must be True or False, not {value!r}.")
            values[name] = None if value is None and name != "balanced" else bool(value)
        for name, value in values.items():
            structs.force_setattr(self, name, value)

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


def _several(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _whole(name: str, value: Any) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise LmtuiError(f"{name} takes a whole number, not {value!r}.") from None
    if number >= 2**63:
        raise LmtuiError(f"{name} is too large: the limit is {2**63 - 1:,}.")
    return number
