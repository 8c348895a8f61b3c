"""Which runs are set against each other, and on which rows."""

from collections.abc import Sequence
from itertools import combinations, product

from msgspec import structs

from lmtui.eval.results import Method, Run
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


def within(runs: Sequence[Run], method: Method) -> list[Difference]:
    """Compares an experiment's models and wordings, each pair on equal shots.

    So are its variants, and its selections of shots. With one of each, its numbers of shots are.
    """
    groups = grouped(runs)
    sides = [["model"], ["template"], ["variant"], ["selection"]]
    if len({(key.template, key.shots) for key in groups}) == len({key.template for key in groups}):
        sides.append(["template", "shots"])  # each wording brings its own number of shots
    for kinds in (sides, [["shots"]]):
        pairs = [(a, b) for a, b in combinations(groups, 2) if _differences(a, b) in kinds]
        if pairs:
            break
    tests = []
    for first, second in pairs:
        names = (_title(first, groups), _title(second, groups))
        if test := _test(names, groups[first], groups[second], method):
            tests.append(test)
    return corrected(tests)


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
    """Names a condition by all that sets it apart from the others."""
    varying = {kind for other in groups for kind in _differences(key, other)}
    words = key._asdict() | {"shots": f"{key.shots}-shot", "selection": key.selection or "drawn"}
    return " ".join(word for kind, word in words.items() if kind in varying)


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
