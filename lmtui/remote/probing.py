"""What a server does not say about itself, found by a few small requests."""

import math
from contextlib import closing
from itertools import islice

from lmtui.decoding.settings import Settings
from lmtui.remote.client import BrokenStreamError, RateLimitError, RefusedError
from lmtui.remote.dialect import MOST_LOGPROBS, Dialect, Scored
from lmtui.util.errors import LmtuiError

_STEPS = "Steps:\n\n1. Mix the"
_OPEN_ENDED = "Write a strange poem, with no title, about"
FEW = 5
"""As many candidates as any server gives."""
_LEAST_MASS = 1e-6
"""The likeliest of a million tokens has at least this probability."""


def probe_server(server: Dialect) -> None:
    """Sets `most_candidates` and `is_raw`. Clears `seed_doubt` if a seed repeats its text."""
    server.most_candidates = next((n for n in (MOST_LOGPROBS, 10) if _allows(server, n)), FEW)
    if server.is_raw:
        server.is_raw = _is_raw(server)
    if server.seed_doubt and _seeded_text(server) == _seeded_text(server):
        server.seed_doubt = ""


def _first_draw(server: Dialect, temperature: float) -> Scored:
    settings = Settings(temperature=temperature, top_p=0.05, max_tokens=1, seed=0)
    for prompt in (_STEPS, _OPEN_ENDED):
        if (drawn := draw(server, server.prompt(prompt), settings)) and drawn[0].top:
            return drawn[0]
    raise LmtuiError(
        f"{server.client.host} gave no log-probabilities for a test prompt, and lmtui draws its "
        "bars from them. Check its log, or update it."
    )


def draw(server: Dialect, ids: list[int], settings: Settings, top: int = FEW) -> list[Scored]:
    retries = server.client.retries()
    while True:
        try:
            with closing(server.sample(ids, settings, top)) as stream:
                drawn = islice(stream, settings.max_tokens)
                return [each for each in drawn if isinstance(each, Scored)]
        except RateLimitError:
            if not retries.after_rate_limit():
                raise


def _allows(server: Dialect, candidates: int) -> bool:
    try:
        draw(server, server.prompt(_STEPS), Settings(max_tokens=1, seed=0), candidates)
    except (RefusedError, BrokenStreamError):
        return False
    return True


def _is_raw(server: Dialect) -> bool:
    """Returns whether the probabilities are raw: those do not move with the temperature."""
    gaps = []
    for temperature in (1.0, 0.5):
        values = [value for _, value in _first_draw(server, temperature).top]
        if max(values) > 1e-3 or not _LEAST_MASS < sum(map(math.exp, values)) < 1.05:
            raise LmtuiError(
                f"What {server.client.host} sends as log-probabilities are not. They may be "
                "logits: start vLLM without --logprobs-mode."
            )
        gaps.append(max(values) - min(values))
    return math.isclose(*gaps, rel_tol=0.25) and 0 < max(gaps) < 1000


def _seeded_text(server: Dialect) -> list[int]:
    drawn = draw(server, server.prompt(_OPEN_ENDED), Settings(max_tokens=8, seed=1))
    return [each.token for each in drawn]
