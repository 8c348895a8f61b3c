"""Which row of a table names its columns, if any does."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from lmtui.data.fields import plain_label
from lmtui.util.errors import LmtuiError
from lmtui.util.files import plain_key

Grid = Sequence[Sequence[str]]

ANSWER_NAMES = ("label", "answer", "output", "target", "completion", "class", "sentiment")
INPUT_NAMES = (
    *("text", "sentence", "word", "phrase", "review", "comment", "message", "tweet", "document"),
    *("input", "prompt", "question", "query", "context", "problem", "instruction", "source"),
    *("title", "description", "content", "body", "premise", "hypothesis"),
)
_USUAL_NAMES = {
    *ANSWER_NAMES,
    *INPUT_NAMES,
    *("id", "idx", "index", "name", "result", "response", "solution", "translation", "summary"),
    *("category", "topic", "type", "score", "rating", "gold", "labels", "country", "capital"),
    *("english", "french", "german", "spanish", "en", "fr", "de", "es"),
}
_WITHIN = 50
"""How many rows of titles and notes may stand above the header."""
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")


class UnclearColumnsError(LmtuiError):
    """A data file can be read once the user has said something about its columns."""

    def __init__(
        self,
        message: str,
        missing: Literal["columns", "answer"] = "columns",
        cells: Sequence[str] = (),
    ) -> None:
        super().__init__(message)
        self.missing = missing
        """The argument of `open_task` that would settle it."""
        self.cells = list(cells)
        """The columns to choose the answer from; or the first row, which may be data."""


class MissingColumnError(LmtuiError):
    """A table lacks a column that is needed."""

    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column


def find_header(rows: Grid, needed: Sequence[str]) -> tuple[int, tuple[int, bool, int]]:
    """Returns the place of the first row that is no title, and how well these rows make a table."""
    rows = rows[: 4 * _WITHIN] or [[]]
    widths = Counter(map(_width, rows))
    usual = max(widths, key=lambda width: (width > 1, widths[width], width))

    def fit(at: int) -> tuple[int, bool]:
        width = _width(rows[at]) + lacks_index_cell(rows[at], rows[at + 1 :])
        return len(set(needed).intersection(map(plain_key, rows[at]))), width >= usual

    place = max(range(min(len(rows), _WITHIN)), key=fit)
    return place, (fit(place)[0], usual > 1, widths[usual])


def lacks_index_cell(header: Sequence[str], rows: Grid) -> bool:
    """Whether the header is one cell short.

    R's write.table numbers its rows, and has no cell above those numbers.
    """
    rows = [row for row in rows[:_WITHIN] if any(row)]
    if len(header) < 2 or not rows:
        return False
    numbers = {row[0] for row in rows if len(row) == len(header) + 1 and row[0].isdecimal()}
    return len(numbers) == len(rows) and all(row[-1] for row in rows)


def is_header(first: Sequence[str], rows: Grid) -> bool:
    """Whether a row is plainly a header. If nothing sets it apart from the data, it is not."""
    columns = [
        (cell, [row[at] for row in rows if at < len(row) and row[at]])
        for at, cell in enumerate(first)
    ]
    named = [(cell, values) for cell, values in columns if cell]
    if all(_is_usual_name(cell) for cell, _ in named):
        return True
    if not any(values for _, values in named):  # it is the only row
        return sum(_is_usual_name(cell) for cell, _ in named) > 1
    if any(_is_like_its_values(cell, values) for cell, values in named):
        return False
    if not first[0] and _are_numbers(columns[0][1]):  # the index of pandas and R
        return True
    if any(_are_numbers(values) for _, values in named):
        return all(len(cell.split()) <= 4 for cell, _ in named)
    all_identifiers = all(cell.isidentifier() for cell, _ in named)
    return any(_stands_apart(cell, values, all_identifiers) for cell, values in named)


def are_classes(values: Sequence[str]) -> bool:
    return len(set(map(plain_label, set(values)))) <= len(values) / 2


def _width(row: Sequence[str]) -> int:
    """Counts a row's cells that hold something, and an empty one that stands above an index."""
    filled = [at for at, cell in enumerate(row) if cell]
    return len(filled) + filled[0] if len(filled) > 1 else len(filled)


def _is_usual_name(cell: str) -> bool:
    parts = re.split(r"[_.\d]+", cell.lower())
    return len(cell.split()) == 1 and not _USUAL_NAMES.isdisjoint(parts)


def _is_like_its_values(cell: str, values: list[str]) -> bool:
    return bool(_NUMBER.fullmatch(cell)) or cell.casefold() in map(str.casefold, values)


def _are_numbers(values: list[str]) -> bool:
    return bool(values) and all(map(_NUMBER.fullmatch, values))


def _stands_apart(cell: str, values: list[str], all_identifiers: bool) -> bool:
    if not values:
        return False
    sentences = sum(len(value.split()) > 1 for value in values) / len(values)
    if _is_usual_name(cell) and (sentences > 0.5 or are_classes(values)):
        return True
    if not all_identifiers:
        return False
    if cell.islower() and all(value[0].isupper() or len(value.split()) > 2 for value in values):
        return True
    return min(Counter(values).values()) > 2  # it would be the only class that occurs once
