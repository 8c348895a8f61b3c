"""What PyTorch predicts for a short text, in the form in which a conversion is compared with it."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from lmtui.backends.rows import Logits, Rows

LENGTH = 80
"""Tokens. It is more than the 64 that linear attention takes in one block."""
NARROW_WINDOW = 16
"""Stands in on both engines for a sliding window that the text would not leave."""
TEXT = (
    "The ferry left at 6:45, as it had for 31 years. Marta counted the passengers twice, wrote "
    '"nineteen" in the log, and asked the engineer whether the pump was still leaking.\n\n'
    '"Only when it runs," he said.\n\ndef fare(age):\n    return 0 if age < 6 else 250\n\n'
    "By noon the fog had lifted, and Marta could see the island. The ferry was early. "
)
_CANDIDATES = 64
_STRETCH = 16


class CheckReading(NamedTuple):
    """The likeliest tokens after each of `ids`."""

    ids: list[int]
    tokens: NDArray[np.intp]
    logprobs: Logits
    spread: float
    """The logits' standard deviation at a typical position. It is judged by their quartiles, since
    unused tokens can lie a thousand nats below the rest."""

    @classmethod
    def of(cls, ids: list[int], logits: Logits) -> Self:
        count = min(_CANDIDATES, logits.shape[1])
        tokens = np.argpartition(logits, -count, axis=1)[:, -count:]
        low, high = np.quantile(logits[::8], [0.25, 0.75], axis=1)
        spread = np.median(high - low) / 1.35
        logprobs = np.take_along_axis(Rows(logits).log_softmax(), tokens, axis=1)
        return cls(ids, tokens, logprobs, float(spread))

    def same_tokens(self, logits: Logits) -> Logits:
        """Returns the log-probabilities that other logits give to those tokens."""
        tokens = self.tokens[: len(logits)].clip(max=logits.shape[1] - 1)
        return np.take_along_axis(Rows(logits).log_softmax(), tokens, axis=1)


class TorchReadings(NamedTuple):
    plain: CheckReading
    window: int | None
    """The length of the model's sliding window or attention chunk."""
    narrowed: CheckReading | None
    """With `NARROW_WINDOW` in its place, if it is too long to show in the plain reading."""


def deviation(first: Logits, second: Logits) -> float:
    """Returns how many nats apart two readings are, where they are furthest.

    Rounding can tip a router to another expert at one position, while an error shows at most
    positions from some point on. So each stretch of the text counts by its median.
    """
    length = min(len(first), len(second))
    by_position = np.sqrt(np.square(first[:length] - second[:length]).mean(axis=1))
    if not np.isfinite(by_position).all():
        return float("inf")
    stretches = np.array_split(by_position, max(length // _STRETCH, 1))
    return float(max(map(np.median, stretches)))
