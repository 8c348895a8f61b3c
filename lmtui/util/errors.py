"""Failures that are the user's to mend, and warnings that the user must see."""

import difflib
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_REMEDIES = {
    "torch": "PyTorch or transformers is missing or broken ({}). Run `pip install torch "
    "transformers`; until then, --backend llama works.",
    "llama": "llama-cpp-python does not load ({}). Run `lmtui install-llama --rebuild`; until "
    "then, --backend torch works.",
}


class LmtuiError(Exception):
    """A failure that the user can mend. Its message names the cause and the remedy."""


class UnsupportedModelError(LmtuiError):
    """The model is sound, but our converter cannot turn it into a GGUF file."""


class DeclinedError(UnsupportedModelError):
    """The model does not convert, for the `cause` given."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(
            f"{name} cannot be converted for llama.cpp: {cause}. Use a ready-made GGUF "
            "(-m owner/repo:Q4_K_M, or -m model.gguf), or run it with --backend torch."
        )
        self.cause = cause


class OutOfMemoryError(LmtuiError):
    """The model, or the text, does not fit on the device."""


class LmtuiWarning(UserWarning):
    """The work went on, but its result may not be the one that was meant."""


_recorders: ContextVar[tuple[list[str], ...]] = ContextVar("recorders", default=())


def warn(message: str) -> None:
    """Raises an `LmtuiWarning`, and adds it to the result that is being measured."""
    for recorded in _recorders.get():
        if message not in recorded:
            recorded.append(message)
    warnings.warn(message, LmtuiWarning, stacklevel=2)  # noqa: TID251


@contextmanager
def recording_warnings(recorded: list[str]) -> Iterator[list[str]]:
    """Adds each message that `warn` is given to the list, whatever Python's filters hide."""
    token = _recorders.set((*_recorders.get(), recorded))
    try:
        yield recorded
    finally:
        _recorders.reset(token)


def recorded_warnings() -> list[str]:
    """Returns all that has been recorded so far, as when a command read its files."""
    return list(next(iter(_recorders.get()), ()))


@contextmanager
def showing_warnings(show: Callable[[str], None]) -> Iterator[None]:
    """Gives the message of each `LmtuiWarning` to `show`, once. Other warnings go as before."""
    seen: set[str] = set()
    usual = warnings.showwarning

    def route(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if not issubclass(category, LmtuiWarning):
            usual(message, category, *place, **more)
        elif str(message) not in seen:
            seen.add(str(message))
            show(str(message))

    with warnings.catch_warnings(action="always", category=LmtuiWarning):
        warnings.showwarning = route
        yield


def shortened(text: str) -> str:
    """Cuts a user's string to a length that a message can quote."""
    return text if len(text) <= 200 else f"{text[:60]}…{text[-30:]}"


def check_utf8(text: str, subject: str) -> None:
    """Refuses an argument or a file name with stray bytes, which Python keeps as surrogates."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        near = text[max(error.start - 20, 0) : error.end + 20].encode(errors="replace").decode()
        raise LmtuiError(
            f"{subject} holds bytes that are not UTF-8, at the ? in '{near}'. Convert it first."
        ) from None


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Returns a sentence that offers the nearest known word, or else all of them."""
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
    """Turns a failure to import an engine into an error that names the remedy."""
    try:
        yield
    except (ImportError, OSError, RuntimeError, AttributeError) as error:
        raise LmtuiError(_REMEDIES[backend].format(error)) from None
