"""Paired tests: whether one condition beats another on the same rows.

The app runs them, so they use neither NumPy nor SciPy.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache
from statistics import NormalDist, fmean
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from lmtui.text.figures import count

LEVEL = 0.05
_Z = NormalDist().inv_cdf(1 - LEVEL / 2)
_ROUNDING = 1e-12

Draws = Mapping[Hashable, Sequence[float]]
"""One side's score on each row, under each draw of shots. Equal keys mean a shared draw."""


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
    test: Literal["mcnemar", "t", "crossed", "identical", "bootstrap"]
    """`crossed` counts the rows and the draws of shots. `identical` is no test: both sides are the
    same runs. Only a search that an earlier release stored has `bootstrap`."""
    draws: tuple[int, int] = (1, 1)
    """How many draws of shots each side has."""
    fixed_shots: bool = False
    """Whether a side has just one draw of shots, so that the test holds for those shots alone."""
    run_pairs: int = 1
    run_pairs_agreeing: int | None = None
    """Where a side has several runs: how often one run against another shows the same sign."""
    verdict: str = ""
    """The outcome of the test, in words."""
    setting: str = ""
    """What both sides share, where that differs between the tests of one family."""
    contrast: tuple[str, str] | None = None
    """The two names without that."""

    @property
    def is_significant(self) -> bool:
        return self.p < LEVEL


class _Error(NamedTuple):
    """A standard error, with the degrees of freedom of its estimate."""

    size: float
    freedom: float

    def p(self, difference: float) -> float:
        return t_tail(difference / self.size, self.freedom)

    @property
    def margin(self) -> float:
        """Half of the 95% interval."""
        return self.size * _critical_t(self.freedom)


def paired_test(
    names: tuple[str, str], first: Sequence[float], second: Sequence[float], block: int = 1
) -> Difference:
    """Runs a test over rows: exact McNemar where every score is 0 or 1, and otherwise a paired
    t-test.

    Each `block` of consecutive rows counts as one, for rows that are not independent.
    """
    changes = _changes(first, second)
    if block == 1 and {*first, *second} <= {0, 1}:
        wins, losses = changes.count(1), changes.count(-1)
        interval = _bonett_price(wins, losses, len(changes))
        return _difference(names, first, second, "mcnemar", mcnemar(wins, losses), interval)
    sums = [sum(changes[at : at + block]) for at in range(0, len(changes), block)]
    changes = [each * len(sums) / len(changes) for each in sums]
    rows = _Error(math.sqrt(_variance(changes) / len(changes)), len(changes) - 1)
    return _difference(names, first, second, "t", *_judged(changes, rows))


def crossed_test(names: tuple[str, str], first: Draws, second: Draws) -> Difference:
    """Runs a test over the rows and the draws of shots, as two crossed random effects.

    The two errors are joined as in Banerjee's interval, where each keeps its own t quantile. To
    pool their degrees of freedom would trust two draws that happen to agree.
    """
    before, after = row_means(list(first.values())), row_means(list(second.values()))
    if len(first) == len(second) == 1:
        return paired_test(names, before, after)
    changes = _changes(before, after)
    draws, noise = _draw_error(first, second)
    # Both spreads hold the noise of a row under a draw, so the rows' is taken without it.
    variance = max(_variance(changes) / len(changes) - noise, 0)
    rows = _Error(math.sqrt(variance), len(changes) - 1)
    test = _difference(names, before, after, "crossed", *_judged(changes, rows, draws))
    return structs.replace(test, draws=(len(first), len(second)))


def row_means(scores: Sequence[Sequence[float]]) -> list[float]:
    """Returns each row's mean over several lists of scores."""
    return [sum(row) / len(scores) for row in zip(*scores, strict=True)]


def corrected(family: Sequence[Difference]) -> list[Difference]:
    """Returns comparisons that were made together, each with its corrected p and its verdict."""
    tested = [at for at, each in enumerate(family) if each.test != "identical"]
    adjusted = dict(zip(tested, holm([family[at].p_uncorrected for at in tested]), strict=True))
    results = [structs.replace(each, p=adjusted.get(at, 1.0)) for at, each in enumerate(family)]
    return [structs.replace(each, verdict=_verdict(each, len(tested))) for each in results]


def mcnemar(wins: int, losses: int) -> float:
    """Returns the exact two-sided p, from the rows on which the two disagree."""
    total = wins + losses
    logs = (
        math.lgamma(total + 1) - math.lgamma(k + 1) - math.lgamma(total - k + 1)
        for k in range(min(wins, losses) + 1)
    )
    return min(1.0, 2 * math.fsum(math.exp(each - total * math.log(2)) for each in logs))


def t_tail(t: float, freedom: float) -> float:
    """Returns the two-sided p of Student's t."""
    if t == 0:
        return 1.0
    total = freedom + t * t
    return _incomplete_beta(freedom / 2, 0.5, freedom / total, t * t / total)


def holm(values: Sequence[float]) -> list[float]:
    adjusted, highest = [0.0] * len(values), 0.0
    for rank, at in enumerate(sorted(range(len(values)), key=values.__getitem__)):
        highest = max(highest, min(1.0, (len(values) - rank) * values[at]))
        adjusted[at] = highest
    return adjusted


def p_text(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def _bonett_price(wins: int, losses: int, rows: int) -> tuple[float, float]:
    """Returns the interval of Bonett and Price (2012) for a difference of paired proportions."""
    won, lost = (wins + 1) / (rows + 2), (losses + 1) / (rows + 2)
    margin = _Z * math.sqrt((won + lost - (won - lost) ** 2) / (rows + 2))
    return max(won - lost - margin, -1.0), min(won - lost + margin, 1.0)


def _changes(first: Sequence[float], second: Sequence[float]) -> list[float]:
    return [after - before for before, after in zip(first, second, strict=True)]


def _difference(
    names: tuple[str, str],
    first: Sequence[float],
    second: Sequence[float],
    test: Literal["mcnemar", "t", "crossed"],
    p: float,
    interval: tuple[float, float],
) -> Difference:
    return Difference(
        first=names[0],
        second=names[1],
        first_score=fmean(first),
        second_score=fmean(second),
        rows=len(first),
        difference=fmean(_changes(first, second)),
        interval=interval,
        p=p,
        p_uncorrected=p,
        test=test,
    )


def _draw_error(first: Draws, second: Draws) -> tuple[_Error, float]:
    """Returns the error that the draws give the difference, and the variance in it that is rows'
    noise.

    Shared draws count by their paired differences. Each side's others count by its own spread.
    """
    shared = [key for key in first if key in second]
    if len(shared) < 2:  # one pair shows no spread
        shared = []
    ours, theirs = (
        {key: [score / len(side) for score in scores] for key, scores in side.items()}
        for side in (first, second)
    )
    parts = [(len(shared), [_changes(ours[key], theirs[key]) for key in shared])]
    parts += [(len(side) - len(shared), list(side.values())) for side in (ours, theirs)]
    variances, noise = [], 0.0
    for draws, scores in parts:
        if draws and len(scores) > 1:
            variances.append((draws * _variance(list(map(fmean, scores))), len(scores) - 1))
            noise += draws * _residual_variance(scores) / len(scores[0])
    total = sum(variance for variance, _ in variances)
    most = len({*first, *second}) - 1
    # The degrees of freedom are Welch and Satterthwaite's.
    inverse = sum((variance / total) ** 2 / own for variance, own in variances) if total else 1
    return _Error(math.sqrt(total), min(1 / inverse, most)), min(noise, total)


def _residual_variance(scores: Sequence[Sequence[float]]) -> float:
    """Returns the variance of a score that neither its row nor its draw explains."""
    means = row_means(scores)
    return sum(_variance(_changes(means, own)) for own in scores) / (len(scores) - 1)


def _variance(values: Sequence[float]) -> float:
    mean = fmean(values)
    return sum((each - mean) ** 2 for each in values) / max(len(values) - 1, 1)


def _judged(changes: Sequence[float], *errors: _Error) -> tuple[float, tuple[float, float]]:
    """Returns the p and the interval of the mean change, given one or two independent errors."""
    mean, real = fmean(changes), [each for each in errors if each.size > _ROUNDING]
    size = abs(mean)
    if len(real) == 2:  # the level at which the two margins, at right angles, just reach the mean
        a, b = real
        angle = _root(lambda x: a.p(size * math.cos(x)) - b.p(size * math.sin(x)), math.pi / 2)
        p = a.p(size * math.cos(angle))
    else:
        p = real[0].p(size) if real else float(size <= _ROUNDING)
    margin = math.hypot(*(each.margin for each in real))
    # A few rows that all lean one way show no spread, though coins would do as much.
    by_coins = 2.0 ** (1 - sum(abs(change) > _ROUNDING for change in changes))
    if by_coins >= LEVEL or not real:
        margin = max(margin, _Z / (len(changes) + 1), size if by_coins >= LEVEL else 0)
    return min(1.0, max(p, by_coins)), (max(mean - margin, -1.0), min(mean + margin, 1.0))


@lru_cache
def _critical_t(freedom: float) -> float:
    return _root(lambda t: LEVEL - t_tail(t, freedom), 13)


def _root(rising: Callable[[float], float], high: float) -> float:
    """Returns where a function crosses zero between 0 and `high`, by bisection."""
    low = 0.0
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if rising(middle) < 0 else (low, middle)
    return high


def _incomplete_beta(a: float, b: float, x: float, rest: float) -> float:
    """Returns the regularized function, by its continued fraction.

    `rest` is 1 - x, without rounding.
    """
    if x > (a + 1) / (a + b + 2):  # where the fraction converges slowly
        return 1 - _incomplete_beta(b, a, rest, x)
    if x == 0:
        return 0.0
    value, upper, lower = 1.0, 1.0, 0.0
    for step in range(1, 1_000):
        m = step // 2
        top = -(a + m) * (a + b + m) if step % 2 else m * (b - m)
        term = top * x / ((a + step - 1) * (a + step))
        upper, lower = 1 + term / upper, 1 / (1 + term * lower)
        value *= upper * lower
        if abs(upper * lower - 1) < 1e-13:
            break
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return math.exp(a * math.log(x) + b * math.log(rest) - log_beta) / (a * value)


def _verdict(each: Difference, family: int) -> str:
    if each.test == "identical":
        return f"{each.first} and {each.second} are the same runs, so there is nothing to test."
    winner, loser = each.second, each.first
    low, high = each.interval
    if each.difference < 0:
        winner, loser, low, high = loser, winner, -high, -low
    points = f"{100 * abs(each.difference):.1f} points"
    evidence = f"95% interval {100 * low:+.1f} to {100 * high:+.1f}, {p_text(each.p)}"
    if family > 1:
        evidence += f", corrected for {family} comparisons"
    basis = count(each.rows, "row")
    if draws := [str(own) for own in dict.fromkeys(each.draws) if own > 1]:
        basis += f" and {' against '.join(draws)} draws of shots"
    if each.is_significant:
        told = f"{winner} beats {loser} by {points} on {basis} ({evidence})."
        if each.run_pairs_agreeing is not None:
            told += f" Run against run, it leads in {each.run_pairs_agreeing} of {each.run_pairs}."
    elif abs(each.difference) <= _ROUNDING:
        told = f"{each.first} and {each.second} score the same on {basis} ({evidence})."
    else:
        told = f"{winner} is {points} above {loser} on {basis}, which could be chance ({evidence})."
    if each.fixed_shots:
        told += " That holds for these shots: another draw may differ."
    return told
