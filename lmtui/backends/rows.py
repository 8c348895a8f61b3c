"""Rows of logits, reduced where the engine made them, so that little has to leave a GPU."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmtui.backends.noise_key import NoiseKey

Logits = NDArray[np.float32]


class Summary(NamedTuple):
    """For each row: a given token's log-probability and rank, and the likeliest tokens."""

    logprobs: list[float]
    ranks: list[int]
    entropies: list[float]
    """In nats."""
    top_ids: list[list[int]]
    top_logprobs: list[list[float]]


class Filters(NamedTuple):
    """The common samplers, in the order that they apply, and the key of the draw's noise."""

    temperature: float
    top_k: int
    """At least 1."""
    top_p: float
    min_p: float
    key: NoiseKey


class Sampled(NamedTuple):
    """One row after its filters. Each list has the likeliest tokens, and then the one drawn."""

    ids: list[int]
    logprobs: list[float]
    p_sampled: list[float]
    """It holds only for a token that no filter cut."""
    entropy: float
    """In nats."""
    place: int
    """The drawn token's rank, from 0."""
    cuts: list[int]
    """The first rank, from 0, that is gone after top-k, top-p and min-p."""
    kept: int


class Rows:
    """Logits of shape (positions, vocabulary), in NumPy. PyTorch has a subclass."""

    def __init__(self, logits: Logits) -> None:
        self._logits = logits
        self._logprobs: Logits | None = None

    def __len__(self) -> int:
        return len(self._logits)

    def numpy(self) -> Logits:
        return self._logits

    @property
    def width(self) -> int:
        return int(self._logits.shape[1])

    def row(self, place: int) -> "Rows":
        return Rows(self._logits[place : place + 1])

    def last(self) -> "Rows":
        """Returns the last row alone. It is a copy, since a view would keep the whole block
        alive."""
        return Rows(self._logits if len(self) == 1 else self._logits[-1:].copy())

    def sample(self, filters: Sequence[Filters], top: int, usable: int) -> list[Sampled] | None:
        """Draws from each row on its device. Returns None where the CPU's own sampler is the
        faster."""
        return None

    def log_softmax(self) -> Logits:
        if self._logprobs is None:
            self._logprobs = self._logits - self._logits.max(axis=1, keepdims=True)
            for row in self._logprobs:  # one at a time, which stays in the CPU's cache
                row -= np.log(np.exp(row).sum())
        return self._logprobs

    def logprobs(self, places: Sequence[int], tokens: Sequence[int]) -> list[float]:
        """Returns the log-probability of each token in the row that is given with it."""
        return list(self.log_softmax()[list(places), list(tokens)].tolist())

    def argmax(self) -> list[int]:
        """Returns each row's likeliest token."""
        return list(self._logits.argmax(axis=1).tolist())

    def summary(self, places: Sequence[int], tokens: Sequence[int], top: int) -> Summary:
        result = Summary([], [], [], [], [])
        for place, token in zip(places, tokens, strict=True):
            row = self.log_softmax()[place]
            best = largest(row, top)
            result.logprobs.append(float(row[token]))
            result.ranks.append(int(np.count_nonzero(row > row[token])) + 1)
            result.entropies.append(-float((np.exp(row) * row).sum()))
            result.top_ids.append(best.tolist())
            result.top_logprobs.append(row[best].tolist())
        return result

    def divergence_from(self, first: Logits) -> list[float]:
        """Returns KL(first ‖ these) for each row, in nats. `first` holds log-probabilities."""
        width = min(first.shape[1], self._logits.shape[1])  # the rest is padding
        pairs = zip(first[:, :width], self.log_softmax()[:, :width], strict=True)
        return [max(0.0, float((np.exp(p) * (p - q)).sum(dtype=np.float64))) for p, q in pairs]


def largest(values: NDArray[np.floating], count: int) -> NDArray[np.intp]:
    """Returns the places of the largest values, largest first. Of equals, the earlier comes
    first."""
    if len(values) < 256 * count:
        places = np.arange(len(values))
    else:
        # Laid out in 64 rows, they are in the columns with the largest maxima, or left over.
        width = len(values) // 64
        maxima = values[: 64 * width].reshape(64, width).max(axis=0)
        floor = np.partition(maxima, -count)[-count]
        columns = np.flatnonzero(maxima >= floor) + width * np.arange(64)[:, None]
        places = np.append(columns, np.arange(64 * width, len(values)))
        places = places[values[places] >= floor]
    return places[np.argsort(-values[places], kind="stable")[:count]]
