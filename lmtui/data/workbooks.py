"""The cells of an Excel workbook, as its sheet shows them."""

import re
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any

from lmtui.data.binary_tables import check_cells, check_size, reading
from lmtui.data.fields import as_cell, as_text
from lmtui.data.header import find_header
from lmtui.util.errors import warn

_Cells = dict[int, dict[int, str]]
"""Those that hold something, by row and column."""
_LITERAL = r'"[^"]*"|\\.|[_*].|\[[^\]]*\]'
_TOKEN = re.compile(rf"{_LITERAL}|AM/PM|y+|m+|d+|h+|s+|.", re.IGNORECASE)
_LOCAL_DATES = ("mm-dd-yy", "m/d/yy h:mm")
"""They stand for the reader's own way to write a date, which the file does not know."""


class Uncomputed(str):
    """The text of a formula whose value the file does not hold."""

    __slots__ = ()


def xlsx_cells(path: Path, needed: Sequence[str], megabytes: int, most: int) -> list[list[str]]:
    """Returns at most `most` rows, of the first visible sheet that has the most of the `needed`
    columns.
    """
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
    """Reads a sheet's cells.

    openpyxl's own rows are padded to their last styled cell, and hide formulas and merges.
    """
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
    """Copies a merged cell to each row and column that it spans.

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
    """Lays the cells out with the empty rows, so that rows keep their numbers, and without the
    empty columns.
    """
    columns = sorted({column for row in cells.values() for column in row})
    widths = {number: bisect_right(columns, max(row)) for number, row in cells.items()}
    check_cells(path, sum(widths.values()))
    return [
        [cells[number].get(column, "") for column in columns[: widths.get(number, 0)]]
        for number in range(1, max(cells, default=0) + 1)
    ]


def as_shown(value: float | date | time | timedelta, number_format: str) -> str:
    """Returns a value as its cell's format shows it.

    A format that is not understood gives all of a number's digits, or an ISO date.
    """
    sections = _sections(number_format)
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        span = f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}"
        return f"{span}:{seconds:02}" if "s" in number_format.lower() else span
    if isinstance(value, date | time):
        return _moment(value, () if number_format in _LOCAL_DATES else sections[0])
    has_own_sign = value < 0 and len(sections) > 1
    if (text := _number(abs(value), sections[has_own_sign])) is None:
        return str(value) if isinstance(value, int) else f"{value:.15g}"
    return f"-{text}" if value < 0 and not has_own_sign else text


@lru_cache
def _sections(number_format: str) -> list[tuple[str, ...]]:
    """Returns the tokens of the format for positive numbers, and of any others."""
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(number_format):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return list(map(tuple, sections))


def _number(value: float, tokens: tuple[str, ...]) -> str | None:
    places = [at for at, token in enumerate(tokens) if token in ("0", "#", "?")]
    if not places or value >= 1e15 or not {"/", "E", "e"}.isdisjoint(tokens):
        return None
    first, last = places[0] - ("." in tokens[: places[0]][-1:]), places[-1] + 1
    if "," in tokens[last:] or any(token[:2] in ("[<", "[>", "[=") for token in tokens):
        return None  # thousands as the unit, or conditions
    whole, _, fraction = "".join(map(_literal, tokens[first:last])).partition(".")
    if fraction.strip("0#?") or len(fraction) > 10 or tokens.count("%") > 1:
        return None
    exact = Decimal(f"{value:.15g}") * (100 if "%" in tokens else 1)
    rounded = exact.quantize(Decimal(1).scaleb(-len(fraction)), ROUND_HALF_UP)
    digits, _, decimals = f"{rounded:f}".partition(".")
    digits = digits.zfill(whole.count("0"))
    if "," in whole:
        digits = f"{int(digits):,}"
    elif whole.strip("0#?"):  # as in 000-0000
        digits = _spread(digits, whole)
    if decimals := decimals.rstrip("0").ljust(fraction.count("0"), "0"):
        digits += f".{decimals}"
    return "".join([*map(_literal, tokens[:first]), digits, *map(_literal, tokens[last:])]).strip()


def _spread(digits: str, pattern: str) -> str:
    """Puts each digit in its place, from the right."""
    left, shown = list(digits), []
    for mark in reversed(pattern):
        shown.append(mark if mark not in "0#?" else left.pop() if left else "")
    return "".join([*left, *reversed(shown)])


def _moment(value: date | time, tokens: tuple[str, ...]) -> str:
    if isinstance(value, time):
        value = datetime.combine(date(1900, 1, 1), value)
    elif not isinstance(value, datetime):
        value = datetime.combine(value, time())
    codes = [token.lower() for token in tokens if token[0].lower() in "ymdhs"]
    if not codes:
        return value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
    has_halves = "AM/PM" in map(str.upper, tokens)
    hour = (value.hour - 1) % 12 + 1 if has_halves else value.hour
    numbers = {"d": value.day, "m": value.month, "h": hour, "s": value.second}
    names = {"yy": "%y", "yyyy": "%Y", "mmm": "%b", "mmmm": "%B", "ddd": "%a", "dddd": "%A"}
    shown, around = [], zip(["", *codes], [*codes[1:], ""], strict=False)
    for token in tokens:
        code = token.lower()
        if code[0] not in "ymdhs":
            shown.append(f"{value:%p}" if code == "am/pm" else _literal(token))
            continue
        before, after = next(around)
        if len(code) > 2 or code[0] == "y":
            shown.append(value.strftime(names.get(code[:4], "%Y")))
        elif code[0] == "m" and (before.startswith("h") or after.startswith("s")):
            shown.append(str(value.minute).zfill(len(code)))
        else:
            shown.append(str(numbers[code[0]]).zfill(len(code)))
    return "".join(shown).strip()


def _literal(token: str) -> str:
    """Returns what a token shows: nothing for a colour or padding, for [$€-407] its currency."""
    if token.startswith("[$"):
        return token[2:-1].partition("-")[0]
    if token[0] in "[_*":
        return ""
    return token[1:] if token[0] == "\\" else token.strip('"')
