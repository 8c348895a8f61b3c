"""Checks that turn a wrong kind of argument to the API into an error that names it.

They look only at the outside of a value: a list fits `list[int]` whatever it holds.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin

from lmtui.util.errors import LmtuiError

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

_KINDS: dict[type, tuple[type | tuple[type, ...], str]] = {
    NoneType: (NoneType, "None"),
    bool: (Integral, "True or False"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    str: ((str, PurePath), "a string"),
    bytes: (bytes, "bytes"),
    PurePath: ((str, PurePath), "a path"),
    Mapping: (Mapping, "a dictionary"),
    Callable: (Callable, "a function"),  # type: ignore[dict-item]
    Iterable: (Iterable, "a list"),
}
"""For each annotated class, what may stand for it and its name. The first that matches counts."""


def check_type(name: str, value: object, hint: Any) -> None:
    """Raises an `LmtuiError` unless the value is of a kind that the annotation allows."""
    kinds = _kinds(hint)
    if is_torch_module(value) and any(title == "a Model" for _, title in kinds):
        raise LmtuiError(
            f"{name} cannot be {_title(type(value))} itself. "
            "Pass what lmtui.load(model, tokenizer=tokenizer) makes of it."
        )
    if not any(isinstance(value, classes) for classes, _ in kinds):
        wanted = dict.fromkeys(title for _, title in kinds if title != "None")
        raise LmtuiError(f"{name} must be {' or '.join(wanted)}, not {_title(type(value))}.")


def is_torch_module(value: object) -> bool:
    """Returns whether a value is a PyTorch model, without importing PyTorch."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def checks_arguments(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Has a function check the type of each argument that it is given."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise LmtuiError(f"{function.__name__}(): {error}.") from None
        for name, value in given.items():
            parameter = signature.parameters[name]
            is_gathered = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if parameter.annotation is not parameter.empty and not is_gathered:
                check_type(name, value, parameter.annotation)
        return function(*args, **kwargs)

    return checked


def check_fields(struct: object, *names: str) -> None:
    """Checks the types of these fields of a struct, or of all that its class declares."""
    hints = type(struct).__annotations__
    for name in names or hints:
        check_type(name, getattr(struct, name), hints[name])


def _kinds(hint: Any) -> list[tuple[Any, str]]:
    origin, inner = get_origin(hint) or hint, get_args(hint)
    if origin in (Union, UnionType):
        return [kind for each in inner for kind in _kinds(each)]
    if origin is Annotated:
        return _kinds(inner[0])
    if origin is Literal:
        return _kinds(type(inner[0]))
    if origin is Any or not isinstance(origin, type):  # such as a name in quotes
        return [(object, "anything")]
    if origin.__module__.partition(".")[0] in ("builtins", "collections", "pathlib"):
        return [kind for base, kind in _KINDS.items() if issubclass(origin, base)][:1] or [
            (origin, _title(origin))
        ]
    return [(origin, _title(origin))]


def _title(kind: type) -> str:
    if kind is NoneType:
        return "None"
    name = "string" if kind is str else kind.__name__
    return f"{'an' if name[0].lower() in 'aeiou' else 'a'} {name}"
