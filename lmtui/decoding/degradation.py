"""Signs that steering has broken a text: it loops, or the model has lost its thread."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from statistics import fmean

from msgspec import structs

from lmtui.backends.intervention import Intervention
from lmtui.decoding.events import Done, Token
from lmtui.util.errors import warn

_WINDOW = 48
"""How many of the last tokens are judged."""
_FEWEST = 16
_LOOPING = 0.5
"""The share of distinct pairs of tokens below which a text loops."""
_LOST_BITS = 8.0
"""A mean entropy above which a model no longer knows what it is writing."""
_STRAYED_NATS = 2.5
"""How much less likely a token may be without the vectors than with them, on average."""


class DegradationWatch:
    """Follows one answer."""

    def __init__(self, intervention: Intervention) -> None:
        self._vectors = ", ".join(map(str, intervention.steering))
        self._recent: deque[Token] = deque(maxlen=_WINDOW)
        self._is_watching = bool(self._vectors)

    def add(self, token: Token) -> str | None:
        """Follows a token. Returns a warning, the first time that there is cause for one."""
        if not self._is_watching:
            return None
        self._recent.append(token)
        if len(self._recent) < _FEWEST or not (fault := _fault(self._recent)):
            return None
        self._is_watching = False
        return f"The text {fault} under {self._vectors}. Try a weaker strength."


def _fault(tokens: Sequence[Token]) -> str | None:
    if len(set(pairwise(token.id for token in tokens))) < _LOOPING * len(tokens):
        return "has begun to loop"
    if fmean(token.entropy_bits or 0 for token in tokens) > _LOST_BITS:
        return "is turning into noise"
    if fmean(map(_strayed, tokens)) > _STRAYED_NATS:
        return "has strayed far from what the model would write"
    return None


def _strayed(token: Token) -> float:
    plain = token.candidate.p_unsteered
    if plain is None or token.logprob is None:
        return 0.0
    return token.logprob - math.log(max(plain, 1e-12))


def warning_of_degradation(
    events: Iterable[Token | Done], intervention: Intervention
) -> Iterator[Token | Done]:
    """Adds a warning to the `Done` of each answer that degraded.

    It is raised at the end of the answer, so as not to break into its text.
    """
    watches: dict[int, DegradationWatch] = defaultdict(lambda: DegradationWatch(intervention))
    found: dict[int | None, str] = {}
    for event in events:
        if isinstance(event, Token):
            if warning := watches[event.sample].add(event):
                found[event.sample] = warning
            yield event
        elif warning := found.get(event.sample):
            yield structs.replace(event, warnings=[*event.warnings, warning])
            warn(warning)
        else:
            yield event
