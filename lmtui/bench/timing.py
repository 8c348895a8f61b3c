"""Two sides in alternation, so that a noisy machine slows both alike."""

from collections.abc import Callable
from statistics import median
from time import perf_counter

from msgspec import Struct

from lmtui.util.progress import Progress, Report, ignore

Speed = Callable[[], float]


class Ratio(Struct, frozen=True):
    work: str
    peer: str
    ours: float
    theirs: float
    """Median speeds, in tokens or runs a second."""
    ratio: float
    """The median over the rounds. Above 1, ours is faster."""
    low: float
    high: float


def alternate(
    work: str, peer: str, sides: tuple[Speed, Speed], rounds: int, report: Report = ignore
) -> Ratio:
    speeds: tuple[list[float], list[float]] = ([], [])
    for number in range(rounds + 1):
        report(Progress(f"Timing {work}", number, rounds + 1, "rounds"))
        for side in (0, 1) if number % 2 else (1, 0):
            speeds[side].append(sides[side]())
    ours, theirs = speeds[0][1:], speeds[1][1:]  # the first round only warms up
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    return Ratio(work, peer, median(ours), median(theirs), median(ratios), min(ratios), max(ratios))


def rate(run: Callable[[], object], amount: int = 1) -> float:
    started = perf_counter()
    run()
    return amount / (perf_counter() - started)
