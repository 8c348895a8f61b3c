"""The rows of a JSON file, in any of the shapes in which programs write a table."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from lmtui.util.errors import LmtuiError
from lmtui.util.files import plain_key

Record = tuple[str, Any]
"""A row's place in the file, and its object or its list of cells."""

# Numbers keep their spelling. NaN is how Python writes a missing value.
_DECODER = json.JSONDecoder(
    parse_float=str, parse_int=str, parse_constant=lambda name: None if name == "NaN" else name
)
_SPACE = re.compile(r"\s*")
_DEEPEST_KEY = 3
_QUESTIONS = frozenset({"question", "query"})
_DEEPEST = 4


def read_records(path: Path, text: str, needed: Sequence[str]) -> Iterator[Record]:
    values = json_values(path, text, _DECODER)
    first = list(islice(values, 2))
    if len(first) != 1:
        return chain(first, values)
    document = first[0][1]
    if isinstance(document, list):
        return _numbered(document)
    if not isinstance(document, dict):
        return iter(first)
    rows = _rows_of(path, document, needed)
    return iter(first) if rows is None else _numbered(rows)


def json_values(path: object, text: str, decoder: json.JSONDecoder) -> Iterator[Record]:
    """Yields one value after another: each on its line, as in JSON Lines, or indented."""
    end, line, is_lines = 0, 1, False
    while space := _SPACE.match(text, end):
        if (start := space.end()) == len(text):
            return
        line += text.count("\n", end, start)
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # A line that was cut short is noticed only on the next one.
            place = line if is_lines else error.lineno
            message = f"{path}, line {place} is not valid JSON: {error.msg}."
            raise LmtuiError(message + _advice(text, error.pos)) from None
        except RecursionError:
            raise LmtuiError(f"{path}, line {line} is nested too deeply to read.") from None
        except ValueError:
            raise LmtuiError(f"{path}, line {line} has a number too long to read.") from None
        yield f"line {line}", value
        breaks = text.count("\n", start, end)
        line, is_lines = line + breaks, not breaks


def _advice(text: str, at: int) -> str:
    """Returns advice for what people leave in JSON, where the parser stopped at it."""
    if text.startswith("```", at):
        return " Remove the code fence."
    if text.startswith(("//", "/*", "#"), at):
        return " JSON allows no comments."
    if text.startswith(("]", "}"), at) and text[:at].rstrip().endswith(","):
        return " Remove the comma after the last item."
    return ""


def _numbered(rows: list[Any]) -> Iterator[Record]:
    return ((f"item {at}", row) for at, row in enumerate(rows, 1))


def _rows_of(path: Path, document: dict[str, Any], needed: Sequence[str]) -> list[Any] | None:
    """Returns the table that an object holds, or None if the object is itself the only row."""
    values = list(document.values())
    single = {plain_key(key) for key, value in document.items() if not _is_collection(value)}
    if needed and single.issuperset(needed):
        return None
    if _are(document.get("columns"), str) and _are(document.get("data"), list):
        return [dict(zip(document["columns"], row, strict=False)) for row in document["data"]]
    if "schema" in document and _are(document.get("data"), dict):
        return list(document["data"])
    is_whole = set(needed or ("question",)) <= set(map(plain_key, document))
    is_line = ".jsonl" in path.name.lower() and not _are(values, list)
    if is_whole and (single or is_line):  # its lists and objects are parts of one row
        return None
    if tables := dict(_tables(document, "", _DEEPEST_KEY)):
        return _only_table(path, tables, needed)
    if _are(values, list):
        if len(set(map(len, values))) > 1:
            sizes = ", ".join(f"'{key}' has {len(cells):,}" for key, cells in document.items())
            raise LmtuiError(f"The columns of {path} differ in length: {sizes}.")
        return [dict(zip(document, cells, strict=True)) for cells in zip(*values, strict=True)]
    if _are(values, dict):
        return _transposed(document) if _is_by_column(document, needed) else values
    return None


def _tables(document: dict[str, Any], above: str, depth: int) -> Iterator[tuple[str, list[Any]]]:
    """Yields each list of objects, with the keys that lead to it."""
    for key, value in document.items():
        if _are(value, dict):
            yield above + key, value
        elif isinstance(value, dict) and depth > 1:
            yield from _tables(value, f"{above}{key}.", depth - 1)


def _only_table(path: Path, tables: dict[str, list[Any]], needed: Sequence[str]) -> list[Any]:
    fitting = {
        key: rows for key, rows in tables.items() if set(needed) <= set(map(plain_key, rows[0]))
    }
    tables = fitting or tables
    if len(tables) > 1:
        keys = ", ".join(f"'{key}'" for key in islice(tables, 10))
        raise LmtuiError(
            f"{path} holds several lists of rows: {keys}. Save the one that you mean as a file."
        )
    return next(iter(tables.values()))


def _is_by_column(document: dict[str, dict[str, Any]], needed: Sequence[str]) -> bool:
    """Whether an object of objects has a key for each column, as pandas writes, or for each row."""
    inner = next(iter(document.values()))
    if needed:
        return not set(needed).isdisjoint(map(plain_key, document))
    numbered_inside, numbered_outside = (
        all(map(str.isdecimal, keys)) for keys in (inner, document)
    )
    if numbered_inside != numbered_outside:
        return numbered_inside
    return len(document) < len(inner)


def _transposed(columns: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    rows: dict[str, dict[str, Any]] = {}
    for name, cells in columns.items():
        for index, cell in cells.items():
            rows.setdefault(index, {})[name] = cell
    return list(rows.values())


def _are(values: Any, kind: type) -> bool:
    """Whether this is a list that is not empty, and holds only that kind of value."""
    return isinstance(values, list) and bool(values) and all(isinstance(v, kind) for v in values)


def _is_collection(value: Any) -> bool:
    return isinstance(value, list | dict)


def unnested(where: str, record: dict[str, Any], needed: Collection[str]) -> Iterator[Record]:
    """Yields a row for each item of the inner lists that have the `needed` columns which the record
    lacks, with the columns of all that is around it.

    With none needed, a row for each question.
    """
    keys = set(map(plain_key, record))
    missing = set(needed) - keys
    has_all = not missing if needed else not keys.isdisjoint(_QUESTIONS)
    path = None if has_all else _path_to(record, missing, _DEEPEST)
    yield from _inner_rows(where, record, path or [])


def _path_to(record: dict[str, Any], missing: set[str], depth: int) -> list[str] | None:
    for key, items in record.items() if depth else ():
        for item in items[:20] if isinstance(items, list) else ():
            if not isinstance(item, dict):
                break
            keys = set(map(plain_key, item))
            is_row = missing <= keys if missing else not keys.isdisjoint(_QUESTIONS)
            if is_row:
                return [key]
            if rest := _path_to(item, missing - keys, depth - 1):
                return [key, *rest]
    return None


def _inner_rows(where: str, record: dict[str, Any], path: list[str]) -> Iterator[Record]:
    items = record.get(path[0]) if path else None
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        yield where, record
        return
    around = {key: value for key, value in record.items() if key != path[0]}
    for at, item in enumerate(items, 1):
        yield from _inner_rows(f"{where}, {path[0]} {at}", around | item, path[1:])
