"""Rows that a script holds in memory. They go to a file, so that the experiment can be rerun."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lmtui.util import paths
from lmtui.util.errors import LmtuiError
from lmtui.util.storage import write_text

IN_USE: set[Path] = set()
"""The files that this process made. A task that it still holds may name one."""


def as_file(rows: Any) -> str:
    """Returns the path of a file that holds the rows.

    `rows` is a path, a pandas DataFrame, or anything that yields a mapping for each row.
    """
    if isinstance(rows, str | os.PathLike):
        return os.fspath(rows)
    if hasattr(rows, "to_json") and hasattr(rows, "iloc"):
        rows = json.loads(rows.to_json(orient="records", double_precision=15))
    rows = list(rows) if isinstance(rows, Iterable) else []
    if not rows or not all(isinstance(row, Mapping) for row in rows):
        raise LmtuiError("Give rows as a DataFrame, or as a list with {field: value} for each.")
    text = "".join(json.dumps(dict(row), default=_plain) + "\n" for row in rows)
    path = paths.results_dir() / "rows" / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.jsonl"
    write_text(path, text)
    IN_USE.add(path)
    return str(path)


def named_in(experiment: Path) -> set[Path]:
    """Returns the files of rows that a kept experiment's file names."""
    try:
        names = re.findall(rb'/rows/([0-9a-f]{16}\.jsonl)"', experiment.read_bytes())
    except OSError:
        return set()
    return {experiment.with_name("rows") / name.decode() for name in names}


def _plain(value: Any) -> Any:
    """Returns a value that JSON can hold. NumPy's numbers and arrays know their plain form."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
