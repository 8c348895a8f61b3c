"""The candidates that the samplers have left, and exact selection that never sorts them all."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float32]
Ints = NDArray[np.intp]
Mask = NDArray[np.bool_]

_SAMPLE = 48
"""One value in this many is read to guess where the nucleus ends."""


class Candidates:
    """The tokens that are still in the draw. It never changes. `ids` ascend, and `scores` are their
    logits."""

    def __init__(self, ids: Ints, scores: Floats) -> None:
        self.ids = ids
        self.scores = scores

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def top(self) -> int:
        """The place of the best score, or of a NaN."""
        return int(self.scores.argmax())

    @cached_property
    def _shifted(self) -> Floats:
        shifted: Floats = self.scores - self.scores[self.top]
        return shifted

    @cached_property
    def p(self) -> Floats:
        weights: Floats = np.exp(self._shifted)
        weights *= 1 / weights.sum()
        return weights

    @property
    def log_total(self) -> float:
        """What turns a score into a log-probability when subtracted."""
        return float(self.scores[self.top]) - math.log(self.p[self.top])

    @property
    def entropy(self) -> float:
        """The entropy, in nats."""
        mean = float((self.p * self._shifted).sum())  # pairwise: BLAS's running sum drifts
        return max(0.0, -mean - math.log(self.p[self.top]))

    def keep(self, which: Mask | Ints) -> "Candidates":
        """Returns some of them. `which` is a mask, or places that ascend."""
        places: Any = np.flatnonzero(which) if which.dtype == bool else which
        is_whole = self.ids[-1] == len(self) - 1  # so each id is its own place
        return Candidates(places if is_whole else self.ids.take(places), self.scores.take(places))

    def without(self, tokens: ArrayLike) -> "Candidates":
        places, there = self.find(tokens)
        return Candidates(np.delete(self.ids, places[there]), np.delete(self.scores, places[there]))

    def find(self, tokens: ArrayLike) -> tuple[Ints, Mask]:
        """Returns where each token would be, and whether it is there."""
        places = np.minimum(np.searchsorted(self.ids, tokens), len(self) - 1)
        return places, self.ids[places] == tokens

    def add(self, tokens: ArrayLike, amounts: ArrayLike) -> "Candidates":
        places, there = self.find(tokens)
        scores = self.scores.copy()
        scores[places[there]] += np.asarray(amounts, np.float32)[there]
        return Candidates(self.ids, scores)


def nucleus(p: Floats, mass: float) -> Ints:
    """Returns the places of the fewest largest values that reach `mass`."""
    for floor in _floors(p, 1 - mass):
        values = p.take(places := np.flatnonzero(p >= floor))
        descending = np.sort(values)[::-1]
        count = int(np.searchsorted(descending.astype(np.float64).cumsum(), mass)) + 1
        if count <= len(values):
            break
    count = min(count, len(values))
    kept = values > descending[count - 1]
    ties = np.flatnonzero(values == descending[count - 1])[: count - np.count_nonzero(kept)]
    kept[ties] = True
    return places.compress(kept)


def _floors(p: Floats, spare: float) -> Iterator[float]:
    """Values that may have less than `spare` below them: a guess, and then one that is sure to."""
    if len(p) > _SAMPLE**2:
        sample = np.sort(p[::_SAMPLE])
        yield sample[np.searchsorted(sample[:-1].cumsum(), 0.9 * spare / _SAMPLE)]
    yield min(spare / len(p), p.max())
