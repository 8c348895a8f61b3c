"""What a server does not say about itself, found by a few small requests."""

import math
from contextlib import closing
from itertools import islice

from lmtui.decoding.settings import Settings
from lmtui.errors import LmtuiError
from lmtui.remote.dialect import Dialect, Scored

_STEPS = "Steps:\n\n1. Mix the"
_OPEN_ENDED = "Write a strange poem, with no title, about"
_LEAST_MASS = 1e-6
"""The likeliest of a million tokens has at least this probability."""


def examine(server: Dialect) -> None:
    """Sets `is_raw`, and clears `seed_doubt` if a seed gives the same text twice."""
    if server.is_raw:
        server.is_raw = _is_raw(server)
    if server.seed_doubt and _seeded_text(server) == _seeded_text(server):
        server.seed_doubt = ""


def first_draw(server: Dialect, temperature: float) -> Scored:
    settings = Settings(temperature=temperature, top_p=0.05, max_tokens=1, seed=0)
    for prompt in (_STEPS, _OPEN_ENDED):
        if drawn := draw(server, server.prompt(prompt), settings):
            return drawn[0]
    raise LmtuiError(f"{server.client.host} wrote nothing for a test prompt. Check its log.")


def draw(server: Dialect, ids: list[int], settings: Settings, top: int = 5) -> list[Scored]:
    with closing(server.sample(ids, settings, top)) as stream:
        return [each for each in islice(stream, settings.max_tokens) if isinstance(each, Scored)]


def _is_raw(server: Dialect) -> bool:
    """Raw probabilities do not move with the temperature."""
    gaps = []
    for temperature in (1.0, 0.5):
        values = [value for _, value in first_draw(server, temperature).top]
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
