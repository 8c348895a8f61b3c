"""The design of an experiment: what is swept, and over which values."""

import datetime
import operator
import random
from collections.abc import Iterable, Sequence
from itertools import groupby, product
from numbers import Real
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from msgspec import Struct, structs

from lmtui.backends.intervention import AblatedHead, Intervention, Steering
from lmtui.eval import custom
from lmtui.models.options import ModelOptions
from lmtui.tasks.building import check_system
from lmtui.tasks.task import Task
from lmtui.tasks.task_file import load_task
from lmtui.util.arguments import check_type
from lmtui.util.errors import LmtuiError, check_keys, shortened

Variant = Literal["gold", "random", "flipped", "symbols"]
VARIANTS: tuple[Variant, ...] = get_args(Variant)
Retrieval = Literal["bm25", "embedding"]
RETRIEVALS: tuple[Retrieval, ...] = get_args(Retrieval)
ANSWER_TOKENS = 32
"""The least room that a generated answer gets by default."""
VOTE_TEMPERATURE = 0.7
MAX_SAMPLES = 256
THINKING_TOKENS = 1_024
MAX_RUNS = 2_000
MAX_SHOTS = 10_000
MAX_ITEMS = 2_000_000
"""Over all the runs of one experiment."""
_COUNTS = ("orders", "formats", "samples", "limit", "first", "max_tokens", "thinking_tokens")
_OPTIONAL = ("limit", "first", "max_tokens", "limit_seed")


def sample_places(rows: int, limit: int | None, seed: int = 0) -> list[int]:
    """Returns the places of a seeded sample of `limit` among so many rows, in the file's order.

    It is what a limit means everywhere: the first rows of a sorted file are all of one kind.
    """
    if limit is None or limit >= rows:
        return list(range(rows))
    return sorted(random.Random(seed).sample(range(rows), limit))


def parse_shares(text: str) -> list[float]:
    """Reads shares as they are typed: 0.25,0.5 or 25% 50%. Raises ValueError."""
    try:
        words = text.replace(",", " ").split()
        return [float(word[:-1]) / 100 if word.endswith("%") else float(word) for word in words]
    except ValueError:
        raise ValueError("shares, such as 0.25 or 25%") from None


class Cell(NamedTuple):
    """One run's place in the sweep."""

    template: Task
    variant: str
    """One of VARIANTS, or a share of wrong labels, as in "25% wrong"."""
    shots: int | None
    seed: int
    order: int
    wording: int = 0
    """The template's place: 0 for the task's own."""
    format: int = 0
    retrieve: str | None = None
    corrupt: float = 0.0
    """The share of its shots that get a wrong label."""
    pattern: tuple[str, ...] = ()
    """The true label of each shot, as it is stored."""
    rows: tuple[int, ...] = ()
    """The shots' places in the pool, if they are given."""
    selection: str = ""
    """The pattern or the rows, in words."""


class Design(Struct, frozen=True, kw_only=True, dict=True):
    """What an experiment sweeps, and over which values.

    Where a field is a tuple, a script may give any sequence, or one value alone. A task may be
    given by its name or its path.
    """

    task: Task
    shots: tuple[int, ...] | None = None
    """How many to draw. With none, the task's own examples are used as they are."""
    seeds: int | tuple[int, ...] = 1
    """How many draws, which take the seeds from 0; or the seeds themselves."""
    orders: int = 1
    """For each draw: its own order, then shuffles of it."""
    variants: tuple[Variant, ...] = ("gold",)
    templates: tuple[Task, ...] = ()
    """Other wordings of the task. Each takes the task's shots and test rows if it has none."""
    balanced: bool = False
    limit: int | None = None
    """How many test rows to sample."""
    first: int | None = None
    """How many test rows to take from the top instead, as published protocols do."""
    chat: bool | None = None
    max_tokens: int | None = None
    """For answers that are generated. By default it follows the longest gold answer."""
    thinking: bool | None = None
    """Whether a reasoning model thinks first. By default it does not before labels are scored, and
    does as its chat template has it before an answer is generated."""
    system: str = ""
    """It comes before the instruction of every wording."""
    thinking_tokens: int = THINKING_TOKENS
    """What it may spend on its thoughts, beside `max_tokens`."""
    retrieve: str | None = None
    """How each item's shots are found, if they are not drawn at random: one of RETRIEVALS, or a
    function `(row, examples)` that returns some of the examples, or their places, best first."""
    formats: int = 1
    """For each prompt: its own format, then equivalent ones."""
    limit_seed: int | None = None
    """The seed of that sample. With a `limit`, it is 0 unless it is given."""
    metric: str | None = None
    """It takes the place of the task's own metric. A function `(answer, gold)` returns a score
    from 0 to 1, and may also take `row`."""
    extract: str | None = None
    """It takes the place of the task's own pattern."""
    samples: int = 1
    """With more than one, the answer is the majority's, of so many drawn at `temperature`."""
    temperature: float = VOTE_TEMPERATURE
    rotate: bool = False
    """Also ask each row with its options in every other rotation, to show position bias."""
    steer: tuple[Steering, ...] = ()
    """The steering vectors of every run, given as they are to `Model.generate`."""
    ablate: tuple[AblatedHead, ...] = ()
    """The heads that are switched off in every run."""
    date: str | None = None
    """The day that chat templates see, as YYYY-MM-DD. By default, the day when the sweep began."""
    corrupt: tuple[float, ...] = ()
    """Further variants: in each, this share of the shots has a wrong label."""
    patterns: tuple[tuple[str, ...], ...] = ()
    """Further ways to draw the shots: each lists their true labels, in the prompt's order."""
    shot_rows: tuple[tuple[int, ...], ...] = ()
    """Further sets of shots: each lists places, from 0, in the rows that shots come from."""

    def __post_init__(self) -> None:
        self._take_functions()
        for name in ("metric", "extract", "retrieve"):
            check_type(name, getattr(self, name), str | None)
        self._take_python_values()
        if not self.task.test:
            raise LmtuiError(f"The task '{self.task.name}' has no test data. Add test = \"FILE\".")
        check_keys("The list of variants", self.variants, VARIANTS, "variant")
        for name in _COUNTS:
            if (value := getattr(self, name)) is not None and value < 1:
                raise LmtuiError(f"{name} must be at least 1, not {value}.")
        if self.shots == () or not all(0 <= count <= MAX_SHOTS for count in self.shots or ()):
            raise LmtuiError(f"Give numbers of shots from 0 to {MAX_SHOTS:,}, such as 0,4,8.")
        if not self.task.labels and (self.balanced or "symbols" in self.variants):
            raise LmtuiError("Balanced and symbol shots need a task with [labels].")
        if "flipped" in self.variants and not (self.task.labels or self.task.choices):
            raise LmtuiError(
                "Flipped shots need a task with [labels] or choices. To give every shot another "
                "row's answer, use --corrupt 1."
            )
        check_system(self.system)
        self._check_draws()
        self._check_scoring()
        try:
            datetime.date.fromisoformat(self.date or "2000-01-01")
        except (TypeError, ValueError):
            raise LmtuiError(f"date must be text such as 2025-01-31, not {self.date!r}.") from None
        if self.size > MAX_RUNS:
            raise LmtuiError(
                f"The sweep has {self.size:,} runs, and the limit is {MAX_RUNS:,}. Split it."
            )
        for other in self.templates:
            self._check_template(other)

    @property
    def size(self) -> int:
        """How many runs each model gets at most: those with the same prompts are run once."""
        seeds = self.seeds if isinstance(self.seeds, int) else len(self.seeds)
        prompts = (len(self._counts) + len(self.shot_rows)) * self.orders + len(self.patterns)
        variants = len(self.variants) + len(self.corrupt)
        return (1 + len(self.templates)) * variants * prompts * seeds * self.formats

    @property
    def has_own_shots(self) -> bool:
        """Whether the task's examples are the shots, as they are."""
        return self.shots is None and not self.patterns and not self.shot_rows

    @property
    def functions(self) -> dict[str, custom.Function]:
        """The script's own `metric` and `retrieve`. A copy of the design has only their names."""
        found: dict[str, custom.Function] = vars(self).get("functions", {})
        return found

    def check_functions(self) -> None:
        """Refuses to run a design that only names a script's function."""
        for role, name in (("metric", self.metric), ("retrieve", self.retrieve)):
            if custom.is_custom(name) and role not in self.functions:
                raise LmtuiError(
                    f"The experiment's {role} was a script's function ({name}), and results do "
                    f"not hold code. To run it again, call evaluate with {role}= that function."
                )

    @property
    def seed_values(self) -> Sequence[int]:
        return range(self.seeds) if isinstance(self.seeds, int) else self.seeds

    @property
    def intervention(self) -> Intervention:
        return Intervention.of(self.steer, self.ablate)

    def cells(self) -> list[Cell]:
        variants: dict[str, float] = dict.fromkeys(self.variants, 0.0)
        variants |= {f"{100 * share:g}% wrong": share for share in self.corrupt}
        axes = (variants.items(), self._selections(), self.seed_values, range(self.orders))
        return [
            Cell(template, variant, shots, seed, order, wording, form, self.retrieve, share, *how)
            for wording, template in enumerate((self.task, *self.templates))
            for (variant, share), (shots, *how), seed, order in product(*axes)
            if not (order and how[0])  # a shuffle would undo a pattern
            for form in range(self.formats)
        ]

    @property
    def _counts(self) -> tuple[int | None, ...]:
        return (None,) if self.has_own_shots else self.shots or ()

    def _selections(self) -> list[tuple[Any, ...]]:
        """Returns each way to choose the shots: their number, pattern, rows and title."""
        return [
            *((count, (), (), "") for count in self._counts),
            *((len(own), own, (), _pattern_title(self.task, own)) for own in self.patterns),
            *((len(own), (), own, f"rows {' '.join(map(str, own))}") for own in self.shot_rows),
        ]

    def _check_draws(self) -> None:
        if isinstance(self.seeds, int) and self.seeds < 1:
            raise LmtuiError(f"seeds must be at least 1, not {self.seeds}.")
        if not self.seed_values or self.seed_values[0] < 0 or (self.limit_seed or 0) < 0:
            raise LmtuiError("Give seeds as a count, or as whole numbers from 0, such as 1,2,3.")
        if self.limit_seed is not None and self.limit is None:
            raise LmtuiError("A seed for the sample of test rows needs its size: add --limit.")
        if self.limit is not None and self.first is not None:
            raise LmtuiError("Give --limit for a sample of the test rows or --first, not both.")
        if self.retrieve is None:
            return
        if not custom.is_custom(self.retrieve):
            check_keys("The experiment", [self.retrieve], RETRIEVALS, "way to retrieve")
        if self.patterns or self.shot_rows:
            raise LmtuiError("Retrieved shots are not drawn, so they take no pattern or rows.")
        if self.shots is None:
            raise LmtuiError("Say how many shots to retrieve, as in --shots 4.")
        if self.balanced or len(self.seed_values) > 1:
            raise LmtuiError("Retrieved shots are not drawn, so they take no seeds or balancing.")

    def _check_scoring(self) -> None:
        for task in (self.task, *self.templates):
            if self.samples > 1 and task.kind != "text":
                raise LmtuiError("A majority vote is for a task whose answers are generated.")
            if self.thinking and task.reasoning:
                raise LmtuiError("The task has its own reasoning field, so leave out --thinking.")
            if self.rotate and not task.can_rotate:
                raise LmtuiError(
                    "Rotation needs choices that are plain fields, and an example that shows "
                    "them, as {choices} does. Options that the model never sees have no position."
                )
        if custom.is_custom(self.metric) and self.task.kind == "likelihood":
            raise LmtuiError("Under the metric likelihood, there is no answer to give a function.")
        if self.samples > MAX_SAMPLES:
            raise LmtuiError(f"The limit is {MAX_SAMPLES} samples, not {self.samples:,}.")
        if not isinstance(self.temperature, int | float) or not 0 < self.temperature <= 5:
            raise LmtuiError(f"temperature must be above 0, and at most 5: not {self.temperature}.")

    def _take_functions(self) -> None:
        for role in ("metric", "retrieve"):
            if callable(function := getattr(self, role)):
                custom.check_signature(role, function)
                vars(self).setdefault("functions", {})[role] = function
                structs.force_setattr(self, role, custom.name_of(function))

    def _take_python_values(self) -> None:
        from lmtui.tasks.starter import open_task  # late, or it would hold up the first frame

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
        own = _scored_as(values["task"], self.metric, self.extract)
        values["task"] = own
        values["corrupt"] = tuple(dict.fromkeys(filter(None, map(_share, _several(self.corrupt)))))
        values["patterns"] = _patterns(own, self.patterns)
        values["shot_rows"] = _shot_rows(self.shot_rows)
        values["templates"] = tuple(
            _scored_as(each, own.metric, self.extract or each.extract or own.extract)
            for each in values["templates"]
        )
        if isinstance(self.seeds, Iterable):
            values["seeds"] = tuple(sorted({_whole("seeds", each) for each in self.seeds}))
        else:
            values["seeds"] = _whole("seeds", self.seeds)
        for name in (*_COUNTS, "limit_seed"):
            if name not in _OPTIONAL or getattr(self, name) is not None:
                values[name] = _whole(name, getattr(self, name))
        if self.limit is not None:
            values.setdefault("limit_seed", 0)
        for name in ("chat", "thinking", "balanced", "rotate"):
            if (value := getattr(self, name)) not in (None, True, False):
                raise LmtuiError(f"{name} must be True or False, not {value!r}.")
            values[name] = None if value is None and name in ("chat", "thinking") else bool(value)
        values |= {"steer": self.intervention.steering, "ablate": self.intervention.ablated}
        for name, value in values.items():
            structs.force_setattr(self, name, value)

    def _check_template(self, other: Task) -> None:
        task = self.task
        theirs, own = other.pattern_fields, task.pattern_fields
        if other.answer_key != task.answer_key or not set(theirs) <= set(own):
            raise LmtuiError(
                f"The template '{other.name}' uses the fields {', '.join(theirs)}, "
                f"but the task has {', '.join(own)}. Give them the same fields."
            )
        if other.fields and other.fields != task.fields:
            raise LmtuiError(f"The template '{other.name}' must have the task's [fields], or none.")
        if other.choices != task.choices or (other.metric or "exact") != (task.metric or "exact"):
            raise LmtuiError(
                f"The template '{other.name}' must have the task's choices and metric."
            )
        if other.labels.keys() != task.labels.keys():
            raise LmtuiError(
                f"The template '{other.name}' must have a word for each of the task's labels: "
                f"{', '.join(task.labels) or 'none'}."
            )


class Pending(Struct, frozen=True):
    """An experiment that is to be run, or to go on."""

    design: Design
    models: list[ModelOptions]


def _scored_as(task: Task, metric: str | None, extract: str | None) -> Task:
    """Returns the task with this metric and pattern.

    An empty `extract` takes the task's own away.
    """
    if metric and not custom.is_custom(metric):
        task = structs.replace(task, metric=metric)
    return task if extract is None else structs.replace(task, extract=extract)


def _share(value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise LmtuiError(f"corrupt takes shares from 0 to 1, such as 0.25, not {value!r}.")
    return round(float(value), 6)


def _patterns(task: Task, given: Any) -> tuple[tuple[str, ...], ...]:
    """Returns patterns as stored labels. A flat list of labels is one pattern."""
    if (patterns := _several(given)) and not task.labels:
        raise LmtuiError("A pattern of labels needs a task with [labels].")
    if patterns and all(task.label_of(str(each)) is not None for each in patterns):
        patterns = [patterns]
    return tuple(dict.fromkeys(_pattern(task, each) for each in patterns))


def _pattern(task: Task, given: Any) -> tuple[str, ...]:
    """Reads labels or their words, from a list, or from a text with commas or else spaces."""
    words = [str(each) for each in _several(given)]
    if len(words) == 1 and task.label_of(words[0]) is None:
        words = words[0].split("," if "," in words[0] else None)
    labels = []
    for word in filter(None, map(str.strip, words)):
        if (label := task.label_of(word)) is None:
            raise LmtuiError(
                f"The pattern has the unknown label '{shortened(word)}'. Put commas between "
                f"any of: {', '.join(task.labels.values())}."
            )
        labels.append(label)
    if not 1 <= len(labels) <= MAX_SHOTS:
        raise LmtuiError(f"A pattern needs from 1 to {MAX_SHOTS:,} labels.")
    return tuple(labels)


def _pattern_title(task: Task, pattern: Sequence[str]) -> str:
    repeats = ((task.labels[label], len(list(own))) for label, own in groupby(pattern))
    return ", ".join(word if times == 1 else f"{word} ×{times}" for word, times in repeats)


def _shot_rows(given: Any) -> tuple[tuple[int, ...], ...]:
    """Returns sets of shots. A flat list of places is one set."""
    sets = _several(given)
    if sets and not any(isinstance(each, Iterable) for each in sets):
        sets = [sets]
    found = [tuple(_whole("shot_rows", place) for place in _several(each)) for each in sets]
    if not all(1 <= len(places) <= MAX_SHOTS and min(places) >= 0 for places in found):
        raise LmtuiError(f"Give from 1 to {MAX_SHOTS:,} shots by their rows from 0, as in 3,17,5.")
    return tuple(dict.fromkeys(found))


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
