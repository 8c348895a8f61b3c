"""Rows that a script holds in memory. They go to a file, so that the experiment can be rerun."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

from lmtui import paths
from lmtui.errors import LmtuiError
from lmtui.storage import write_text


def as_file(rows: Any) -> str:
    """`rows` is a path, a pandas DataFrame, or anything that yields a mapping for each row."""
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
    return str(path)


def _plain(value: Any) -> Any:
    """NumPy's numbers and arrays know their plain form."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
