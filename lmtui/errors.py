"""Failures that are the user's to mend."""

import difflib
from collections.abc import Iterable


class LmtuiError(Exception):
    """Its message names the cause and the remedy, and is shown without a traceback."""


class UnsupportedModelError(LmtuiError):
    """The model is sound, but our converter cannot turn it into a GGUF file."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the known word nearest to a mistyped one, or else all of them."""
    choices = list(known)
    if nearest := difflib.get_close_matches(word.lower(), choices, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(choices)}."
