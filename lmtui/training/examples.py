"""A task's rows for tuning: split in two, and fitted to the model's context."""

import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from lmtui.data.reading import placed_rows
from lmtui.eval.design import sample_places
from lmtui.eval.shots import input_key
from lmtui.tasks.task import Task
from lmtui.training.objective import TuningObjective
from lmtui.training.preferences import Preference
from lmtui.util.errors import LmtuiError, warn

T = TypeVar("T")
_NAMED_ROWS = 3
_FEW_PAIRS = 10


class Example(NamedTuple):
    row: Any
    """A task's row, or a preference."""
    place: str
    """As a message names it: its file and its row."""


def split(task: Task, seed: int) -> tuple[list[Example], list[Example]]:
    """With only one data file, a fifth of it is the test. No test row is ever trained on."""
    files = [_read(Path(path), task) for path in (task.train, task.test) if path]
    if not files:
        raise LmtuiError(f"The task '{task.name}' has no data. Add train = \"FILE\".")
    train = random.Random(seed).sample(files[0], len(files[0]))
    test = files[1] if len(files) == 2 else train[: max(1, len(train) // 5)]
    own = enumerate(task.with_checked_examples().examples, 1)
    train += [Example(row, f"example {number}") for number, row in own]
    tested = {input_key(task, each.row) for each in test}
    train = [each for each in train if input_key(task, each.row) not in tested]
    if not train:
        raise LmtuiError(
            "Every training row is also a test row. Give the task other rows to train on."
        )
    return train, test


def split_pairs(pairs: Sequence[Preference], seed: int) -> tuple[list[Example], list[Example]]:
    """A fifth of the prompts are held out, each with all of its pairs."""
    examples = [Example(each, each.place or f"pair {n}") for n, each in enumerate(pairs, 1)]
    if ties := [place for pair, place in examples if pair.chosen == pair.rejected]:
        message = f"Pairs with the same answer twice were left out: {_listed(ties)}."
        warn(message)
    examples = [each for each in examples if each.row.chosen != each.row.rejected]
    random.Random(seed).shuffle(examples)
    prompts = list(dict.fromkeys(each.row.prompt for each in examples))
    if len(prompts) < 2:
        raise LmtuiError("DPO needs pairs for two prompts or more, since some are held out.")
    held_out = set(prompts[: max(1, len(prompts) // 5)])
    test = [each for each in examples if each.row.prompt in held_out]
    if len(test) < _FEW_PAIRS:
        message = f"With only {len(test)} held out, accuracy says little. Add more pairs."
        warn(message)
    return [each for each in examples if each.row.prompt not in held_out], test


def sampled(examples: Sequence[T], limit: int) -> list[T]:
    """The rows that an experiment with this limit tests."""
    return [examples[at] for at in sample_places(len(examples), limit)]


def epochs(examples: Sequence[T], seed: int, first: int = 0) -> Iterator[T]:
    for epoch in count(first):
        yield from random.Random(f"{seed} {epoch}").sample(examples, len(examples))


def fitted(
    objective: TuningObjective, examples: Iterable[Example], most: int, kind: str
) -> list[Any]:
    """The first `most` rows that can be used. Those that are cut or left out are named."""
    rows, cut, left_out = [], [], []
    for example in examples:
        row = objective.truncate(example.row)
        if row is None:
            left_out.append(example.place)
            continue
        if row is not example.row:
            cut.append(example.place)
        rows.append(row)
        if len(rows) == most:
            break
    context = f"the context of {objective.context:,} tokens"
    if not rows:
        raise LmtuiError(f"No {kind} row fits in {context}: {_listed(left_out)}. Shorten them.")
    for places, fate in ((cut, "cut short to fit"), (left_out, "left out, as too long for")):
        if places:
            subject = f"{len(places):,} {kind} rows were" if places[1:] else f"One {kind} row was"
            message = f"{subject} {fate} {context}: {_listed(places)}."
            warn(message)
    return rows


def _read(path: Path, task: Task) -> list[Example]:
    placed = list(placed_rows(path, task))
    return list(map(Example, task.checked_rows(placed), (place for place, _ in placed)))


def _listed(places: list[str]) -> str:
    named = "; ".join(places[:_NAMED_ROWS])
    if len(places) > _NAMED_ROWS:
        return f"{named}; and {len(places) - _NAMED_ROWS:,} more"
    return named
