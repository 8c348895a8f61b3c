"""Writing files."""

import os
import secrets
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from lmtui.errors import LmtuiError, check_utf8, shortened
from lmtui.files import user_path
from lmtui.tables import as_csv, as_json


def write_text(path: Path, text: str) -> None:
    check_utf8(text, f"The text for {user_path(path)}")
    write_bytes(path, text.encode())


def write_bytes(path: Path, data: bytes) -> None:
    """The file is either untouched or complete."""
    path = user_path(path)
    target = path.resolve()
    partial = target.parent / f".lmtui-{secrets.token_hex(4)}.partial"
    try:
        if path.exists() and not path.is_file():  # a device or a pipe must not be replaced
            path.write_bytes(data)
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(data)
            if target.exists():
                shutil.copymode(target, partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise LmtuiError(f"Could not write {shortened(str(path))}: {error.strerror}.") from None


def check_writable(path: Path) -> None:
    """Before a long job, whose results would otherwise have nowhere to go."""
    path = user_path(path)
    if path.exists() and not path.is_file():
        can_write = not path.is_dir() and os.access(path, os.W_OK)
    else:
        folder = next(each for each in path.resolve().parents if each.exists())
        is_protected = path.exists() and not os.access(path, os.W_OK)
        can_write = folder.is_dir() and os.access(folder, os.W_OK) and not is_protected
        for part in path.resolve().relative_to(folder).parts:
            user_path(folder / part)  # under a missing folder, a name's length goes unchecked
    if not can_write:
        raise LmtuiError(f"{path} cannot be written. Choose another place.")


def check_table_path(path: Path) -> None:
    if path.suffix.lower() not in (".json", ".csv"):
        raise LmtuiError(
            f"End the name of {shortened(str(path))} in .json or .csv, for its format."
        )
    check_writable(path)


def write_table(
    path: Path, document: object, header: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """Results as JSON or as CSV, whichever the file's name asks for."""
    check_table_path(path)
    write_text(path, as_json(document) if path.suffix.lower() == ".json" else as_csv(header, rows))
