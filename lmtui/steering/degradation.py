"""Signs that steering has broken a text: it loops, or the model has lost its thread."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from statistics import fmean

from lmtui.backends.intervention import Intervention
from lmtui.decoding.events import Done, Token
from lmtui.errors import LmtuiWarning

WINDOW = 48
"""How many of the last tokens are judged."""
_FEWEST = 16
_LOOPING = 0.5
"""The share of distinct pairs of tokens below which a text loops."""
_LOST_BITS = 9.0
"""A mean entropy above which a model no longer knows what it is writing."""


def degradation(tokens: Sequence[Token]) -> str | None:
    """What is wrong with the end of a steered answer, as the start of a sentence."""
    recent = tokens[-WINDOW:]
    if len(recent) < _FEWEST:
        return None
    ids = [token.id for token in recent]
    if len(set(pairwise(ids))) < _LOOPING * len(ids):
        return "The text has begun to loop"
    if fmean(token.entropy_bits or 0 for token in recent) > _LOST_BITS:
        return "The text is turning into noise"
    return None


def advice(fault: str, intervention: Intervention) -> str:
    vectors = ", ".join(map(str, intervention.steering))
    return f"{fault} under {vectors}. Try a weaker strength."


def warning_of_degradation(
    events: Iterable[Token | Done], intervention: Intervention
) -> Iterator[Token | Done]:
    """The warning follows the first answer that ends badly, so as not to break into its text."""
    answers: dict[int, list[Token]] = defaultdict(list)
    has_warned = False
    for event in events:
        yield event
        if isinstance(event, Token):
            answers[event.sample] = [*answers[event.sample][1 - WINDOW :], event]
        elif (fault := degradation(answers.pop(event.sample or 0, []))) and not has_warned:
            has_warned = True
            warnings.warn(advice(fault, intervention), LmtuiWarning, stacklevel=2)
