"""The cells of CSV, TSV and their kin, whatever separates them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from lmtui.data.header import find_header
from lmtui.util.errors import LmtuiError, warn

_DELIMITERS = "\t,;|"
_SPACED_HEADER = re.compile(r'"[^"\n]*"( "[^"\n]*")+\n')
"""R's write.table separates with spaces, and quotes every name."""


def find_delimiter(text: str, needed: Sequence[str]) -> str:
    if _SPACED_HEADER.match(text):
        return " "

    def fit(delimiter: str) -> tuple[int, bool, int]:
        rows = islice(_reader(text[:200_000], delimiter), 200)
        return find_header([[cell.strip() for cell in row] for row in rows], needed)[1]

    return max(_DELIMITERS, key=fit)


def read_cells(path: Path, text: str, delimiter: str, most: int) -> list[list[str]]:
    """Returns at most `most` rows, the empty ones included."""
    rows, error = _strictly(text, delimiter, most)
    if error is None:
        if (merged := _merged_row(rows, delimiter)) is None:
            return rows
        if delimiter != "\t":
            raise _stray_quote(path, merged + 1, "it takes in the rows below")
        warn(f"{path}, row {merged + 1}: a quote would join several rows, so quotes stay text.")
    elif text.startswith('"') and '\\"' in text:  # R's write.table escapes quotes so
        escaped, other_error = _strictly(text.replace('\\"', '""'), delimiter, most)
        if other_error is None:
            return escaped
    if delimiter == "\t":  # most tab-separated files never quote, so their quotes are text
        return list(islice(_reader(text, delimiter, quoting=csv.QUOTE_NONE), most))
    rest = list(islice(_reader(text, delimiter), len(rows), most))
    if any("\n" in cell for cells in rest for cell in cells):
        raise _stray_quote(path, len(rows) + 1, str(error))
    return rows + rest  # only a space after a closing quote, or the like


def _merged_row(rows: list[list[str]], delimiter: str) -> int | None:
    """Returns the place of a row that is really several, from one stray quote to the next.

    Each of its lines has the cells of a row. Text often holds commas, so there the lines must
    also begin or end with values that other rows have.
    """
    ends: list[set[str]] = []
    for at, cells in enumerate(rows):
        if not any("\n" in cell and delimiter in cell for cell in cells):
            continue
        lines = [line.split(delimiter) for line in delimiter.join(cells).split("\n") if line]
        widths = {len(row) for row in rows[max(at - 1, 0) : at + 2]}
        if delimiter == "\t":
            if len(set(map(len, lines))) == 1 and len(lines[0]) in widths:
                return at
        elif all(len(line) == len(cells) for line in lines):
            ends = ends or [{row[end] for row in rows if row} - {""} for end in (0, -1)]
            if any(all(line[end] in ends[end] for line in lines) for end in (0, -1)):
                return at
    return None


def _stray_quote(path: Path, row: int, sign: str) -> LmtuiError:
    return LmtuiError(
        f"{path}, row {row} has a stray quote ({sign}). Inside quoted text, write a quote twice."
    )


def _strictly(text: str, delimiter: str, most: int) -> tuple[list[list[str]], csv.Error | None]:
    """Returns the rows before the first that is badly quoted."""
    rows = []
    try:
        for cells in islice(_reader(text, delimiter, strict=True), most):
            rows.append(cells)
    except csv.Error as error:
        return rows, error
    return rows, None


def _reader(text: str, delimiter: str, **options: Any) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, **options)
