"""Logits processors, the steps of the sampler. One that is off returns what it was given.

To add one, write it here, then give it its settings and its place in `settings.ORDERS`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lmtui.backends.noise_key import NoiseKey
from lmtui.backends.rows import largest
from lmtui.decoding.candidates import Candidates, Ints, nucleus
from lmtui.decoding.settings import Settings
from lmtui.text.tokenizer import Tokenizer

GREEDY_BELOW = 1e-5
"""Dividing by a smaller temperature could overflow, and would leave only the top token anyway."""

_DRY_BREAKERS = frozenset(b'\n:"*')
_DRY_MAX_PENALTY = 1e30
_DRY_MAX_REPEAT = 256


class StepContext(NamedTuple):
    """All that a step may depend on. So a rewind needs to restore nothing else."""

    settings: Settings
    tokenizer: Tokenizer
    ids: list[int]
    mu: float | None = None
    turn: int = 0
    answer_start: int = 0

    @property
    def window(self) -> Ints:
        return np.array(self.ids[-self.settings.penalty_window :], np.intp)

    @property
    def max_surprise(self) -> float:
        return 2 * self.settings.mirostat_tau if self.mu is None else self.mu

    @property
    def key(self) -> NoiseKey:
        return NoiseKey(self.settings.seed, self.turn, len(self.ids) - self.answer_start)

    def random(self, purpose: str) -> float:
        """Returns a number in [0, 1) that depends only on the key and the purpose."""
        return self.key.uniform(purpose)


Processor = Callable[[Candidates, StepContext], Candidates]
PROCESSORS: dict[str, Processor] = {}
ADJUSTMENTS = ("bias", "penalties", "n-gram", "dry")
"""The steps that apply to beam search too, which does not sample."""


def processor(name: str) -> Callable[[Processor], Processor]:
    return lambda function: PROCESSORS.setdefault(name, function)


@processor("bias")
def bias(candidates: Candidates, at: StepContext) -> Candidates:
    amounts = at.settings.bias
    return candidates.add(list(amounts), list(amounts.values())) if amounts else candidates


@processor("penalties")
def penalties(candidates: Candidates, at: StepContext) -> Candidates:
    settings = at.settings
    scale = settings.repetition_penalty
    if scale == 1 and not settings.presence_penalty and not settings.frequency_penalty:
        return candidates
    seen, counts = np.unique(at.window, return_counts=True)
    before = candidates.scores[candidates.find(seen)[0]]
    after = np.where(before < 0, before * scale, before / scale)
    flat = settings.presence_penalty + settings.frequency_penalty * counts
    return candidates.add(seen, after - before - flat)


@processor("n-gram")
def no_repeat_ngram(candidates: Candidates, at: StepContext) -> Candidates:
    size = at.settings.no_repeat_ngram
    if not 0 < size <= len(at.ids):
        return candidates
    ids = np.array(at.ids, np.intp)
    return candidates.without(ids[_repeats(ids, size - 1) == size - 1])


@processor("dry")
def dry(candidates: Candidates, at: StepContext) -> Candidates:
    """Penalizes the token that would extend a repeat, exponentially in the repeat's length."""
    settings = at.settings
    if not settings.dry_multiplier:
        return candidates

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
    return candidates.add(np.array(list(amounts), np.intp), list(amounts.values()))


@processor("temperature")
def temperature(candidates: Candidates, at: StepContext) -> Candidates:
    value = at.settings.temperature
    if value < GREEDY_BELOW:
        return candidates.keep(np.atleast_1d(candidates.top))
    return (
        candidates
        if value == 1
        else Candidates(candidates.ids, candidates.scores / np.float32(value))
    )


@processor("top-n-sigma")
def top_n_sigma(candidates: Candidates, at: StepContext) -> Candidates:
    if not (sigmas := at.settings.top_n_sigma):
        return candidates
    return candidates.keep(
        candidates.scores
        >= candidates.scores[candidates.top] - sigmas * candidates.scores.std(dtype=np.float64)
    )


@processor("top-k")
def top_k(candidates: Candidates, at: StepContext) -> Candidates:
    count = at.settings.top_k
    return candidates.keep(np.sort(largest(candidates.scores, count))) if count else candidates


@processor("top-p")
def top_p(candidates: Candidates, at: StepContext) -> Candidates:
    return (
        candidates.keep(nucleus(candidates.p, at.settings.top_p))
        if at.settings.top_p < 1
        else candidates
    )


@processor("min-p")
def min_p(candidates: Candidates, at: StepContext) -> Candidates:
    return (
        candidates.keep(candidates.p >= share * candidates.p[candidates.top])
        if (share := at.settings.min_p)
        else candidates
    )


@processor("typical")
def typical(candidates: Candidates, at: StepContext) -> Candidates:
    """Keeps the tokens whose surprise is nearest to the expected surprise."""
    if at.settings.typical_p == 1:
        return candidates
    order = np.argsort(
        np.abs(np.float32(candidates.log_total - candidates.entropy) - candidates.scores)
    )
    count = np.searchsorted(candidates.p[order].cumsum(dtype=np.float64), at.settings.typical_p) + 1
    return candidates.keep(np.sort(order[:count]))


@processor("xtc")
def xtc(candidates: Candidates, at: StepContext) -> Candidates:
    """Excludes the top choices: of the likely tokens, it keeps only the least likely."""
    chance = at.settings.xtc_probability
    if not chance:
        return candidates
    likely = np.flatnonzero(candidates.p >= at.settings.xtc_threshold)
    if len(likely) < 2 or at.random("xtc") >= chance:
        return Candidates(candidates.ids, candidates.scores)
    return candidates.without(candidates.ids[np.delete(likely, candidates.p[likely].argmin())])


@processor("mirostat")
def mirostat(candidates: Candidates, at: StepContext) -> Candidates:
    if not at.settings.mirostat_tau:
        return candidates
    floor = min(
        candidates.log_total - at.max_surprise * np.log(2), float(candidates.scores[candidates.top])
    )
    return candidates.keep(candidates.scores >= np.float32(floor))


def next_mu(at: StepContext, p_sampled: float) -> float | None:
    """Mirostat's state after a token. One that it would have cut teaches it nothing."""
    settings = at.settings
    if not settings.mirostat_tau:
        return None
    error = -float(np.log2(p_sampled)) - settings.mirostat_tau if p_sampled else 0.0
    return at.max_surprise - settings.mirostat_eta * error


def _repeats(ids: Ints, limit: int) -> Ints:
    """Counts for each token how many of those before it equal the end of `ids`, up to `limit`."""
    lengths = np.zeros(len(ids), np.intp)
    places = np.arange(len(ids))
    for back in range(1, limit + 1):
        places = places[places >= back]
        places = places[ids[places - back] == ids[-back]]
        if not len(places):
            break
        lengths[places] = back
    return lengths
