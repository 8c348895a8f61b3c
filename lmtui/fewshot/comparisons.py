"""Which runs are set against each other, and on which rows."""

import statistics
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import combinations, product

from msgspec import structs

from lmtui.errors import LmtuiError
from lmtui.fewshot.results import Method, Run
from lmtui.fewshot.significance import Difference, corrected, paired_test
from lmtui.fewshot.summary import Condition, grouped, score_name

_Scores = dict[Hashable, float]
"""A run's score on each row."""


def within(runs: Sequence[Run], method: Method) -> list[Difference]:
    """An experiment's models and wordings, each pair on equal shots.

    With one of each, its variants are compared, or failing that its numbers of shots.
    """
    groups = grouped(runs)
    for kinds in ([["model"], ["template"]], [["variant"]], [["shots"]]):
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
    """Two experiments, or two runs. Where they have shots or models in common, like meets like."""
    scores = [score_name(runs[0].template, method) for runs in (first, second)]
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
    """By all that sets it apart from the others."""
    varying = {kind for other in groups for kind in _differences(key, other)}
    words = key._asdict() | {"shots": f"{key.shots}-shot"}
    return " ".join(word for kind, word in words.items() if kind in varying)


def _test(
    names: tuple[str, str], first: Sequence[Run], second: Sequence[Run], method: Method
) -> Difference | None:
    """Each row's score is its mean over a side's runs."""
    fields = _identifying_fields(first[0], second[0])
    before, after = ([_scores(run, method, fields) for run in runs] for runs in (first, second))
    rows = [row for row in before[0] if all(row in each for each in (*before, *after))]
    if not rows:
        return None
    means = (
        [statistics.fmean(each[row] for each in side) for row in rows] for side in (before, after)
    )
    test = paired_test(names, next(means), next(means))
    if len(first) == len(second) == 1:
        return test
    totals = [[sum(each[row] for row in rows) for each in side] for side in (before, after)]
    is_matched = list(map(_draw, first)) == list(map(_draw, second))
    duels = list(zip(*totals, strict=True) if is_matched else product(*totals))
    won = sum((b - a) * test.difference > 1e-12 for a, b in duels)
    return structs.replace(test, run_pairs=len(duels), run_pairs_agreeing=won)


def _draw(run: Run) -> tuple[int, int, int]:
    return run.seed, run.order, run.format


def _identifying_fields(first: Run, second: Run) -> list[str] | None:
    """Rows of the same data are known by their place, and others by what they hold."""
    if first.data_sha256["test"] == second.data_sha256["test"]:
        return None
    shared = [field for field in first.template.inputs if field in second.template.inputs]
    return shared or [*first.template.inputs, *second.template.inputs]


def _scores(run: Run, method: Method, fields: list[str] | None) -> _Scores:
    scores: _Scores = {}
    seen: Counter[Hashable] = Counter()
    for item in run.items:
        row = item.index if fields is None else tuple(map(item.row.get, fields))
        seen[row] += 1
        scores[row, seen[row]] = item.value(method)
    return scores
