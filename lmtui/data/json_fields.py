"""Typed access to parsed JSON, with errors that name the place and the field."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from lmtui.util.errors import LmtuiError, shortened, warn

T = TypeVar("T")

MAX_DEPTH = 64
_KINDS: dict[type, str] = {
    str: "text",
    list: "a list",
    dict: "an object",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
}


class Place(NamedTuple):
    """Where a value stands, as in `chat.json, message 3, 'content[0].text'`."""

    source: str
    folder: Path | None = None
    """What paths are relative to. With None, no local file is read."""
    item: str = ""
    path: str = ""
    warned: set[str] | None = None
    """What a file's earlier rows were warned of, so that a data set warns once of each thing."""

    def __str__(self) -> str:
        return ", ".join(filter(None, (self.source, self.item, self.path and f"'{self.path}'")))

    def at(self, key: str | int) -> "Place":
        step = f"[{key}]" if isinstance(key, int) else f".{shortened(key)}"
        return self._replace(path=(self.path + step).removeprefix("."))

    def numbered(self, kind: str, number: int) -> "Place":
        return self._replace(item=f"{kind} {number}", path="")

    def error(self, problem: str) -> LmtuiError:
        return LmtuiError(f"{self} {problem}")

    def warn(self, problem: str) -> None:
        if self.warned is not None:
            if (kind := self.path + problem) in self.warned:
                return
            self.warned.add(kind)
        warn(f"{self} {problem}")

    def check(self, value: Any, kind: type[T]) -> T:
        """Returns the value, if it is of this kind."""
        if kind is list and isinstance(value, tuple):
            value = list(value)
        if not isinstance(value, kind):
            raise self.error(f"must be {_KINDS[kind]}, not {described(value)}.")
        if isinstance(value, str) and not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError as error:
                half = ascii(value[error.start]).strip("'")
                raise self.error(f"holds {half}, which is half a character. Remove it.") from None
        return cast("T", value)

    def required(self, fields: dict[str, Any], key: str, kind: type[T]) -> T:
        if fields.get(key) is None:
            raise self.at(key).error(f"is missing. It must be {_KINDS[kind]}.")
        return self.at(key).check(fields[key], kind)

    def optional(self, fields: dict[str, Any], key: str, kind: type[T]) -> T:
        """Returns a field, or the kind's empty value if it is absent or null."""
        return kind() if fields.get(key) is None else self.at(key).check(fields[key], kind)

    def decoded(self, value: Any) -> Any:
        """Parses a value that is JSON inside a string, as tables store a nested one."""
        try:
            return json.loads(value) if isinstance(value, str) else value
        except (ValueError, RecursionError) as error:
            raise self.error(f"is text that is not valid JSON: {error}.") from None

    def encoded(self, value: Any) -> str:
        """Returns a value as JSON text."""
        level = [value]
        for _ in range(MAX_DEPTH):
            if not (level := [inner for each in level for inner in _items(each)]):
                break
        if level:
            raise self.error(f"is nested past the limit of {MAX_DEPTH} levels.")
        try:
            return self.check(json.dumps(value, ensure_ascii=False, allow_nan=False), str)
        except (TypeError, ValueError) as error:
            raise self.error(f"is not JSON: {error}.") from None


def _items(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list | tuple) else ()


def described(value: Any) -> str:
    if value is None or isinstance(value, bool | int | float):
        return shortened(json.dumps(value))
    if isinstance(value, str):
        return f"the text {shortened(value)!r}"
    return _KINDS.get(type(value), type(value).__name__)
