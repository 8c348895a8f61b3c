"""The rows of Parquet files and of Excel workbooks."""

import json
import math
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from lmtui.errors import LmtuiError, warn
from lmtui.fewshot.header import find_header
from lmtui.fewshot.json_rows import Record
from lmtui.files import plain_key
from lmtui.prompts.fields import as_text


def binary_kind(path: Path) -> Literal["parquet", "xlsx"] | None:
    start = b""
    with suppress(OSError):  # reading it as text will name the cause
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(4)
    if start == b"\xd0\xcf\x11\xe0":
        raise LmtuiError(f"{path} is an old or a locked workbook. Save it as .xlsx or as CSV.")
    if start == b"PAR1":
        return "parquet"
    return "xlsx" if start == b"PK\x03\x04" else None


def parquet_records(path: Path, megabytes: int) -> Iterator[Record]:
    from pyarrow import parquet

    with _reading(path, "Parquet"), parquet.ParquetFile(path) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        _check_size(path, sum(group.total_byte_size for group in groups), megabytes)
        number, size = 0, 0
        for batch in file.iter_batches(batch_size=256):
            _check_size(path, size := size + batch.nbytes, megabytes)  # repeats are stored once
            for record in batch.to_pylist():
                number += 1
                own = (key for key in record if not key.startswith("__index_level_"))
                yield f"row {number}", {key: _unless_missing(record[key]) for key in own}


def class_names(path: Path, column: str) -> list[str]:
    """The names of a column's classes, which the datasets library keeps in its Parquet files."""
    if binary_kind(path) != "parquet":
        return []
    from pyarrow import parquet

    with suppress(LookupError, TypeError, ValueError):
        features = json.loads(parquet.read_schema(path).metadata[b"huggingface"])["info"][
            "features"
        ]
        return list(map(str, {plain_key(key): features[key] for key in features}[column]["names"]))
    return []


def xlsx_cells(path: Path, needed: Sequence[str], megabytes: int, most: int) -> list[list[str]]:
    """At most `most` rows, of the first sheet that has the most of the `needed` columns."""
    import openpyxl

    with _reading(path, "an Excel workbook"), path.open("rb") as file:
        _check_size(path, sum(each.file_size for each in zipfile.ZipFile(file).filelist), megabytes)
        with warnings.catch_warnings(action="ignore"):  # of styles that it does not know
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = {sheet.title: _cells(sheet, most) for sheet in book.worksheets}
    fits = {
        title: find_header(grid, needed)[1][:2]
        for title, grid in sheets.items()
        if any(map(any, grid))
    }
    best = [title for title, fit in fits.items() if fit == max(fits.values())]
    if len(best) > 1:
        message = f"{path}: the sheet '{best[0]}' was read, and not {', '.join(best[1:])}."
        warn(message)
    return sheets[best[0]] if best else []


def _cells(sheet: Any, most: int) -> list[list[str]]:
    sheet.reset_dimensions()  # some programs state them wrongly
    return [list(map(_cell_text, row)) for row in islice(sheet.iter_rows(values_only=True), most)]


def _cell_text(value: Any) -> str:
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, float):
        return f"{value:.15g}"  # the digits that a spreadsheet shows
    return as_text(value)


def _unless_missing(value: Any) -> Any:
    return None if isinstance(value, float) and math.isnan(value) else value


def _check_size(path: Path, size: int, megabytes: int) -> None:
    if size > megabytes * 1_000_000:
        raise LmtuiError(f"{path} holds more than the limit of {megabytes} MB. Use a part of it.")


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except LmtuiError:
        raise
    except Exception as error:  # on a damaged file, these libraries raise errors of every kind
        raise LmtuiError(f"Could not read {path} as {kind}: {str(error).rstrip('.')}.") from None
