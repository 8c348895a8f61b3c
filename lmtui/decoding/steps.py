"""The steps of the sampler. Each returns the pool that it was given when it is off.

To add one, write it here, then give it its settings and its place in `settings.ORDERS`.
"""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lmtui.backends.rows import largest
from lmtui.decoding.pool import Ints, Pool, nucleus
from lmtui.decoding.settings import Settings
from lmtui.text.tokenizer import Tokenizer

GREEDY_BELOW = 1e-5
"""Dividing by a smaller temperature could overflow, and would leave only the top token anyway."""

_DRY_BREAKERS = frozenset(b'\n:"*')
_DRY_MAX_PENALTY = 1e30
_DRY_MAX_REPEAT = 256


class Position(NamedTuple):
    """All that a step may depend on. So a rewind needs to restore nothing else."""

    settings: Settings
    tokenizer: Tokenizer
    ids: list[int]
    mu: float | None = None

    @property
    def window(self) -> Ints:
        return np.array(self.ids[-self.settings.penalty_window :], np.intp)

    @property
    def max_surprise(self) -> float:
        return 2 * self.settings.mirostat_tau if self.mu is None else self.mu

    def random(self, purpose: str = "draw") -> float:
        """A number in [0, 1) that depends only on the seed and the position."""
        key = f"{purpose} {self.settings.seed} {len(self.ids)}".encode()
        return (int.from_bytes(hashlib.blake2b(key, digest_size=8).digest()) >> 11) / 2**53


Step = Callable[[Pool, Position], Pool]
STEPS: dict[str, Step] = {}
ADJUSTMENTS = ("bias", "penalties", "n-gram", "dry")
"""The steps that apply to beam search too, which does not sample."""


def step(name: str) -> Callable[[Step], Step]:
    return lambda function: STEPS.setdefault(name, function)


@step("bias")
def bias(pool: Pool, at: Position) -> Pool:
    amounts = at.settings.bias
    return pool.add(list(amounts), list(amounts.values())) if amounts else pool


@step("penalties")
def penalties(pool: Pool, at: Position) -> Pool:
    settings = at.settings
    scale = settings.repetition_penalty
    if scale == 1 and not settings.presence_penalty and not settings.frequency_penalty:
        return pool
    seen, counts = np.unique(at.window, return_counts=True)
    before = pool.scores[pool.find(seen)[0]]
    after = np.where(before < 0, before * scale, before / scale)
    flat = settings.presence_penalty + settings.frequency_penalty * counts
    return pool.add(seen, after - before - flat)


@step("n-gram")
def no_repeat_ngram(pool: Pool, at: Position) -> Pool:
    size = at.settings.no_repeat_ngram
    if not 0 < size <= len(at.ids):
        return pool
    ids = np.array(at.ids, np.intp)
    return pool.without(ids[_repeats(ids, size - 1) == size - 1])


@step("dry")
def dry(pool: Pool, at: Position) -> Pool:
    """Penalize the token that would extend a repeat, exponentially in the repeat's length."""
    settings = at.settings
    if not settings.dry_multiplier:
        return pool

    def breaks(token: int) -> bool:
        return not _DRY_BREAKERS.isdisjoint(at.tokenizer.piece(token))

    ids, allowed = at.window, settings.dry_allowed_length
    recent = ids[::-1][: allowed + _DRY_MAX_REPEAT].tolist()
    limit = next((back for back, token in enumerate(recent) if breaks(token)), len(recent))
    lengths = _repeats(ids, limit)
    places = np.flatnonzero(lengths >= allowed)
    places = places[np.argsort(lengths[places])]  # so that a token's longest repeat is kept
    longest = dict(zip(ids[places].tolist(), lengths[places].tolist(), strict=True))
    amounts = {
        token: -min(
            settings.dry_multiplier * settings.dry_base ** (run - allowed), _DRY_MAX_PENALTY
        )
        for token, run in longest.items()
        if not breaks(token)
    }
    return pool.add(np.array(list(amounts), np.intp), list(amounts.values()))


@step("temperature")
def temperature(pool: Pool, at: Position) -> Pool:
    value = at.settings.temperature
    if value < GREEDY_BELOW:
        return pool.keep(np.atleast_1d(pool.top))
    return pool if value == 1 else Pool(pool.ids, pool.scores / np.float32(value))


@step("top-n-sigma")
def top_n_sigma(pool: Pool, at: Position) -> Pool:
    if not (sigmas := at.settings.top_n_sigma):
        return pool
    return pool.keep(
        pool.scores >= pool.scores[pool.top] - sigmas * pool.scores.std(dtype=np.float64)
    )


@step("top-k")
def top_k(pool: Pool, at: Position) -> Pool:
    count = at.settings.top_k
    return pool.keep(np.sort(largest(pool.scores, count))) if count else pool


@step("top-p")
def top_p(pool: Pool, at: Position) -> Pool:
    return pool.keep(nucleus(pool.p, at.settings.top_p)[0]) if at.settings.top_p < 1 else pool


@step("min-p")
def min_p(pool: Pool, at: Position) -> Pool:
    return pool.keep(pool.p >= share * pool.p[pool.top]) if (share := at.settings.min_p) else pool


@step("typical")
def typical(pool: Pool, at: Position) -> Pool:
    """Keep the tokens whose surprise is nearest to the expected surprise."""
    if at.settings.typical_p == 1:
        return pool
    order = np.argsort(np.abs(np.float32(pool.log_total - pool.entropy) - pool.scores))
    count = np.searchsorted(pool.p[order].cumsum(dtype=np.float64), at.settings.typical_p) + 1
    return pool.keep(np.sort(order[:count]))


@step("xtc")
def xtc(pool: Pool, at: Position) -> Pool:
    """Exclude the top choices: of the likely tokens, keep only the least likely."""
    chance = at.settings.xtc_probability
    if not chance:
        return pool
    likely = np.flatnonzero(pool.p >= at.settings.xtc_threshold)
    if len(likely) < 2 or at.random("xtc") >= chance:
        return Pool(pool.ids, pool.scores)
    return pool.without(pool.ids[np.delete(likely, pool.p[likely].argmin())])


@step("mirostat")
def mirostat(pool: Pool, at: Position) -> Pool:
    if not at.settings.mirostat_tau:
        return pool
    floor = min(pool.log_total - at.max_surprise * np.log(2), float(pool.scores[pool.top]))
    return pool.keep(pool.scores >= np.float32(floor))


def next_mu(at: Position, p_sampled: float) -> float | None:
    """Mirostat's state after a token. One that it would have cut teaches it nothing."""
    settings = at.settings
    if not settings.mirostat_tau:
        return None
    error = -float(np.log2(p_sampled)) - settings.mirostat_tau if p_sampled else 0.0
    return at.max_surprise - settings.mirostat_eta * error


def _repeats(ids: Ints, limit: int) -> Ints:
    """For each token, how many of those before it equal the end of `ids`, up to `limit`."""
    lengths = np.zeros(len(ids), np.intp)
    places = np.arange(len(ids))
    for back in range(1, limit + 1):
        places = places[places >= back]
        places = places[ids[places - back] == ids[-back]]
        if not len(places):
            break
        lengths[places] = back
    return lengths
