"""Choosing the shots of a run and their labels, so that no test item is ever among its own."""

import math
import operator
import random
import string
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, count, islice, zip_longest
from typing import Any

from msgspec import structs

from lmtui.eval import custom
from lmtui.eval.design import Cell, Design
from lmtui.eval.formats import in_format
from lmtui.eval.retrieval import Retriever, SimilarShots
from lmtui.tasks.task import Row, Task
from lmtui.util.errors import LmtuiError, shortened, warn
from lmtui.util.progress import Report

_SYMBOLS = ("foo", "bar", "qux", "zap", "wug", "dax", *string.ascii_uppercase)
_FEW_SHOTS = 10
"""More than these have so many orders that two shuffles hardly ever agree."""


def input_key(task: Task, row: Row) -> str:
    """Returns what identifies a row.

    Rows are the same item if their inputs are, whatever the case and spacing.
    """
    return "\0".join(" ".join(row[field].casefold().split()) for field in task.inputs)


def make_retriever(design: Design, task: Task, pool: Sequence[Row], report: Report) -> Retriever:
    assert design.retrieve and design.shots
    if function := design.functions.get("retrieve"):
        return CustomShots(function, task, pool, max(design.shots))
    return SimilarShots(design.retrieve, task, pool, report)


class CustomShots:
    """Asks a script's function for each row's shots.

    It is asked once for a row, so that all conditions share the shots, and never sees the answer.
    """

    def __init__(
        self, function: custom.Function, task: Task, pool: Sequence[Row], most: int
    ) -> None:
        self._function, self._task, self._pool, self._most = function, task, pool, most
        self._examples = tuple(map(dict, pool))
        self._places = {id(example): place for place, example in enumerate(self._examples)}
        self._chosen: dict[tuple[str, ...], list[int]] = {}

    def nearest(self, row: Row) -> list[int]:
        query = {field: row[field] for field in self._task.inputs}
        if (key := tuple(query.values())) not in self._chosen:
            chosen, own = self._function(query, self._examples), input_key(self._task, row)
            if not isinstance(chosen, Iterable) or isinstance(chosen, str | Mapping):
                raise self._unusable(chosen)
            places = map(self._place, chosen)
            others = (at for at in places if input_key(self._task, self._pool[at]) != own)
            self._chosen[key] = list(islice(others, self._most))
        return self._chosen[key]

    def _place(self, chosen: Any) -> int:
        try:
            if id(chosen) in self._places:
                return self._places[id(chosen)]
            if isinstance(chosen, Mapping):
                return self._examples.index(dict(chosen))
            return range(len(self._pool)).index(operator.index(chosen))
        except (TypeError, ValueError):
            raise self._unusable(chosen) from None

    def _unusable(self, chosen: object) -> LmtuiError:
        return LmtuiError(
            "The function for retrieve= must return a list of the examples, or of their places "
            f"from 0 to {len(self._pool) - 1:,}. It gave {shortened(repr(chosen))}."
        )


class Draw:
    """One run's shots, as places in the pool of examples."""

    def __init__(
        self, pool: Sequence[Row], cell: Cell, balanced: bool, retriever: Retriever | None = None
    ) -> None:
        self._retriever = retriever
        task = in_format(cell.template, cell.format)
        self.task = _with_symbols(task) if cell.variant == "symbols" else task
        self._pool, self._cell, self._balanced = pool, cell, balanced
        self._spares: list[int] = []
        if cell.shots is None:
            self.places = list(range(len(pool)))
        else:
            self.places = self._given() if cell.rows else self._drawn(cell.shots)
        self._is_wrong = self._pick_wrong()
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
            elif self._cell.shots is not None and not self._cell.rows:
                places.append(self._spare(place, key, places))
        return places

    def shown(self, place: int) -> Row:
        """Returns an example with the label that the model sees."""
        row, answer, cell = self._pool[place], self.task.answer_key, self._cell
        if cell.variant in ("gold", "symbols"):
            return row
        options, chance = self.task.stored_values(row), random.Random(f"label {cell.seed} {place}")
        if cell.variant == "flipped":
            return row | {answer: options[(options.index(row[answer]) + 1) % len(options)]}
        if cell.variant == "random":
            value = chance.choice(options) if options else chance.choice(self._pool)[answer]
            return row | {answer: value}
        # A retrieved shot or a spare has no fixed place in a prompt, so the share is its chance.
        if self._is_wrong.get(place, self._luck(place) < cell.corrupt):
            return row | {answer: self._wrong_answer(row, chance)}
        return row

    def _drawn(self, shots: int) -> list[int]:
        """Draws the shots by the seed alone, whatever labels they show. The rest are spares."""
        if shots > len(self._pool):
            raise LmtuiError(
                f"{shots} shots were asked for, but there are {len(self._pool)} examples to "
                "draw from. Ask for fewer, or give the task a larger train file."
            )
        places = list(range(len(self._pool)))
        random.Random(self._cell.seed).shuffle(places)
        if self._cell.pattern:
            drawn = self._patterned(places)
        elif self._balanced:
            places = self._alternating(places)
            drawn = places[:shots]
            random.Random(self._cell.seed).shuffle(drawn)
        else:
            drawn = places[:shots]
        taken = set(drawn)
        self._spares = [place for place in places if place not in taken]
        return drawn

    def _retrieved(self, ranked: list[int], key: str) -> list[int]:
        """Returns the places of retrieved shots.

        The very nearest is last: beside the query, and the last to be dropped.
        """
        others = (place for place in ranked if input_key(self.task, self._pool[place]) != key)
        places = list(islice(others, len(self.places)))[::-1]
        if len(places) < len(self.places) and not custom.is_custom(self._cell.retrieve):
            raise self._too_few()
        return [places[at] for at in self._order if at < len(places)]

    def _given(self) -> list[int]:
        if (last := max(self._cell.rows)) >= len(self._pool):
            raise LmtuiError(
                f"There is no row {last:,} for a shot: those that shots come from count from 0 to "
                f"{len(self._pool) - 1:,}."
            )
        return list(self._cell.rows)

    def _patterned(self, shuffled: list[int]) -> list[int]:
        """Returns the first rows of each label, so that patterns with one seed share their rows."""
        queues = {}
        for label, needed in Counter(self._cell.pattern).items():
            own = list(islice((at for at in shuffled if self._label(at) == label), needed))
            if len(own) < needed:
                raise LmtuiError(
                    f"The pattern needs {needed} examples of '{self._cell.template.labels[label]}',"
                    f" and there are {len(own)}. Shorten it, or give the task a larger train file."
                )
            queues[label] = iter(own)
        return [next(queues[label]) for label in self._cell.pattern]

    def _luck(self, place: int) -> float:
        return random.Random(f"corrupt {self._cell.seed} {place}").random()

    def _pick_wrong(self) -> dict[int, bool]:
        """Decides which shots get a wrong label. A larger share holds those of a smaller one."""
        if not (share := self._cell.corrupt) or self._cell.retrieve:
            return {}
        ranked = sorted(set(self.places), key=self._luck)
        wrong = math.floor(share * len(ranked) + 0.5)
        if abs(wrong - share * len(ranked)) > 0.01:
            warn(
                f"Corrupted shots are whole: {100 * share:g}% of {len(ranked)} is taken as {wrong}."
            )
        return {place: rank < wrong for rank, place in enumerate(ranked)}

    def _wrong_answer(self, row: Row, chance: random.Random) -> str:
        """Returns another of the row's options, or else another row's answer."""
        key = self.task.answer_key
        if options := self.task.stored_values(row):
            return chance.choice([each for each in options if each != row[key]] or options)
        start, right = chance.randrange(len(self._pool)), self.task.right_answers(row)
        for step in range(len(self._pool)):
            if (answer := self._pool[start - step][key]) not in right:
                return answer
        raise LmtuiError("All the examples have one answer, so no shot can be given a wrong one.")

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
        keeps_label = self._balanced or self._cell.pattern
        for place in self._spares:
            fits = not keeps_label or self._label(place) == self._label(replaced)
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
