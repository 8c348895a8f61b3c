"""Failures that are the user's to mend."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_REMEDIES = {
    "torch": "PyTorch or transformers is missing or broken ({}). Run `pip install torch "
    "transformers`; until then, --backend llama works.",
    "llama": "llama-cpp-python is missing or broken ({}). Run `bin/setup --rebuild`, or `pip "
    "install --force-reinstall llama-cpp-python`; until then, --backend torch works.",
}


class LmtuiError(Exception):
    """Its message names the cause and the remedy, and is shown without a traceback."""


class UnsupportedModelError(LmtuiError):
    """The model is sound, but our converter cannot turn it into a GGUF file."""


class OutOfMemoryError(LmtuiError):
    """The model, or the text, does not fit on the device."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the known word nearest to a mistyped one, or else all of them."""
    choices = {choice.lower(): choice for choice in known}
    if nearest := difflib.get_close_matches(word.lower()[:100], choices, n=1):
        return f"Did you mean '{choices[nearest[0]]}'?"
    return f"Choose from: {', '.join(choices.values())}."


def check_keys(where: object, keys: Iterable[str], known: Iterable[str], kind: str = "key") -> None:
    known = list(known)
    for key in keys:
        if key not in known:
            raise LmtuiError(f"{where} has the unknown {kind} '{key}'. {did_you_mean(key, known)}")


@contextmanager
def needing(backend: str) -> Iterator[None]:
    """Around the import of an engine. A native library that will not load raises any of these."""
    try:
        yield
    except (ImportError, OSError, RuntimeError, AttributeError) as error:
        raise LmtuiError(_REMEDIES[backend].format(error)) from None
