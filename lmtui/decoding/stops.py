"""Stop strings, matched on text, wherever the tokens happen to split it."""

from collections.abc import Sequence


def scan(text: str, stops: Sequence[str]) -> tuple[int, bool]:
    """How much of `text` is certainly before any stop string, and whether one was found."""
    if found := [at for stop in stops if (at := text.find(stop)) >= 0]:
        return min(found), True
    return len(text) - len(possible_start(text, stops)), False


def possible_start(text: str, stops: Sequence[str]) -> str:
    """The longest end of `text` that more text could turn into a stop string."""
    longest = min(len(text), max(map(len, stops), default=1) - 1)
    ends = (text[-length:] for length in range(longest, 0, -1))
    return next((end for end in ends if any(s.startswith(end) and s != end for s in stops)), "")
