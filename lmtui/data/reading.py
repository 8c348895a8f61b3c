"""Data files: CSV, JSON, Parquet, xlsx and their kin. What a file is follows from what it holds."""

import csv
import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, repeat
from pathlib import Path

from lmtui.data import binary_tables, delimited, json_rows, label_lines, workbooks
from lmtui.data.fields import (
    Nested,
    Row,
    as_cell,
    as_published,
    as_row,
    as_text,
    column_of,
    look_up,
    right_answers,
)
from lmtui.data.header import (
    MissingColumnError,
    UnclearColumnsError,
    find_header,
    is_header,
    lacks_index_cell,
)
from lmtui.data.hub_data import HubData, is_hub_name
from lmtui.data.json_rows import unnested
from lmtui.util.errors import LmtuiError, did_you_mean, shortened, warn
from lmtui.util.files import plain_key, read_text, user_path

MAX_MEGABYTES = 100
MAX_ROWS = 1_000_000
_MAX_LINES = 3 * MAX_ROWS  # some of them may be empty
_MAX_TEXT_MEGABYTES = 5 * MAX_MEGABYTES  # a passage counts in each row that it belongs to
_NO_SPANS = Nested('{"text": [], "answer_start": []}')
_SURROGATE = re.compile("[\ud800-\udfff]")

csv.field_size_limit(MAX_MEGABYTES * 1_000_000)
Table = list[tuple[str, Row]]
"""Rows, each with its place in the file."""

_WHOLE = re.compile(r"-?\d+(\.0)?")
_TOTAL = re.compile(
    r"(grand |sub)?(totals?|sum|count|average|mean)|totale|summe|gesamt|ergebnis|итого|合计|合計"
)
_FORMULA = re.compile(r"=(sum|subtotal|count|average)", re.IGNORECASE)


def answered(path: Path, table: Table, answer: str) -> Table:
    """Returns the table without the rows that have no answer.

    If none has one, checking them will say so.
    """
    kept, left_out = [], []
    for where, row in table:
        if right_answers(look_up(row, answer) or "")[0]:
            kept.append((where, row))
        else:
            left_out.append(where)
    if kept and left_out:
        warn(f"{path}, {_some(left_out)}: left out, for an empty '{answer}'.")
    return kept or table


def with_labels(path: Path, rows: Table, labels_file: Path, answer: str) -> Table:
    labels = label_lines.read_labels(labels_file, answer, MAX_MEGABYTES)
    if len(labels) != len(rows):
        raise LmtuiError(
            f"{labels_file} has {len(labels):,} labels for the {len(rows):,} rows of {path}. "
            "It needs one on each line, in the rows' order."
        )
    return [(at, row | {answer: label}) for (at, row), label in zip(rows, labels, strict=True)]


def read_table(path: Path, needed: Sequence[str] = (), names: Sequence[str] = ()) -> Table:
    """Returns each row that is not empty, with its place in the file. Every value stays text.

    The `needed` columns help to find the header. A file that has none takes `names`.
    """
    table: Table = []
    cells = size = 0
    for where, row in _read_file(file_of(path), needed, [plain_key(name) for name in names]):
        if any(row.values()):
            table.append((where, row))
            if len(table) > MAX_ROWS:
                raise _too_many_rows(path)
            binary_tables.check_cells(path, cells := cells + len(row))
            size += sum(map(len, row.values()))
            binary_tables.check_size(path, size, _MAX_TEXT_MEGABYTES)
    if not table:
        raise LmtuiError(f"{path} has no rows of data.")
    if ends_in_totals(table):
        warn(f"{path}, {table.pop()[0]}: left out, as a row of totals.")
    _check_formulas(path, table, needed)
    restore_whole_numbers(table)
    return table


def file_of(path: Path) -> Path:
    """Returns the file itself; or for a split of a data set on the Hub, its copy in the cache."""
    if is_hub_name(path):
        return HubData(str(path)).fetch(MAX_MEGABYTES, MAX_ROWS)
    return user_path(path)


def fill_gaps(path: Path, table: Table, fields: Sequence[str]) -> None:
    """Fills in missing keys.

    A key that some rows lack is empty there. One that all lack is the task's mistake.
    """
    gaps: dict[str, Table] = {}
    for where, row in table:
        for field in fields:
            if look_up(row, field) is None:
                gaps.setdefault(field, []).append((where, row))
    for field, rows in gaps.items():
        if len(rows) < len(table):
            warn(f"{path}, {_some([where for where, _ in rows])}: no '{field}', so it is empty.")
            for _, row in rows:
                row[field] = ""


def _check_formulas(path: Path, table: Table, needed: Sequence[str]) -> None:
    """Refuses formulas with no value in the needed columns.

    A guess, which needs fewer than two columns, may use any. Other columns are emptied.
    """
    for where, row in table:
        for name, cell in row.items():
            if not isinstance(cell, workbooks.Uncomputed):
                continue
            if name in needed or len(needed) < 2:
                raise LmtuiError(
                    f"{path}, {where} has the formula {shortened(cell)} under '{name}', but not "
                    "its value. Open the workbook in a spreadsheet program, and save it."
                )
            warn(f"{path}: the formulas under '{name}' have no values, and were read as empty.")
            row[name] = ""


def _some(places: Sequence[str]) -> str:
    return places[0] + (f" and {len(places) - 1:,} more" if places[1:] else "")


def _read_file(
    path: Path, needed: Sequence[str], names: Sequence[str]
) -> Iterator[tuple[str, Row]]:
    kind = binary_tables.binary_kind(path)
    if kind == "parquet":
        return _records(path, binary_tables.parquet_records(path, MAX_MEGABYTES), needed, names)
    if kind == "xlsx":
        grid = workbooks.xlsx_cells(path, needed, MAX_MEGABYTES, _MAX_LINES + 1)
        return _under_header(path, grid, needed, names, "Give each column a name, or clear it.")
    text = read_text(path, MAX_MEGABYTES)
    start = "".join(text[:1000].split())
    if start.startswith(('{"', "{}", "[{", "[]")) or ".json" in path.name.lower():
        records = json_rows.read_records(path, text, list(map(column_of, needed)))
        return _records(path, _whole_characters(path, text, records), needed, names)
    if cells := label_lines.label_first_cells(text, names):
        return _under_header(path, cells, needed, names or label_lines.COLUMNS, "")
    if len(names) == 1:  # a text on each line, whose labels are in a file of their own
        lines = [[line.strip()] for line in text.split("\n")]
        return _under_header(path, lines, needed, names, "")
    return _delimited(path, text, needed, names)


def _records(
    path: Path, records: Iterator[json_rows.Record], needed: Sequence[str], names: Sequence[str]
) -> Iterator[tuple[str, Row]]:
    if (first := next(records, None)) is None:
        return
    kind = list if isinstance(first[1], list) else dict
    columns, grid = set(map(column_of, needed)), []
    for where, record in chain([first], records):
        if not isinstance(record, kind):
            raise LmtuiError(f"{path}, {where} is not a JSON object with a key for each field.")
        if not isinstance(record, dict):
            grid.append([as_text(cell) for cell in record])
        elif any(isinstance(value, list) for value in record.values()):
            for at, each in unnested(where, record, columns):
                row = as_row(each, as_published)
                if row.get("is_impossible") == "true" and row.get("answers") == "[]":  # SQuAD 2
                    row["answers"] = _NO_SPANS
                yield at, row
        else:
            yield where, as_row(record, as_published)
    yield from _under_header(path, grid, needed, names, advice="Give each row the same cells.")


def _whole_characters(
    path: Path, text: str, records: Iterator[json_rows.Record]
) -> Iterator[json_rows.Record]:
    """Mends broken characters.

    JSON can spell half of a character, such as an emoji that was cut. No tokenizer takes it.
    """
    if not re.search(r"\\u[dD][89a-fA-F]", text):
        yield from records
        return
    places = []
    for where, record in records:
        spelled, count = _SURROGATE.subn("\ufffd", json.dumps(record, ensure_ascii=False))
        if count:
            places.append(where)
            record = json.loads(spelled)
        yield where, record
    if places:
        warn(f"{path}, {_some(places)}: half of a character was read as U+FFFD.")


def _delimited(
    path: Path, text: str, needed: Sequence[str], names: Sequence[str]
) -> Iterator[tuple[str, Row]]:
    delimiter = delimited.find_delimiter(text, needed)
    grid = delimited.read_cells(path, text, delimiter, _MAX_LINES + 1)
    for cells in grid:
        cells[:] = map(as_cell, cells)
    advice = f"Put quotes around text that holds {delimiter!r}."
    return _under_header(path, grid, needed, names, advice)


def _under_header(
    path: Path, grid: list[list[str]], needed: Sequence[str], names: Sequence[str], advice: str
) -> Iterator[tuple[str, Row]]:
    if len(grid) > _MAX_LINES:
        raise _too_many_rows(path)
    if not any(map(any, grid)):
        return
    header, start = _header(path, grid, needed, names)
    count = 0
    for at in range(start, len(grid)):
        cells = grid[at]
        if any(cells[len(header) :]):
            raise LmtuiError(
                f"{path}, row {at + 1} has {len(cells)} cells under {len(header)} columns. {advice}"
            )
        if start and cells == grid[start - 1]:  # files that were joined repeat their header
            continue
        if not any(cells):
            continue
        binary_tables.check_cells(path, count := count + len(header))
        pairs = zip(header, chain(cells, repeat("")), strict=False)  # a short row ends in gaps
        yield f"row {at + 1}", {name: cell for name, cell in pairs if name}


def _header(
    path: Path, grid: list[list[str]], needed: Sequence[str], names: Sequence[str]
) -> tuple[list[str], int]:
    """Returns the names of the columns, and the place of the first row of data."""
    place, _ = find_header(grid, [*needed, *map(column_of, needed)])
    first, rows = grid[place], grid[place + 1 :]
    header = [plain_key(cell) for cell in first]
    if names and not set(needed if len(needed) > 1 else names) <= set(header):
        _check_names(f"The list of columns for {path}", names, needed)
        start = next((at for at, cells in enumerate(grid) if any(cells[1:])), 0)
        if len(grid[start]) < len(names):
            raise LmtuiError(
                f"{len(names)} columns were named, but {path}, row {start + 1} has "
                f"{len(grid[start])}. Name each of them, in order."
            )
        return list(names), start
    if lacks_index_cell(first, rows):
        first, header = ["", *first], ["", *header]
    if set(needed).isdisjoint(header) and not is_header(first, [r for r in rows if r != first]):
        raise _no_header(path, place, first, needed)
    _check_names(f"{path}, row {place + 1}", header, needed)
    return header, place + 1


def _check_names(where: str, header: Sequence[str], needed: Sequence[str]) -> None:
    known, wanted = set(header), set(needed)
    for column in needed:
        if column not in known and column_of(column) not in known:
            advice = did_you_mean(column, filter(None, header))
            raise MissingColumnError(f"{where} has no column '{column}'. {advice}", column)
    is_guess = len(needed) < 2  # a task has two fields or more; a guess takes every column
    for name, count in Counter(filter(None, header)).items():
        if count > 1 and (name in wanted or is_guess):
            raise LmtuiError(f"{where} has two columns named '{name}'. Rename one.")


def _no_header(path: Path, place: int, first: list[str], needed: Sequence[str]) -> LmtuiError:
    if len(first) < 2:
        return LmtuiError(
            f"{path} has one column, and needs two or more: an input and its answer. "
            "Separate them with commas, semicolons, tabs or bars."
        )
    cells = " | ".join(shortened(cell) for cell in first[:6])
    if len(needed) > 1:
        message = (
            f"{path} has no column '{needed[0]}', and row {place + 1} may be data: {cells}. If the "
            f"file has no header, name its columns in order: --columns {','.join(needed)}, or "
            f"columns = {json.dumps(list(needed))} in the task file."
        )
    else:
        message = (
            f"{path} may have no header, since row {place + 1} looks like data: {cells}. Name its "
            "columns in order, as in --columns text,label. If that row is the header, name the "
            "answer's column with --answer. In Python, these are columns= and answer=."
        )
    return UnclearColumnsError(message, "columns", first)


def _too_many_rows(path: Path) -> LmtuiError:
    return LmtuiError(f"{path} has more than {MAX_ROWS:,} rows. Use a part of it.")


def restore_whole_numbers(table: Table) -> None:
    """Turns 7.0 back into 7.

    pandas writes a column of whole numbers as 7.0, once it has had a gap.
    """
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
    """Whether the last row sums up a column.

    A figure with no name must be the sum. One that has a name may be a count or a mean.
    """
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
