"""A task's rows in three parts that share no input: shots, development rows and unseen rows."""

import random
from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

from lmtui.eval.design import Design
from lmtui.eval.experiment import Experiment
from lmtui.eval.search.plan import Search
from lmtui.eval.shots import input_key
from lmtui.result import sha256
from lmtui.tasks.task import Row, Task
from lmtui.util.errors import LmtuiError

_FEWEST_ROWS = 8
_MOST_DEVELOPMENT_ROWS = 2_000


class RowSplit(NamedTuple):
    pool: list[Row]
    """What the shots are drawn from."""
    development: list[Row]
    """One of each class in turn, so that any first few are balanced."""
    unseen: list[Row]
    """A seeded sample of the test rows, in a random order."""
    hashes: dict[str, str]
    """Of the data that they were taken from."""
    uses_test_file: bool
    """Whether the first two had to be taken from the test file."""


def split_rows(search: Search, shots: int) -> RowSplit:
    task, chance = search.task, random.Random(f"split {search.seed}")
    data = Experiment(Design(task=task, shots=(0,)))
    own = task.with_checked_examples().examples
    test = _without(task, data.test, own)
    spare = _without(task, _distinct(task, data.pool), [*own, *test]) if task.train else []
    chance.shuffle(test)
    uses_test_file = len(spare) < _FEWEST_ROWS + shots
    if uses_test_file:
        test = _distinct(task, test)
        kept = min(search.limit, len(test) // 2)
        test, spare = test[:kept], spare + test[kept:]
    chance.shuffle(spare)
    drawn = max(len(spare) // 4, shots - len(own)) if "shots" in search.vary else 0
    pool, development = own + spare[:drawn], spare[drawn:]
    if min(len(development), len(test)) < _FEWEST_ROWS:
        raise LmtuiError(
            f"The task '{task.name}' has too few rows to search: beside {shots} shots, it needs "
            f"{_FEWEST_ROWS} to choose on and {_FEWEST_ROWS} others to test on, and has "
            f"{len(development)} and {len(test)}. Give it more rows, or a train file."
        )
    development = alternating(task, development)[:_MOST_DEVELOPMENT_ROWS]
    hashes = {"test": sha256(data.test), "shots": sha256(data.pool)}
    return RowSplit(pool, development, test[: search.limit], hashes, uses_test_file)


def alternating(task: Task, rows: Sequence[Row]) -> list[Row]:
    """One row of each class in turn, for as long as each has any."""
    if not task.labels:
        return list(rows)
    classes: dict[str, list[Row]] = {}
    for row in rows:
        classes.setdefault(row[task.answer_key], []).append(row)
    return [row for row in chain.from_iterable(zip_longest(*classes.values())) if row is not None]


def _distinct(task: Task, rows: Iterable[Row]) -> list[Row]:
    return list({input_key(task, row): row for row in rows}.values())


def _without(task: Task, rows: Iterable[Row], others: Iterable[Row]) -> list[Row]:
    taken = {input_key(task, row) for row in others}
    return [row for row in rows if input_key(task, row) not in taken]
