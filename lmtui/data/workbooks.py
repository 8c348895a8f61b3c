"""The cells of an Excel workbook, as its sheet shows them."""

import warnings
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lmtui.data.binary_tables import check_cells, check_size, reading
from lmtui.data.header import find_header
from lmtui.data.number_formats import as_shown
from lmtui.tasks.fields import as_cell, as_text
from lmtui.util.errors import warn

_Cells = dict[int, dict[int, str]]
"""Those that hold something, by row and column."""


class Uncomputed(str):
    """The text of a formula whose value the file does not hold."""

    __slots__ = ()


def xlsx_cells(path: Path, needed: Sequence[str], megabytes: int, most: int) -> list[list[str]]:
    """At most `most` rows, of the first visible sheet that has the most of the `needed` columns."""
    import openpyxl

    with reading(path, "an Excel workbook"), path.open("rb") as file:
        archive = zipfile.ZipFile(file)
        check_size(path, sum(each.file_size for each in archive.filelist), megabytes)
        settings = (name for name in archive.namelist() if name.endswith("/workbook.xml"))
        is_stale = any(b'fullCalcOnLoad="1"' in archive.read(name) for name in settings)
        with warnings.catch_warnings(action="ignore"):  # of styles that it does not know
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = {
                sheet.title: _grid(path, _cells(path, sheet, is_stale, most))
                for sheet in book.worksheets
                if sheet.sheet_state == "visible"
            }
    fits = {title: find_header(grid, needed)[1][:2] for title, grid in sheets.items() if grid}
    best = [title for title, fit in fits.items() if fit == max(fits.values())]
    if len(best) > 1:
        warn(f"{path}: the sheet '{best[0]}' was read, and not {', '.join(best[1:])}.")
    return sheets[best[0]] if best else []


def _cells(path: Path, sheet: Any, is_stale: bool, most: int) -> _Cells:
    """openpyxl's own rows are padded to their last styled cell, and hide formulas and merges."""
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

    class Parser(WorkSheetParser):  # type: ignore[misc]
        def parse_cell(self, element: Any) -> tuple[int, str]:
            cell = super().parse_cell(element)
            value, kind = cell["value"], cell["data_type"]
            formula = element.find(FORMULA_TAG)
            is_missing = value is None or (is_stale and value == 0)  # XlsxWriter stores 0
            if formula is not None and is_missing and kind == "n":
                return cell["column"], Uncomputed(f"={formula.text or ''}")
            if value is None or kind == "e":  # an error, such as #N/A, is no value
                return cell["column"], ""
            if kind in ("n", "d"):
                return cell["column"], as_shown(value, ReadOnlyCell(sheet, **cell).number_format)
            return cell["column"], as_cell(value) if isinstance(value, str) else as_text(value)

    book, cells = sheet.parent, {}
    with sheet._get_source() as source:
        styles = (book._date_formats, book._timedelta_formats)
        parser = Parser(source, sheet._shared_strings, True, book.epoch, *styles)
        for number, row in parser.parse():
            if filled := {column: text for column, text in row if text}:
                cells[min(number, most)] = filled
    _fill_merged(path, cells, parser.merged_cells.mergeCell if parser.merged_cells else ())
    return cells


def _fill_merged(path: Path, cells: _Cells, merged: Sequence[Any]) -> None:
    """A merged cell stands in each row and column that it spans.

    One that is alone in its row, or above the header, is a title, and keeps to its first column.
    """
    numbers, count = sorted(cells), 0
    wide = {area.min_row for area in merged if area.max_col > area.min_col}
    plain = (number for number in numbers if number not in wide and len(cells[number]) > 1)
    header = next(plain, 0)
    for area in merged:
        first = cells.get(area.min_row, {})
        if not (text := first.get(area.min_col)):
            continue
        is_title = len(first) == 1 or area.min_row < header
        columns = [area.min_col] if is_title else range(area.min_col, area.max_col + 1)
        spanned = numbers[bisect_left(numbers, area.min_row) : bisect_right(numbers, area.max_row)]
        check_cells(path, count := count + len(spanned) * len(columns))
        for number in spanned:
            cells[number].update(dict.fromkeys(columns, text))


def _grid(path: Path, cells: _Cells) -> list[list[str]]:
    """With the empty rows, so that rows keep their numbers, and without the empty columns."""
    columns = sorted({column for row in cells.values() for column in row})
    widths = {number: bisect_right(columns, max(row)) for number, row in cells.items()}
    check_cells(path, sum(widths.values()))
    return [
        [cells[number].get(column, "") for column in columns[: widths.get(number, 0)]]
        for number in range(1, max(cells, default=0) + 1)
    ]
