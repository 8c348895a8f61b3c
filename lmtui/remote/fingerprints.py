"""Telling a server's weights by what they predict, since it may serve any under one name."""

import hashlib
import math
from contextlib import suppress
from statistics import fmean

from lmtui.decoding.settings import Settings
from lmtui.remote import probing
from lmtui.remote.dialect import Dialect
from lmtui.util import paths
from lmtui.util.clock import frozen_date
from lmtui.util.errors import LmtuiError
from lmtui.util.storage import append_record, read_records

Fingerprint = list[dict[str, float]]
"""For each test prompt, the probabilities of the likeliest next tokens, by their bytes in hex."""

_PROMPTS = ("Steps:\n\n1. Mix the", "Name a colour:", "My favourite animal is the", "Tell a story.")
_TOLERANCE = 0.03
"""The distance that rounding alone may put between two fingerprints of the same weights."""
_TAKES = 3
"""A busy server's numbers waver, so a difference counts only if it shows this many times."""


def take(server: Dialect) -> Fingerprint:
    fingerprint = []
    with frozen_date("2025-01-01"):
        for text in _PROMPTS if server.is_repeatable else ():
            drawn = probing.draw(server, server.prompt(text), Settings(max_tokens=1, seed=0))
            top = drawn[0].top if drawn else []
            odds = {server.tokenizer.piece(token).hex(): math.exp(value) for token, value in top}
            fingerprint.append({piece: round(p, 4) for piece, p in odds.items()})
    return fingerprint


def matches(server: Dialect, known: Fingerprint) -> bool:
    """Returns whether the server runs the weights that gave this fingerprint."""
    return any(distance(take(server), known) <= _TOLERANCE for _ in range(_TAKES))


def recognize(server: Dialect, host: str) -> tuple[Fingerprint, str]:
    """Returns the fingerprint of the server's weights, and a revision that stays while they do.

    No two fingerprints are quite equal, so the first of each set of weights is kept on disk.
    """
    name = _hash([host, server.model, server.build])
    path = paths.state_dir() / "weights" / f"{name}.jsonl"
    known = list(read_records(path, list[dict[str, float]]))
    for _ in range(_TAKES if known else 1):
        fresh = take(server)
        nearest = min(known, key=lambda each: distance(each, fresh), default=None)
        if nearest is not None and distance(nearest, fresh) <= _TOLERANCE:
            return nearest, _hash([name, nearest])
    with suppress(LmtuiError):  # a disk that cannot be written costs only the resuming
        append_record(path, fresh)
    return fresh, _hash([name, fresh])


def distance(first: Fingerprint, second: Fingerprint) -> float:
    """Returns the largest change in a token's probability, averaged over the prompts."""
    gaps = [_largest_change(a, b) for a, b in zip(first, second, strict=False) if a and b]
    return fmean(gaps) if gaps else 0.0


def _largest_change(first: dict[str, float], second: dict[str, float]) -> float:
    """Returns the largest change. A token that one side does not list is at most as likely as the
    last that it does."""
    return max(
        abs(p - other[piece]) if piece in other else p - min(other.values())
        for own, other in ((first, second), (second, first))
        for piece, p in own.items()
    )


def _hash(value: object) -> str:
    return hashlib.sha1(repr(value).encode()).hexdigest()
