"""Reading and writing the user's files."""

import gzip
import os
import sys
import tomllib
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from lmtui.errors import LmtuiError
from lmtui.tables import as_csv, as_json

STDIN = Path("-")


def read_text(path: Path, megabytes: int) -> str:
    """A text file, gzipped or not, with LF line ends. The limit is on its unpacked size."""
    from bs4.dammit import UnicodeDammit

    limit = megabytes * 1_000_000
    try:
        with sys.stdin.buffer if path == STDIN else path.expanduser().open("rb") as file:
            packed = path.suffix.lower() == ".gz"
            data = (gzip.GzipFile(fileobj=file) if packed else file).read(limit + 1)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise LmtuiError(f"Could not read {path}: {cause}. Check the file and its path.") from None
    name = "Standard input" if path == STDIN else path
    if len(data) > limit:
        raise LmtuiError(f"{name} holds more than the limit of {megabytes} MB. Use a part of it.")
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text:
        raise LmtuiError(f"{name} is a binary file, not text. Save it as UTF-8 text.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, megabytes=5))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise LmtuiError(f"{path} is not valid TOML: {error}.") from None


def write_text(path: Path, text: str) -> None:
    """The file is either untouched or complete."""
    target = path.expanduser().resolve()
    partial = target.parent / f".{target.name}.partial"
    try:
        if target.exists() and not target.is_file():  # a device or a pipe must not be replaced
            path.write_text(text, "utf-8", newline="")
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_text(text, "utf-8", newline="")
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise LmtuiError(f"Could not write {path}: {error.strerror}.") from None


def plain_key(key: str) -> str:
    """A key or a column's name, whatever its case, spaces and hyphens."""
    return "_".join(key.lower().replace("-", " ").split())


def check_table_path(path: Path) -> None:
    """Before a long job, whose results would otherwise have nowhere to go."""
    if path.suffix.lower() not in (".json", ".csv"):
        raise LmtuiError(f"End the name of {path} in .json or .csv, for its format.")
    folder = next(each for each in path.expanduser().resolve().parents if each.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise LmtuiError(f"{path} cannot be written. Choose another place.")


def write_table(
    path: Path, document: object, header: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """Results as JSON or as CSV, whichever the file's name asks for."""
    check_table_path(path)
    write_text(path, as_json(document) if path.suffix.lower() == ".json" else as_csv(header, rows))
