"""Multiple choice: each row's own options, and which of them its answer names."""

import ast
import json
import re
import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lmtui.data.fields import (
    Row,
    as_published,
    as_text,
    column_of,
    fields_of,
    fill,
    plain_label,
    untrimmed,
)
from lmtui.util.errors import LmtuiError, shortened, warn
from lmtui.util.files import plain_key

Choices = str | tuple[str, ...] | dict[str, str]
"""A field that holds a list; or a pattern for each option, in order or by its stored value."""

LISTING = "choices"
"""The field of a pattern that stands for all the options, lettered, one on each line."""


def choice_fields(choices: Choices) -> list[str]:
    if isinstance(choices, str):
        return [plain_key(choices)]
    return fields_of("\n".join(_patterns(choices)))


def option_texts(choices: Choices, row: Mapping[str, str]) -> list[str]:
    if isinstance(choices, str):
        return _listed(row[plain_key(choices)])[0]
    texts = [fill(pattern.strip(), row) for pattern in _patterns(choices)]
    while texts and not texts[-1].strip():  # a table has empty cells where a row has fewer options
        texts.pop()
    return texts


def stored_values(choices: Choices, row: Mapping[str, str]) -> list[str]:
    """Returns, for each option, the answer of a checked row that names it."""
    count = len(option_texts(choices, row))
    return list(choices)[:count] if isinstance(choices, dict) else list(map(str, range(count)))


def letter(place: int) -> str:
    """Returns an option's letter: A to Z, and then AA."""
    before, last = divmod(place, 26)
    return (letter(before - 1) if before else "") + string.ascii_uppercase[last]


def listing(texts: Sequence[str]) -> str:
    return "\n".join(f"{letter(place)}. {text}" for place, text in enumerate(texts))


def with_answers(choices: Choices, answer: str, rows: Sequence[tuple[str, Row]]) -> list[Row]:
    """Returns the rows, each given with its place, with their answers in the stored form.

    One reading must fit them all: row by row, the answer "2" could be an index or a text.
    """
    for where, row in rows:
        texts = option_texts(choices, row)
        if len(texts) < 2 or not all(map(str.strip, texts)):
            raise LmtuiError(f"{where} needs two options or more, none of them empty.")
    readings = {
        name: [_place(spell(choices, row), row[answer]) for _, row in rows]
        for name, spell in _spellings(choices).items()
    }
    whole = {name: places for name, places in readings.items() if None not in places}
    if not whole:
        name = min(readings, key=lambda each: readings[each].count(None))
        where, row = rows[readings[name].index(None)]
        raise LmtuiError(
            f"{where} has the answer '{shortened(row[answer])}', which is not {name} of one of its "
            f"{len(option_texts(choices, row))} options. Every row must name its option in the "
            'same way. For other values, write choices = {1 = "{first}", 2 = "{second}"}.'
        )
    (name, places), *others = whole.items()
    if len(rows) > 1 and name != "the label" and any(other != places for _, other in others):
        message = f"{rows[0][0]} and the rest: '{answer}' was read as {name}, not {others[-1][0]}."
        warn(message)
    checked = []
    for (_, row), place in zip(rows, places, strict=True):
        assert place is not None
        row = row | {answer: stored_values(choices, row)[place]}
        if isinstance(choices, str):
            row[plain_key(choices)] = str(as_text(option_texts(choices, row)))
        checked.append(row)
    return checked


def can_rotate(choices: Choices, query: str) -> bool:
    """Whether a query shows the options, and in fields among which they can be moved."""
    shown = fields_of(query)
    if isinstance(choices, str):
        field = plain_key(choices)
        own = [name for name in shown if name == LISTING or name.startswith((field, f"{field}."))]
        own += [name for name in shown if column_of(name) == column_of(field) and "[" in name]
        movable = re.compile(rf"{LISTING}|{re.escape(field)}(\[\d+\])?")
        return bool(own) and all(map(movable.fullmatch, own))
    fields = choice_fields(choices)
    are_bare = [plain_key(each) for each in _patterns(choices)] == [f"{{{f}}}" for f in fields]
    return are_bare and (LISTING in shown or set(fields) <= set(shown))


def rotated(choices: Choices, answer: str, row: Row, steps: int) -> Row:
    """Returns the row with each option moved on by `steps` places, and the last ones round to the
    front.
    """
    texts, values = option_texts(choices, row), stored_values(choices, row)
    moved = [texts[(place - steps) % len(texts)] for place in range(len(texts))]
    if isinstance(choices, str):
        field = plain_key(choices)
        changes = {f"{field}[{place}]": text for place, text in enumerate(moved)}
        changes[field] = str(as_text(moved))
    else:
        changes = dict(zip(choice_fields(choices), moved, strict=False))
    changes[answer] = values[(values.index(row[answer]) + steps) % len(values)]
    return {field: changes.get(field, value) for field, value in row.items()}


def _patterns(choices: tuple[str, ...] | dict[str, str]) -> list[str]:
    return list(choices.values() if isinstance(choices, dict) else choices)


def _listed(value: str) -> tuple[list[str], list[str]]:
    """Returns the options of a list, and their labels where the data has them, as ARC's does."""
    found = parse_cell(value)
    if isinstance(found, list) and all(isinstance(each, dict) and "text" in each for each in found):
        found = {key: [each.get(key) for each in found] for key in ("text", "label")}
    if isinstance(found, dict) and isinstance(found.get("text"), list):
        texts, labels = found["text"], found.get("label") or []
    elif isinstance(found, dict):
        texts, labels = list(found.values()), list(found)
    elif isinstance(found, list):
        texts, labels = found, []
    else:
        texts, labels = list(map(str.strip, value.split("|"))), []
    return [untrimmed(as_published(text)) for text in texts], list(map(as_text, labels))


def parse_cell(value: str) -> Any:
    """Returns what a cell spells in JSON or as a Python list, or else None."""
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return _python_list(value)


def _python_list(value: str) -> Any:
    """Reads a list in Python's spelling. pandas writes a list into a CSV as Python spells it."""
    if re.search(r"""['"]\s+['"]""", value):  # NumPy's have no commas, and would be joined
        return None
    try:
        return ast.literal_eval(value) if value.startswith(("[", "{")) else None
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def _spellings(choices: Choices) -> dict[str, Callable[[Choices, Row], list[str]]]:
    """Returns the ways in which an answer may name an option. The first that fits is taken."""
    if isinstance(choices, dict):
        return {"the label": stored_values, "the text": option_texts}
    return {
        "the label": _own_labels,
        "the index from 0": stored_values,
        "the letter": _letters,
        "the text": option_texts,
    }


def _own_labels(choices: Choices, row: Row) -> list[str]:
    return _listed(row[plain_key(choices)])[1] if isinstance(choices, str) else []


def _letters(choices: Choices, row: Row) -> list[str]:
    return list(map(letter, range(len(option_texts(choices, row)))))


def _place(spellings: list[str], value: str) -> int | None:
    if value in spellings:
        return spellings.index(value)
    plain = list(map(plain_label, spellings))
    for form in (value, value.strip("()."), value.removesuffix(".0"), f"{value}.0"):
        if plain_label(form) in plain:
            return plain.index(plain_label(form))
    return None
