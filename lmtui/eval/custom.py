"""A script's own functions, as an experiment's metric or as its choice of shots.

A file cannot hold a function, so results hold its name, with a token that no other function gets.
"""

import inspect
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from lmtui.util.errors import LmtuiError

Function = Callable[..., Any]
_PREFIX = "python:"
_ARGUMENTS = {"metric": ("answer", "gold"), "retrieve": ("row", "examples")}
_TOKENS: WeakKeyDictionary[Function, str] = WeakKeyDictionary()


def is_custom(name: str | None) -> bool:
    """Whether a design's `metric` or `retrieve` names a Python function."""
    return name is not None and name.startswith(_PREFIX)


def name_of(function: Function) -> str:
    """Returns a name such as `python:overlap#3fa2c1`. Only this very object gets it again."""
    token = secrets.token_hex(3)
    with suppress(TypeError):  # it cannot be hashed, or weakly referred to
        token = _TOKENS.setdefault(function, token)
    return f"{_PREFIX}{getattr(function, '__name__', type(function).__name__)}#{token}"


def takes_row(function: Function) -> bool:
    """Whether a metric asks for the row, beside the answer and the gold one."""
    with suppress(ValueError):  # a built-in function may have no signature
        return "row" in list(inspect.signature(function).parameters)[2:]
    return False


def check_signature(role: str, function: Function) -> None:
    """Refuses a function that cannot be called as its role needs, before any work is done."""
    extra = {"row": None} if role == "metric" and takes_row(function) else {}
    try:
        with suppress(ValueError):
            inspect.signature(function).bind(*_ARGUMENTS[role], **extra)
    except TypeError as error:
        raise LmtuiError(
            f"A function for {role}= must take ({', '.join(_ARGUMENTS[role])}): {error}."
        ) from None
