"""Paired tests: whether one list of scores beats another on the same rows."""

import math
import random
import statistics
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct, structs

from lmtui.text.figures import count

LEVEL = 0.05
_Z = statistics.NormalDist().inv_cdf(1 - LEVEL / 2)
_RESAMPLES = (2_000, 10_000)
"""The fewest and the most. Long lists get fewer, so that a test takes under a second."""
_DRAWS = 2_000_000


class Difference(Struct, frozen=True, kw_only=True):
    """The second's mean score less the first's."""

    first: str
    second: str
    first_score: float
    second_score: float
    rows: int
    difference: float
    interval: tuple[float, float]
    """At 95%, and not widened for other comparisons."""
    p: float
    """Two-sided, with Holm's correction for the comparisons that were made with it."""
    p_uncorrected: float
    test: Literal["mcnemar", "bootstrap"]
    run_pairs: int = 1
    run_pairs_agreeing: int | None = None
    """The test is over rows. Where a side has several runs, these tell how often one run against
    another shows the same sign, and so whether other shots might reverse it."""
    verdict: str = ""

    @property
    def is_significant(self) -> bool:
        return self.p < LEVEL


def paired_test(
    names: tuple[str, str], first: Sequence[float], second: Sequence[float], block: int = 1
) -> Difference:
    """Exact McNemar where every score is 0 or 1, and otherwise a paired bootstrap.

    Each `block` of consecutive rows is resampled as one, for rows that are not independent.
    """
    changes = [after - before for before, after in zip(first, second, strict=True)]
    is_binary = block == 1 and {*first, *second} <= {0, 1}
    if is_binary:
        wins, losses = changes.count(1), changes.count(-1)
        p, interval = mcnemar(wins, losses), _bonett_price(wins, losses, len(changes))
    else:
        sums = [sum(changes[at : at + block]) for at in range(0, len(changes), block)]
        p, interval = _bootstrap([each * len(sums) / len(changes) for each in sums])
    return Difference(
        first=names[0],
        second=names[1],
        first_score=statistics.fmean(first),
        second_score=statistics.fmean(second),
        rows=len(changes),
        difference=statistics.fmean(changes),
        interval=interval,
        p=p,
        p_uncorrected=p,
        test="mcnemar" if is_binary else "bootstrap",
    )


def corrected(family: Sequence[Difference]) -> list[Difference]:
    """Comparisons that were made together, each with its corrected p and its verdict."""
    adjusted = holm([each.p_uncorrected for each in family])
    results = [structs.replace(each, p=p) for each, p in zip(family, adjusted, strict=True)]
    return [structs.replace(each, verdict=_verdict(each, len(family))) for each in results]


def mcnemar(wins: int, losses: int) -> float:
    """The exact two-sided p, from the rows on which the two disagree."""
    total = wins + losses
    logs = (
        math.lgamma(total + 1) - math.lgamma(k + 1) - math.lgamma(total - k + 1)
        for k in range(min(wins, losses) + 1)
    )
    return min(1.0, 2 * math.fsum(math.exp(each - total * math.log(2)) for each in logs))


def holm(values: Sequence[float]) -> list[float]:
    adjusted, highest = [0.0] * len(values), 0.0
    for rank, at in enumerate(sorted(range(len(values)), key=values.__getitem__)):
        highest = max(highest, min(1.0, (len(values) - rank) * values[at]))
        adjusted[at] = highest
    return adjusted


def p_text(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def _bonett_price(wins: int, losses: int, rows: int) -> tuple[float, float]:
    """The interval of Bonett and Price (2012) for a difference of paired proportions."""
    won, lost = (wins + 1) / (rows + 2), (losses + 1) / (rows + 2)
    margin = _Z * math.sqrt((won + lost - (won - lost) ** 2) / (rows + 2))
    return max(won - lost - margin, -1.0), min(won - lost + margin, 1.0)


def _bootstrap(changes: list[float]) -> tuple[float, tuple[float, float]]:
    """The p and the percentile interval of the mean. It is seeded, so that a rerun agrees."""
    size, chance = len(changes), random.Random(0)
    resamples = min(max(_DRAWS // size, _RESAMPLES[0]), _RESAMPLES[1])
    means = sorted(sum(chance.choices(changes, k=size)) / size for _ in range(resamples))
    tail = min(sum(mean <= 1e-12 for mean in means), sum(mean >= -1e-12 for mean in means))
    # A few rows that all lean one way resample to no doubt at all, though coins would do as much.
    by_coins = 2.0 ** (1 - sum(change != 0 for change in changes))
    p = min(1.0, max(2 * (tail + 1) / (resamples + 1), by_coins))
    edge = int(resamples * LEVEL / 2)
    return p, (means[edge], means[-1 - edge])


def _verdict(each: Difference, family: int) -> str:
    winner, loser = each.second, each.first
    low, high = each.interval
    if each.difference < 0:
        winner, loser, low, high = loser, winner, -high, -low
    points = f"{100 * abs(each.difference):.1f} points"
    evidence = f"95% interval {100 * low:+.1f} to {100 * high:+.1f}, {p_text(each.p)}"
    if family > 1:
        evidence += f", corrected for {family} comparisons"
    rows = count(each.rows, "row")
    if each.is_significant:
        told = f"{winner} beats {loser} by {points} on {rows} ({evidence})."
        if each.run_pairs_agreeing is not None:
            told += f" Run against run, it leads in {each.run_pairs_agreeing} of {each.run_pairs}."
        return told
    if math.isclose(each.difference, 0, abs_tol=1e-12):
        return f"{each.first} and {each.second} score the same on {rows} ({evidence})."
    return f"{winner} is {points} above {loser} on {rows}, which could be chance ({evidence})."
