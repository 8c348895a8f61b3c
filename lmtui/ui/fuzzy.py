"""Finding things by what is typed, with letters left out or mistyped."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import lru_cache

_ALIKE = 0.75
"""The least similarity at which one word passes for another."""


def score(typed: str, text: str, names: Sequence[str] = ()) -> float:
    """Scores a match, 0 for none. `names` count for more than `text`, the first most."""
    typed, text = " ".join(typed.casefold().split()), text.casefold()
    if typed in names:
        return 7 if typed == names[0] else 6
    if any(name.startswith(typed) for name in names):
        return 5 if names[0].startswith(typed) else 4
    if text.startswith(typed):
        return 3
    everything = " ".join([text, *names])
    if all(word in everything for word in typed.split()):
        return 2
    if not names:
        return 0
    words = re.findall(r"\w+", everything)
    likeness = min(max(_likeness(each, word) for word in words) for each in typed.split())
    if likeness and any(_likeness(typed, name) for name in names):
        return 1 + likeness / 2
    return likeness


@lru_cache(maxsize=4096)
def _likeness(typed: str, word: str) -> float:
    if word.startswith(typed):
        return 1.0
    if abs(len(typed) - len(word)) > 8:
        return 0.0
    matcher = SequenceMatcher(None, typed, word)
    if matcher.quick_ratio() >= _ALIKE and (ratio := matcher.ratio()) >= _ALIKE:
        return ratio
    letters = iter(word)
    is_abbreviation = typed[0] == word[0] and all(letter in letters for letter in typed)
    return 0.5 if is_abbreviation else 0.0
