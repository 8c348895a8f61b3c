"""How far an engine's rounding moves a figure. `benchmarks/rounding.py` measures it."""

import math

from lmtui.models.options import ModelInfo

_NATS = {"fp32": 0.001, "F32": 0.001, "fp16": 0.05, "F16": 0.05}
_EIGHT_BITS = 0.3
"""For bf16, and for quantized products, which round their inputs to 8 bits. A server's arithmetic
is unknown, and is taken to be no finer."""


def rounding(info: ModelInfo, tokens: int = 1) -> float:
    """Returns the nats by which rounding alone can move a logit difference, or a text's
    log-probability."""
    return _NATS.get(info.precision, _EIGHT_BITS) * math.sqrt(tokens)


def log_odds_apart(first: float, second: float) -> float:
    """Returns the distance of two probabilities, on the scale on which rounding moves them."""
    return abs(_log_odds(first) - _log_odds(second))


def _log_odds(p: float) -> float:
    return math.log(max(p, 1e-300)) - math.log(max(1 - p, 1e-12))
