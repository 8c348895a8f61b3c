"""How doubtful a token is, on a scale that the screen, the commands and the export share."""

import math
from bisect import bisect_right

SURPRISE_STEPS = (2.0, 4.0, 6.5, 10.0)
"""In bits. Below the first, which is a probability of 25%, a token reads as plain prose."""


def bits(logprob: float) -> float:
    return -logprob / math.log(2) + 0.0  # the sum turns -0.0 into 0.0


def doubt(logprob: float | None) -> int:
    """Returns a level from 0, for a confident or unscored token, to 4."""
    return 0 if logprob is None else bisect_right(SURPRISE_STEPS, bits(logprob))
