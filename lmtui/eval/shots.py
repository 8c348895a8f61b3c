"""Choosing the shots of a run, so that no test item is ever among its own."""

import math
import random
import string
from collections.abc import Sequence
from itertools import chain, count, islice, zip_longest

from msgspec import structs

from lmtui.eval.design import Cell
from lmtui.eval.formats import in_format
from lmtui.eval.retrieval import Retriever
from lmtui.tasks.task import Row, Task
from lmtui.util.errors import LmtuiError

_SYMBOLS = ("foo", "bar", "qux", "zap", "wug", "dax", *string.ascii_uppercase)
_FEW_SHOTS = 10
"""More than these have so many orders that two shuffles hardly ever agree."""


def input_key(task: Task, row: Row) -> str:
    """Returns what identifies a row.

    Rows are the same item if their inputs are, whatever the case and spacing.
    """
    return "\0".join(" ".join(row[field].casefold().split()) for field in task.inputs)


class Draw:
    """One run's shots, as places in the pool of examples."""

    def __init__(
        self, pool: Sequence[Row], cell: Cell, balanced: bool, retriever: Retriever | None = None
    ) -> None:
        self._retriever = retriever
        task = in_format(cell.template, cell.format)
        self.task = _with_symbols(task) if cell.variant == "symbols" else task
        self._pool, self._cell, self._balanced = pool, cell, balanced
        places = list(range(len(pool)))
        if cell.shots is not None:
            if cell.shots > len(pool):
                raise LmtuiError(
                    f"{cell.shots} shots were asked for, but there are {len(pool)} examples to "
                    "draw from. Ask for fewer, or give the task a larger train file."
                )
            random.Random(cell.seed).shuffle(places)
            places = self._alternating(places) if balanced else places
        self.places, self._spares = places[: cell.shots], places[len(places[: cell.shots]) :]
        if balanced and cell.shots:
            random.Random(cell.seed).shuffle(self.places)
        self._order = _order(len(self.places), cell.seed, cell.order)
        self.places = [self.places[at] for at in self._order]
        self._keys = [input_key(self.task, pool[place]) for place in self.places]

    def for_item(self, row: Row) -> list[int]:
        """Returns the places of an item's shots.

        A drawn shot that is this item gives way to a spare; a fixed one is left out.
        """
        key = input_key(self.task, row)
        if self._retriever and self._cell.shots:
            return self._retrieved(self._retriever.nearest(row), key)
        places: list[int] = []
        for place, own in zip(self.places, self._keys, strict=True):
            if own != key:
                places.append(place)
            elif self._cell.shots is not None:
                places.append(self._spare(place, key, places))
        return places

    def shown(self, place: int) -> Row:
        """Returns an example with the label that the model sees."""
        row, answer, labels = self._pool[place], self.task.answer_key, list(self.task.labels)
        if self._cell.variant == "flipped":
            return row | {answer: labels[(labels.index(row[answer]) + 1) % len(labels)]}
        if self._cell.variant == "random":
            chance = random.Random(f"label {self._cell.seed} {place}")
            value = chance.choice(labels) if labels else chance.choice(self._pool)[answer]
            return row | {answer: value}
        return row

    def _retrieved(self, ranked: list[int], key: str) -> list[int]:
        """Returns the places of retrieved shots.

        The very nearest is last: beside the query, and the last to be dropped.
        """
        others = (place for place in ranked if input_key(self.task, self._pool[place]) != key)
        places = list(islice(others, len(self.places)))[::-1]
        if len(places) < len(self.places):
            raise self._too_few()
        return [places[at] for at in self._order]

    def _alternating(self, places: list[int]) -> list[int]:
        """Returns one of each class in turn."""
        classes: dict[str, list[int]] = {}
        for place in places:
            classes.setdefault(self._label(place), []).append(place)
        each = (self._cell.shots or 0) // len(self.task.labels)
        for label, word in self.task.labels.items():
            if (found := len(classes.get(label, ()))) < each:
                raise LmtuiError(
                    f"{self._cell.shots} balanced shots need {each} examples of '{word}', and "
                    f"there are {found}. Ask for fewer shots, or draw them at random."
                )
        return [p for p in chain.from_iterable(zip_longest(*classes.values())) if p is not None]

    def _spare(self, replaced: int, key: str, taken: list[int]) -> int:
        for place in self._spares:
            fits = not self._balanced or self._label(place) == self._label(replaced)
            if fits and place not in taken and input_key(self.task, self._pool[place]) != key:
                return place
        raise self._too_few()

    def _too_few(self) -> LmtuiError:
        return LmtuiError(
            f"Too few examples remain for {self._cell.shots} shots once a test item is kept out of "
            "its own prompt. Ask for fewer shots, or give the task a separate train file."
        )

    def _label(self, place: int) -> str:
        return self._pool[place][self.task.answer_key]


def _order(shots: int, seed: int, number: int) -> tuple[int, ...]:
    """Returns a draw's own order, or a shuffle that differs from the earlier ones while any is
    left.
    """

    def shuffled(attempt: int) -> tuple[int, ...]:
        places = list(range(shots))
        if attempt:
            random.Random(f"order {seed} {attempt}").shuffle(places)
        return tuple(places)

    if shots > _FEW_SHOTS:
        return shuffled(number)
    seen: set[tuple[int, ...]] = set()
    wanted, orders = number % math.factorial(shots), map(shuffled, count())
    while len(seen) <= wanted:
        seen.add(order := next(orders))
    return order


def _with_symbols(task: Task) -> Task:
    words = (_SYMBOLS[at] if at < len(_SYMBOLS) else f"Z{at}" for at in range(len(task.labels)))
    return structs.replace(task, labels=dict(zip(task.labels, words, strict=True)))
