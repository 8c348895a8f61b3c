"""The Gumbel noise that draws tokens: of those left, the highest logit plus noise wins.

That draws from the softmax exactly. Each token has noise of its own, so a small change in the
logits changes the winner only in a close race. The noise is a hash of its key and the token's id,
so it needs no state, and any tokens' noise can be computed alone, in NumPy or in PyTorch.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lmtui.backends.noise_key import SPAN, NoiseKey


def gumbel(key: NoiseKey, ids: ArrayLike) -> NDArray[np.float64]:
    """Returns the standard Gumbel noise of each of these tokens."""
    bits = random_bits(np.asarray(ids, np.uint32), *key.stream)
    noise: NDArray[np.float64] = -np.log(-np.log1p((bits + 0.5) / -SPAN))
    return noise


def winner(key: NoiseKey, ids: NDArray[np.intp], p: NDArray[np.float32], likeliest: int) -> int:
    """Returns the place of the highest `log(p) + gumbel(key, ids)`, without most of those
    logarithms.

    That is the lowest `-log(1 - u) / p`, where u is a token's bits as a fraction. It is at least
    `u / p`, which rules out all but a few tokens once the likeliest one's is known.
    """
    if len(ids) == 1:
        return 0
    bits = random_bits(ids.astype(np.uint32), *key.stream)
    to_beat = -math.log1p((int(bits[likeliest]) + 0.5) / -SPAN) / float(p[likeliest])
    limit = np.float32(1.001 * SPAN * to_beat)  # with room for rounding
    places = np.flatnonzero(bits.astype(np.float32) < p * limit)
    return int(places[(-np.log1p((bits[places] + 0.5) / -SPAN) / p[places]).argmin()])


def random_bits(ids: Any, step: Any, start: Any) -> Any:
    """Returns 32 bits for each id. The ids are NumPy's uint32, or PyTorch's int64.

    The mixer's constants are from Wellons's hash prospector. They are under 2**31, so that no
    product overflows an int64.
    """
    bits = ids * step
    bits += start
    for shift, factor in (16, 0x21F0AAAD), (15, 0x735A2D97):
        bits &= SPAN - 1
        bits ^= bits >> shift
        bits *= factor
    bits &= SPAN - 1
    return bits
