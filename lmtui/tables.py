"""Tables for spreadsheets and programs."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec


def as_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe before it."""
    output = io.StringIO()
    writer = csv.writer(output, quoting=csv.QUOTE_NONNUMERIC)
    for row in (header, *rows):
        writer.writerow(_guarded(cell) if isinstance(cell, str) else cell for cell in row)
    return "\ufeff" + output.getvalue()  # without this mark, Excel does not read UTF-8


def as_json(value: Any) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=1).decode() + "\n"


def _guarded(text: str) -> str:
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(
        ("\t", "\r", "'")
    )
    return "'" + text if is_formula else text
