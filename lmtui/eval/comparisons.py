"""Which runs are set against each other, and on which rows."""

from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import NamedTuple

from msgspec import structs

from lmtui.eval import axes
from lmtui.eval.axes import ReportLayout
from lmtui.eval.results import Method, Run, method_for
from lmtui.eval.significance import Difference, corrected, crossed_test, row_means
from lmtui.eval.summary import (
    Condition,
    are_identical,
    by_draw,
    grouped,
    score_title,
    shared_items,
)
from lmtui.util.errors import LmtuiError


class _Pair(NamedTuple):
    """Two conditions, each with its runs and the words that name it."""

    first: list[Run]
    second: list[Run]
    first_words: list[str]
    second_words: list[str]

    @property
    def names(self) -> tuple[str, str]:
        return " ".join(self.first_words), " ".join(self.second_words)

    @property
    def setting(self) -> str:
        return " ".join(a for a, b in self._words if a == b)

    @property
    def contrast(self) -> tuple[str, str]:
        own = [(a, b) for a, b in self._words if a != b]
        return " ".join(a for a, _ in own), " ".join(b for _, b in own)

    @property
    def _words(self) -> list[tuple[str, str]]:
        return list(zip(self.first_words, self.second_words, strict=True))


def within(
    runs: Sequence[Run], method: Method, across: Sequence[str] | str = ()
) -> list[Difference]:
    """Compares conditions that differ along one of the axes `across`, and in nothing else.

    By default those are the models, wordings, variants and selections of shots, or with one of
    each, the numbers of shots. Tasks are never compared, and all the tests are one family.
    """
    across = ReportLayout(across=across if isinstance(across, str) else tuple(across)).across
    tasks, tests = axes.by_task(runs), []
    if unfit := next((axis for axis in across if axis in ("task", "scoring")), None):
        raise LmtuiError(f"Scores that differ in {unfit} measure different things: no test fits.")
    for task, own in tasks.items():
        own_method = method_for(own[0], method)
        for pair in _pairs_across(own, across) if across or axes.are_mixed(own) else _pairs(own):
            if test := _test(pair.names, pair.first, pair.second, own_method):
                test = structs.replace(test, setting=pair.setting, contrast=pair.contrast)
                tests.append(_of_task(task, test) if len(tasks) > 1 else test)
    return corrected(tests)


def _pairs(runs: Sequence[Run]) -> Iterator[_Pair]:
    groups = grouped(runs)
    sides = [["model"], ["template"], ["variant"], ["selection"]]
    if len({(key.template, key.shots) for key in groups}) == len({key.template for key in groups}):
        sides.append(["template", "shots"])  # each wording brings its own number of shots
    for kinds in (sides, [["shots"]]):
        pairs = [(a, b) for a, b in combinations(groups, 2) if _differences(a, b) in kinds]
        if pairs:
            break
    words = {key: _words(key, groups) for key in groups}
    for a, b in pairs:
        yield _Pair(groups[a], groups[b], words[a], words[b])


def _pairs_across(runs: Sequence[Run], across: Sequence[str]) -> Iterator[_Pair]:
    located = axes.locate(runs, across)
    shown = [*axes.unplaced(located, across), *across]
    keys = list(across)
    for axis in shown:  # an axis that only follows the others would leave no pair
        keys += [axis] if axes.splits(located, axis, keys) else []
    tested = across or [axis for axis in keys if axis not in ("shots", "scoring")]
    groups: dict[tuple[axes.Level, ...], list[axes.LocatedRun]] = {
        key: [] for key in axes.ordered(located, keys)
    }
    for each in located:
        groups[each.key(keys)].append(each)
    for (a, first), (b, second) in combinations(groups.items(), 2):
        changed = [axis for axis, x, y in zip(keys, a, b, strict=True) if x != y]
        is_alike = first[0].at["scoring"] == second[0].at["scoring"]
        is_copy = first[0].run is second[0].run  # the one zero-shot run, under two variants
        if len(changed) == 1 and changed[0] in tested and is_alike and not is_copy:
            words = ([axes.title(x, own[0].at[x]) for x in shown] for own in (first, second))
            yield _Pair([each.run for each in first], [each.run for each in second], *words)


def _of_task(task: str, test: Difference) -> Difference:
    names = {"first": f"{task} {test.first}", "second": f"{task} {test.second}"}
    return structs.replace(test, setting=f"{task} {test.setting}".strip(), **names)


def between(
    names: tuple[str, str], first: Sequence[Run], second: Sequence[Run], method: Method
) -> list[Difference]:
    """Compares two experiments, or two runs.

    Where they have shots or models in common, like meets like.
    """
    scores = [score_title(runs[0], method) for runs in (first, second)]
    if scores[0] != scores[1]:
        raise LmtuiError(
            f"{names[0]} is scored by {scores[0]}, and {names[1]} by {scores[1]}, so they cannot "
            "be compared."
        )
    before, after = grouped(first), grouped(second)
    pairs = list(product(before, after))
    for kind in reversed(Condition._fields):
        pairs = [(a, b) for a, b in pairs if kind not in _differences(a, b)] or pairs
    tests = []
    for a, b in pairs:
        own = (f"{names[0]} {_title(a, before)}".strip(), f"{names[1]} {_title(b, after)}".strip())
        if test := _test(own, before[a], after[b], method):
            tests.append(test)
    if not tests:
        raise LmtuiError(f"{names[0]} and {names[1]} have no test row in common to compare on.")
    return corrected(tests)


def _differences(first: Condition, second: Condition) -> list[str]:
    return [kind for kind, a, b in zip(Condition._fields, first, second, strict=True) if a != b]


def _title(key: Condition, groups: dict[Condition, list[Run]]) -> str:
    return " ".join(_words(key, groups))


def _words(key: Condition, groups: dict[Condition, list[Run]]) -> list[str]:
    """Names a condition by all that sets it apart from the others."""
    varying = {kind for other in groups for kind in _differences(key, other)}
    words = key._asdict() | {"shots": f"{key.shots}-shot", "selection": key.selection or "drawn"}
    return [word for kind, word in words.items() if kind in varying]


def _test(
    names: tuple[str, str], first: Sequence[Run], second: Sequence[Run], method: Method
) -> Difference | None:
    """Tests two conditions against each other.

    A row's score under a draw is its mean over that draw's orders and formats.
    """
    runs = [*first, *second]
    items = shared_items(runs)
    if not items[0]:
        return None
    scores = {
        id(run): [item.value(method) for item in own] for run, own in zip(runs, items, strict=True)
    }
    before, after = (
        {key: row_means([scores[id(run)] for run in own]) for key, own in by_draw(side).items()}
        for side in (first, second)
    )
    test = crossed_test(names, before, after)
    if are_identical(first, second):
        return structs.replace(test, test="identical", interval=(0.0, 0.0))
    fixed = any(
        len(draws) == 1 and side[0].shots and not side[0].retrieve
        for draws, side in ((before, first), (after, second))
    )
    test = structs.replace(test, fixed_shots=fixed)
    if len(runs) == 2:
        return test
    totals = [[sum(scores[id(run)]) for run in side] for side in (first, second)]
    is_matched = list(map(_place, first)) == list(map(_place, second))
    duels = list(zip(*totals, strict=True) if is_matched else product(*totals))
    won = sum((b - a) * test.difference > 1e-12 for a, b in duels)
    return structs.replace(test, run_pairs=len(duels), run_pairs_agreeing=won)


def _place(run: Run) -> tuple[int, int, int]:
    return run.seed, run.order, run.format
