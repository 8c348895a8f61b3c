"""Successive halving (Jamieson and Talwalkar 2016): a few rows for all, and more for the best."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

FIRST_ROWS = 8


class Standing(NamedTuple):
    """How a prompt did on one row."""

    score: float
    margin: float | None = None
    """The gold label's log-probability less the best other's."""
    label: str = ""


class Round(NamedTuple):
    candidates: int
    rows: int
    """How many each has been scored on when the round ends."""


def schedule(budget: int, rows: int, most: int | None = None) -> list[Round]:
    """Returns the rounds for as many candidates as the budget pays for, up to `most`."""
    low, high = 1, min(budget // FIRST_ROWS, most or budget)
    while low < high:
        middle = (low + high + 1) // 2
        if cost(_rounds(middle, FIRST_ROWS, rows)) <= budget:
            low = middle
        else:
            high = middle - 1
    first = FIRST_ROWS
    while first < rows and cost(_rounds(low, first + 1, rows)) <= budget:
        first += 1
    return _rounds(low, first, rows)


def cost(rounds: Sequence[Round]) -> int:
    before = [0, *(each.rows for each in rounds)]
    return sum(
        each.candidates * (each.rows - had) for each, had in zip(rounds, before, strict=False)
    )


def estimate(marks: Sequence[Standing]) -> float:
    """Returns the score to expect on more rows.

    On a few rows accuracy is coarse, and most candidates tie. How far each class's margins lie
    above zero, in deviations, tells them apart, so the estimate is the mean of the two.
    """
    if not marks:
        return 0.0
    classes: dict[str, list[Standing]] = {}
    for mark in marks:
        classes.setdefault(mark.label, []).append(mark)
    observed = statistics.fmean(
        statistics.fmean(mark.score for mark in own) for own in classes.values()
    )
    margins = [[m.margin for m in own if m.margin is not None] for own in classes.values()]
    freedom = len(marks) - len(classes)
    if sum(map(len, margins)) < len(marks) or freedom < 2:
        return observed
    means = [statistics.fmean(own) for own in margins]
    squares = sum((m - mean) ** 2 for own, mean in zip(margins, means, strict=True) for m in own)
    deviation = math.sqrt(squares / freedom)
    if not 1e-6 < deviation < math.inf:
        return observed
    normal = statistics.NormalDist(0, deviation)
    return (observed + statistics.fmean(map(normal.cdf, means))) / 2


def _rounds(candidates: int, first: int, rows: int) -> list[Round]:
    rounds = [Round(candidates, min(first, rows))]
    while rounds[-1].candidates > 3 and rounds[-1].rows < rows:
        last = rounds[-1]
        rounds.append(Round(last.candidates // 2, min(last.rows * 2, rows)))
    return rounds
