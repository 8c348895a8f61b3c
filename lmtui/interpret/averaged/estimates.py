"""Means over rows, with intervals that hold for a whole map at once."""

import math
from functools import lru_cache
from statistics import NormalDist

from msgspec import Struct

from lmtui.eval.significance import LEVEL, t_tail


class Estimate(Struct, frozen=True):
    """A mean over rows, and its 95% interval. One row gives no interval."""

    mean: float
    low: float | None
    high: float | None

    @property
    def margin(self) -> float:
        """How far the interval reaches from the mean."""
        if self.low is None or self.high is None:
            return math.inf
        return max(self.high - self.mean, self.mean - self.low)

    def is_effect(self, rounding: float) -> bool:
        """Returns whether neither the choice of rows nor an engine's rounding explains it."""
        return abs(self.mean) > self.margin and abs(self.mean) >= rounding


EstimateMap = list[list[Estimate | None]]
"""A row for each layer. None is a cell that is still to be measured."""


class RunningMean:
    """A mean and a variance in constant memory, by Welford's method."""

    def __init__(self) -> None:
        self.rows, self.mean, self._squares = 0, 0.0, 0.0

    def add(self, *values: float) -> None:
        for value in values:
            self.rows += 1
            change = value - self.mean
            self.mean += change / self.rows
            self._squares += change * (value - self.mean)

    def estimate(self, family: int = 1) -> Estimate:
        """Returns Student's interval, with Bonferroni's correction for so many of them."""
        if self.rows < 2:
            return Estimate(self.mean, None, None)
        error = math.sqrt(self._squares / (self.rows - 1) / self.rows)
        margin = _critical_t(LEVEL / family, self.rows - 1) * error
        return Estimate(self.mean, self.mean - margin, self.mean + margin)

    def probability(self, family: int = 1) -> Estimate:
        """Returns `estimate` for values from 0 to 1, cut to that range."""
        found = self.estimate(family)
        if found.low is None or found.high is None:
            return found
        return Estimate(found.mean, max(found.low, 0.0), min(found.high, 1.0))

    def share(self, family: int = 1) -> Estimate:
        """Returns Wilson's interval, for values that are each 0 or 1."""
        z, p, rows = NormalDist().inv_cdf(1 - LEVEL / family / 2), self.mean, self.rows
        centre, spread = p + z * z / (2 * rows), max(p * (1 - p), 0) / rows + (z / rows) ** 2 / 4
        low, high = (
            (centre + side * z * math.sqrt(spread)) / (1 + z * z / rows) for side in (-1, 1)
        )
        return Estimate(p, max(low, 0.0), min(high, 1.0))


class RunningMap:
    """A running mean for each cell of a map. Its intervals are one family."""

    def __init__(self, widths: list[int]) -> None:
        self.cells = [[RunningMean() for _ in range(width)] for width in widths]
        self.size = sum(widths)

    def estimates(self) -> EstimateMap:
        return [
            [cell.estimate(self.size) if cell.rows else None for cell in row] for row in self.cells
        ]


@lru_cache(maxsize=256)
def _critical_t(level: float, freedom: int) -> float:
    low, high = 1.0, 1e9
    for _ in range(40):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if t_tail(middle, freedom) > level else (low, middle)
    return high
