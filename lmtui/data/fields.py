"""The fields of a pattern, and the paths by which they reach into nested rows."""

import json
import re
import unicodedata
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import Any

from lmtui.util.files import plain_key

Row = dict[str, str]
"""One example. Its keys are field names in their plain form."""

UNANSWERABLE = "unanswerable"
"""The right answer where SQuAD 2 marks no span, as in lm-eval."""
FIELD = re.compile(r"""\{\{|\}\}|\{([^{}\n:"']*\w[^{}\n:"']*)\}""")
_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
"""From full-width letters to ASCII. NFKC would also take x² for x2."""
_STEP = re.compile(r"\.([^.\[\]]+)|\[(\d+)\]")
_PATH = re.compile(rf"([^.\[\]]+)((?:{_STEP.pattern})+)")


class Nested(str):
    """A list or an object of the data, as JSON. A text that only looks like one is a plain str."""

    __slots__ = ()


class Trimmed(str):
    """A text of JSON or Parquet that had spaces around it. An option is scored with them."""

    whole: str


class _Object(dict[str, Any]):
    @cached_property
    def by_plain_key(self) -> dict[str, Any]:
        return {plain_key(key): value for key, value in self.items()}


def plain_label(text: str) -> str:
    """Returns a label or an option, whatever its case, width, Unicode form, spaces around it or
    period.
    """
    text = unicodedata.normalize("NFC", text.strip().translate(_NARROW).casefold())
    return text[:-1] if text.endswith(".") and text[-2:-1].isalpha() else text


def as_published(value: Any) -> str:
    """Returns a value as `as_text` does, but so that `untrimmed` can bring its spaces back."""
    text = as_text(value)
    if not text or not isinstance(value, str) or len(text) == len(value):
        return text
    trimmed = Trimmed(text)
    trimmed.whole = value.replace("\r\n", "\n")
    return trimmed


def as_cell(text: str) -> str:
    """Returns a table's cell without the spaces around it.

    A line end before it was put there, and is remembered.
    """
    cell = text.strip().replace("\r\n", "\n")
    return as_published(text) if cell and text.lstrip(" \r")[0] == "\n" else cell


def untrimmed(text: str) -> str:
    return text.whole if isinstance(text, Trimmed) else str(text)


def as_row(record: Mapping[str, Any], spell: Callable[[Any], str] | None = None) -> Row:
    return {plain_key(str(key)): (spell or as_text)(value) for key, value in record.items()}


def as_text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return value.strip().replace("\r\n", "\n")
    text = json.dumps(value, ensure_ascii=False, default=str)
    return Nested(text) if isinstance(value, list | tuple | dict) else text.strip('"')


def fields_of(pattern: str) -> list[str]:
    """Returns a pattern's fields in order, each once."""
    matches = FIELD.finditer(pattern)
    return list(dict.fromkeys(plain_key(match[1]) for match in matches if match[1]))


def fill(pattern: str, row: Mapping[str, str]) -> str:
    """Fills a pattern's fields from a row, in one pass, so that braces in the data stay data."""
    return FIELD.sub(lambda match: row[plain_key(match[1])] if match[1] else match[0][0], pattern)


def split_at(pattern: str, field: str) -> tuple[str, str, str]:
    """Returns the pattern before a field, the spaces just before it, and what follows it."""
    matches = (match for match in FIELD.finditer(pattern) if match[1])
    found = next(match for match in matches if plain_key(match[1]) == field)
    before = pattern[: found.start()]
    text = before.rstrip(" ")
    return text, before[len(text) :], pattern[found.end() :]


def column_of(field: str) -> str:
    """Returns the column in which a path starts."""
    path = _PATH.fullmatch(field)
    return path[1] if path else field


def look_up(row: Mapping[str, str], field: str) -> str | None:
    """Returns a column, or a path such as question.choices[0]. A key of a list is taken from each
    item.
    """
    if field in row:
        return row[field]
    path = _PATH.fullmatch(field)
    if not path or path[1] not in row:
        return None
    try:
        value = _parsed(row[path[1]])
        for key, index in _STEP.findall(path[2]):
            value = _step(value, key or int(index))
    except (ValueError, LookupError):
        return None
    return as_published(value)


def right_answers(value: str) -> list[str]:
    """Returns the answers in a list, or in SQuAD's objects.

    Any other value is the only right answer.
    """
    if not isinstance(value, Nested):
        return [str(value)]
    found = json.loads(value)
    if isinstance(found, dict) and _is_span(found):
        if found["text"] == []:
            return [UNANSWERABLE]
        found = found["text"] if isinstance(found["text"], list) else [found]
    if not isinstance(found, list):
        return [str(value)]
    texts = [as_text(each["text"] if _is_span(each) else each) for each in found]
    if any(isinstance(text, Nested) for text in texts):
        return [str(value)]
    return list(dict.fromkeys(filter(None, texts))) or [""]


def _is_span(value: Any) -> bool:
    return isinstance(value, dict) and "text" in value and set(value) <= {"text", "answer_start"}


@lru_cache(maxsize=16)
def _parsed(text: str) -> Any:
    """Parses JSON. Cached, since a task may have a field for each key of one wide object."""
    return json.loads(text, object_hook=_Object)


def _step(value: Any, step: str | int) -> Any:
    if isinstance(value, list):
        return value[step] if isinstance(step, int) else [_step(each, step) for each in value]
    if isinstance(value, _Object):
        return value.by_plain_key[str(step)]
    raise LookupError(step)
