"""Settings as people type and read them, on the command line and in the panel."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lmtui.decoding.settings import PARAMETERS, TYPES, Settings, is_list, label
from lmtui.util.errors import LmtuiError
from lmtui.util.files import read_text

_ESCAPES = {"\\n": "\n", "\\t": "\t", "\\\\": "\\"}


def parse(name: str, text: str) -> Any:
    """Parses a setting's value from one line. Spaces separate a list's items, and quotes join
    them."""
    try:
        if is_list(name):
            words = shlex.shlex(text, posix=True)
            words.whitespace_split, words.escape, words.commenters = True, "", ""
            return parse_items(name, list(words))
        if text.strip().lower() in ("", "off"):
            return getattr(Settings(), name)
        if PARAMETERS[name].step:
            return float(text.replace(",", ".")) if TYPES[name] is float else int(text)
    except ValueError:
        kind = "a number" if TYPES[name] is float else "a whole number"
        problem = "has an unclosed quote" if is_list(name) else f"must be {kind}, not '{text}'"
        raise LmtuiError(f"{label(name)} {problem}.") from None
    return _schema(text) if name == "json_schema" else text


def parse_items(name: str, items: Sequence[str]) -> Any:
    try:
        if name == "ban":
            return tuple(map(int, items))
        if name == "bias":
            pairs = (item.split("=") for item in items)
            return {int(token): float(amount) for token, amount in pairs}
    except ValueError:
        form = "token ids" if name == "ban" else "ID=AMOUNT, such as 262=-2.5"
        raise LmtuiError(f"{name} takes {form}, not '{' '.join(items)}'.") from None
    return tuple(unescape(item) for item in items)


def unescape(text: str) -> str:
    return re.sub(r"\\[nt\\]", lambda match: _ESCAPES[match[0]], text)


def spell(name: str, value: Any) -> str:
    """Returns the line that `parse` turns back into `value`."""
    if name == "bias":
        return " ".join(f"{token}={amount:g}" for token, amount in value.items())
    if is_list(name):
        escapes = str.maketrans({char: escape for escape, char in _ESCAPES.items()})
        return shlex.join(str(item).translate(escapes) for item in value)
    return f"{value:g}" if isinstance(value, float) else str("" if value is None else value)


def show(name: str, value: Any) -> str:
    word = PARAMETERS[name].at_default
    if word and value == getattr(Settings(), name):
        return word
    return spell(name, value)


def nudge(settings: Settings, name: str, steps: int) -> Settings:
    """Moves a number by some steps of the arrow keys, within its range."""
    spec, value = PARAMETERS[name], getattr(settings, name) or 0
    moved = min(max(round(value + steps * spec.step, 6), spec.low), spec.high)
    return settings.replace(**{name: float(moved) if TYPES[name] is float else int(moved)})


def _schema(text: str) -> str:
    """Reads a schema, which is given as JSON or as the path of a file."""
    return text if text.lstrip().startswith("{") else read_text(Path(text), megabytes=1)
