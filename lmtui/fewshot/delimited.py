"""The cells of CSV, TSV and their kin, whatever separates them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from lmtui.errors import LmtuiError
from lmtui.fewshot.header import find_header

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
    """At most `most` rows, the empty ones included."""
    rows, error = _strictly(text, delimiter, most)
    if error is None:
        return rows
    if text.startswith('"') and '\\"' in text:  # R's write.table escapes quotes so
        escaped, other_error = _strictly(text.replace('\\"', '""'), delimiter, most)
        if other_error is None:
            return escaped
    if delimiter == "\t":  # most tab-separated files never quote, so their quotes are text
        return list(islice(_reader(text, delimiter, quoting=csv.QUOTE_NONE), most))
    rest = list(islice(_reader(text, delimiter), len(rows), most))
    if any("\n" in cell for cells in rest for cell in cells):
        raise LmtuiError(
            f"{path}, row {len(rows) + 1} has a stray quote ({error}). "
            "Inside quoted text, write a quote twice."
        )
    return rows + rest  # only a space after a closing quote, or the like


def _strictly(text: str, delimiter: str, most: int) -> tuple[list[list[str]], csv.Error | None]:
    """The rows before the first that is badly quoted."""
    rows = []
    try:
        for cells in islice(_reader(text, delimiter, strict=True), most):
            rows.append(cells)
    except csv.Error as error:
        return rows, error
    return rows, None


def _reader(text: str, delimiter: str, **options: Any) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, **options)
