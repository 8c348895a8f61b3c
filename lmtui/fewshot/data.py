"""Data files: CSV, TSV, JSON Lines and JSON lists. What a file is follows from what it holds."""

import csv
import io
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from lmtui.errors import LmtuiError, did_you_mean
from lmtui.files import plain_key, read_text
from lmtui.prompts.task import Row, Task

MAX_MEGABYTES = 100
MAX_ROWS = 1_000_000
_DELIMITERS = "\t,;|"
_HEADER_WITHIN = 50
"""How many rows of titles and notes may stand above the header."""

csv.field_size_limit(MAX_MEGABYTES * 1_000_000)


def read_rows(path: Path, task: Task) -> list[Row]:
    return [task.checked(row, f"{path}, {where}") for where, row in read_table(path, task.fields)]


def read_table(path: Path, columns: Sequence[str] = ()) -> Iterator[tuple[str, Row]]:
    """Each row that is not empty, with its place in the file. Every value stays text."""
    text = read_text(path, MAX_MEGABYTES)
    start = "".join(text[:1000].split())
    is_json = start.startswith(('{"', "{}", "[{", "[]")) or ".json" in path.name.lower()
    count = 0
    for where, row in _json(path, text) if is_json else _delimited(path, text, columns):
        if any(row.values()):
            count += 1
            if count > MAX_ROWS:
                raise LmtuiError(f"{path} has more than {MAX_ROWS:,} rows. Use a part of it.")
            yield where, row
    if not count:
        raise LmtuiError(f"{path} has no rows of data.")


def as_row(record: Mapping[str, Any]) -> Row:
    return {plain_key(key): as_text(value) for key, value in record.items()}


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return (value or "").strip().replace("\r\n", "\n")
    return json.dumps(value, ensure_ascii=False, default=str).strip('"')


def _json(path: Path, text: str) -> Iterator[tuple[str, Row]]:
    def parse(source: str, line: int) -> Any:
        try:
            return json.loads(source, parse_float=str, parse_int=str)
        except json.JSONDecodeError as error:
            place = f"line {line + error.lineno - 1}"
            raise LmtuiError(f"{path}, {place} is not valid JSON: {error.msg}.") from None
        except RecursionError:
            raise LmtuiError(f"{path}, line {line} is nested too deeply to read.") from None

    records: Iterator[tuple[str, Any]]
    if text.lstrip().startswith("["):
        records = ((f"item {at}", record) for at, record in enumerate(parse(text, 1), 1))
    else:
        lines = enumerate(io.StringIO(text), 1)
        records = ((f"line {at}", parse(line.rstrip(), at)) for at, line in lines if line.strip())
    for where, record in records:
        if not isinstance(record, dict):
            raise LmtuiError(f"{path}, {where} is not a JSON object with a key for each field.")
        yield where, as_row(record)


def _delimited(path: Path, text: str, columns: Sequence[str]) -> Iterator[tuple[str, Row]]:
    layouts = [_layout(text, delimiter, columns) for delimiter in _DELIMITERS]
    _, delimiter, skip, header = max(layouts, key=lambda layout: layout[0])
    for column in columns:
        if column not in header and any(header):
            advice = did_you_mean(column, filter(None, header))
            raise LmtuiError(f"{path}, row {skip + 1} has no column '{column}'. {advice}")
    for name, count in Counter(header).items():
        if count > 1 and name and (name in columns or not columns):
            raise LmtuiError(f"{path}, row {skip + 1} has two columns named '{name}'. Rename one.")
    width = max((at for at, name in enumerate(header, 1) if name), default=0)
    for number, cells in islice(enumerate(_cells(path, text, delimiter), 1), skip + 1, None):
        if any(cell.strip() for cell in cells[len(header) :]):
            raise LmtuiError(
                f"{path}, row {number} has {len(cells)} cells under {width} columns. "
                f"Put quotes around text that holds {delimiter!r}."
            )
        yield f"row {number}", {n: c.strip() for n, c in zip(header, cells, strict=False) if n}


def _cells(path: Path, text: str, delimiter: str) -> list[list[str]]:
    rows: list[list[str]] = []
    try:
        for cells in _reader(text, delimiter, strict=True):
            rows.append(cells)
            if len(rows) > 3 * MAX_ROWS:  # some of them may be empty
                raise LmtuiError(f"{path} has more than {MAX_ROWS:,} rows. Use a part of it.")
    except csv.Error as error:
        if delimiter == "\t":  # most tab-separated files never quote, so their quotes are text
            return list(_reader(text, delimiter, quoting=csv.QUOTE_NONE))
        rest = list(islice(_reader(text, delimiter), len(rows), None))
        if any("\n" in cell for cells in rest for cell in cells):
            raise LmtuiError(
                f"{path}, row {len(rows) + 1} has a stray quote ({error}). "
                "Inside quoted text, write a quote twice."
            ) from None
        rows += rest  # only a space after a closing quote, or the like
    return rows


def _layout(text: str, delimiter: str, columns: Sequence[str]) -> tuple[Any, str, int, list[str]]:
    """How well a delimiter fits, and which row is then the header."""
    sample = islice(_reader(text[:200_000], delimiter), 4 * _HEADER_WITHIN)
    rows = [[plain_key(cell) for cell in cells] for cells in sample] or [[]]
    widths = Counter(sum(map(bool, row)) for row in rows)
    usual = max(widths, key=lambda width: (width > 1, widths[width], width))

    def fit(at: int) -> tuple[int, bool]:
        return len(set(columns).intersection(rows[at])), sum(map(bool, rows[at])) >= usual

    skip = max(range(min(len(rows), _HEADER_WITHIN)), key=fit)
    return (fit(skip)[0], usual > 1, widths[usual]), delimiter, skip, rows[skip]


def _reader(text: str, delimiter: str, **options: Any) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, **options)
