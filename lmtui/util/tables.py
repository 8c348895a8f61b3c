"""Tables for spreadsheets and programs."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

_NUMBER = re.compile(r" *[+-](\d+([.,]\d+)*\.?|\.\d+)([eE][+-]?\d+)?%? *", re.ASCII)
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def as_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Returns CSV for spreadsheets: control codes are spelled out, and formulas disarmed."""
    output = io.StringIO()
    writer = csv.writer(output, quoting=csv.QUOTE_NONNUMERIC)
    for row in (header, *rows):
        writer.writerow(_guarded(cell) if isinstance(cell, str) else cell for cell in row)
    return "\ufeff" + output.getvalue()  # without this mark, Excel does not read UTF-8


def as_json(value: Any) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=1).decode() + "\n"


def _guarded(text: str) -> str:
    text = _CONTROL.sub(_spelled, text)
    if _NUMBER.fullmatch(text):
        return text
    # An apostrophe is guarded too, so that taking one off always gives the text back.
    if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "'")):
        return "'" + text
    return text


def _spelled(match: re.Match[str]) -> str:
    """Spells a control code as the screen does: ^[ for the escape code."""
    code = ord(match[0])
    return "^" + chr(code ^ 0x40) if code < 0x80 else f"\\u{code:04x}"
