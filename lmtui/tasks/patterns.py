"""Checking the regular expressions of a task, which may come from a stranger."""

import math
import re

from lmtui.util.errors import LmtuiError

_MOST_COPIES = 100_000
_REPEAT = re.compile(r"(\)?)(?:\{(\d+)|\+)")
_IGNORED_IF_VERBOSE = re.compile(r"\s|(?<!\\)#.*")


def check_pattern(pattern: str, name: str) -> None:
    """Refuses a pattern that is not valid, or that would fill the memory.

    The regex library has a time limit for a search, but none for compiling, in which it copies the
    body of a repeat once for each time that it must match.
    """
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError, ValueError) as error:
        raise LmtuiError(f"{name} is not a regular expression: {error}.") from None
    for form in (pattern, _IGNORED_IF_VERBOSE.sub("", pattern)):
        repeats = [(group, int(count[:20] or 1) + 1) for group, count in _REPEAT.findall(form)]
        nested = math.prod([copies for group, copies in repeats if group][:64])
        if (
            nested * sum((copies for group, copies in repeats if not group), len(form))
            > _MOST_COPIES
        ):
            raise LmtuiError(f"{name} repeats too much. Give its repeats smaller counts.")
