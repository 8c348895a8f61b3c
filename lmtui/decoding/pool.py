"""The tokens that are still in the running, and exact selection that never sorts them all."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float32]
Ints = NDArray[np.intp]
Mask = NDArray[np.bool_]


class Pool:
    """Never changed once made. `ids` ascend, and `scores` are their logits."""

    def __init__(self, ids: Ints, scores: Floats) -> None:
        self.ids = ids
        self.scores = scores

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def p(self) -> Floats:
        weights: Floats = self.scores - self.scores.max()
        np.exp(weights, out=weights)
        weights *= 1 / weights.sum()
        return weights

    @cached_property
    def log_total(self) -> float:
        """What turns a score into a log-probability when subtracted."""
        top = self.scores.argmax()
        return float(self.scores[top]) - float(np.log(self.p[top]))

    @property
    def entropy(self) -> float:
        """In nats."""
        return max(0.0, -float((self.p * (self.scores - np.float32(self.log_total))).sum()))

    def keep(self, which: Mask | Ints) -> "Pool":
        places: Any = np.flatnonzero(which) if which.dtype == bool else np.sort(which)
        return Pool(self.ids[places], self.scores[places])

    def without(self, tokens: ArrayLike) -> "Pool":
        places, there = self.find(tokens)
        return Pool(np.delete(self.ids, places[there]), np.delete(self.scores, places[there]))

    def find(self, tokens: ArrayLike) -> tuple[Ints, Mask]:
        """Where each token would be, and whether it is there."""
        places = np.minimum(np.searchsorted(self.ids, tokens), len(self) - 1)
        return places, self.ids[places] == tokens

    def add(self, tokens: ArrayLike, amounts: ArrayLike) -> "Pool":
        places, there = self.find(tokens)
        scores = self.scores.copy()
        scores[places[there]] += np.asarray(amounts, np.float32)[there]
        return Pool(self.ids, scores)


def nucleus(p: Floats, mass: float) -> tuple[Ints, int]:
    """The places of the fewest largest values that reach `mass`, and of the one that crosses it."""
    # The values under this floor hold less than 1 - mass between them, so none is needed.
    places = np.flatnonzero(p >= min((1 - mass) / len(p), p.max()))
    values = p[places]
    descending = np.sort(values)[::-1]
    count = min(int(np.searchsorted(descending.cumsum(dtype=np.float64), mass)) + 1, len(values))
    kept = values > descending[count - 1]
    ties = np.flatnonzero(values == descending[count - 1])[: count - np.count_nonzero(kept)]
    kept[ties] = True
    return places[kept], int(places[ties[-1]])
