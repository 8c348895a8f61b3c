"""Undoing what pandas and spreadsheets add to a table: 7.0 for 7, and a row of totals."""

import math
import re
from contextlib import suppress

from lmtui.tasks.fields import Row

Table = list[tuple[str, Row]]
"""Rows, each with its place in the file."""

_WHOLE = re.compile(r"-?\d+(\.0)?")
_TOTAL = re.compile(
    r"(grand |sub)?(totals?|sum|count|average|mean)|totale|summe|gesamt|ergebnis|итого|合计|合計"
)
_FORMULA = re.compile(r"=(sum|subtotal|count|average)", re.IGNORECASE)


def restore_whole_numbers(table: Table) -> None:
    """pandas writes a column of whole numbers as 7.0, once it has had a gap."""
    columns = {name for _, row in table for name, value in row.items() if value.endswith(".0")}
    for _, row in table if columns else ():
        columns -= {n for n in row if n in columns and row[n] and not _WHOLE.fullmatch(row[n])}
    for _, row in table if columns else ():
        row.update({name: row[name].removesuffix(".0") for name in row if name in columns})


def ends_in_totals(table: Table) -> bool:
    """Whether the last row has only a word such as Total, and figures that sum up their columns.

    A row such as total,partial or sum,3 is data, unless 3 is the sum.
    """
    if len(table) < 3:
        return False
    *rows, last = (row for _, row in table)
    cells = {name: value for name, value in last.items() if value}
    words = [name for name in cells if _TOTAL.fullmatch(cells[name].casefold().rstrip(": "))]
    figures = [name for name in cells if name not in words]
    lacks_cells = len(cells) < len(rows[0]) and all(
        row.get(name) for name in rows[0] for row in rows
    )
    if len(words) > 1 or not (words or lacks_cells):
        return False
    return all(
        _sums_up(cells[name], [row.get(name, "") for row in rows], bool(words)) for name in figures
    )


def _sums_up(figure: str, cells: list[str], is_named: bool) -> bool:
    """A figure with no name must be the sum. One that has a name may be a count or a mean."""
    if _FORMULA.match(figure):
        return True
    for point in ".,":
        with suppress(ValueError):
            given = _number(figure, point)
            if is_named and given == sum(map(bool, cells)):
                return True
            numbers = [_number(cell, point) for cell in cells if cell]
            total = sum(numbers)
            if math.isclose(given, total, abs_tol=0.011) and given not in numbers:
                return True
            is_mean = math.isclose(given, total / max(len(numbers), 1), abs_tol=0.011)
            if is_named and (is_mean or given == total):
                return True
    return False


def _number(cell: str, point: str) -> float:
    digits = re.sub(r"[\s$€£%,]" if point == "." else r"[\s$€£%.]", "", cell)
    return float(digits.replace(point, "."))
