"""Reading the user's files."""

import gzip
import os
import re
import sys
import tomllib
import unicodedata
import zlib
from pathlib import Path
from typing import Any

from lmtui.errors import LmtuiError, check_utf8, shortened, warn

STDIN = Path("-")


def user_path(name: str | Path) -> Path:
    """The path that a user's string names, with `~` expanded as a shell would.

    It need not exist, but `exists`, `is_file`, `is_dir` and `resolve` do not raise on it.
    """
    text = str(name)
    if not text:
        raise LmtuiError("The file's name is empty. Give a path.")
    check_utf8(text, "The path")
    if "\0" in text:
        raise LmtuiError(f"The path {shortened(text)!r} holds a NUL character. Remove it.")
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (pathlib's raises on an unknown user)
    try:
        path.absolute().stat()
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        raise LmtuiError(f"Could not use the path {shortened(text)}: {error.strerror}.") from None
    return path


def check_not_a_stream(name: str | Path) -> None:
    """For the app, which would lose its keys to a read of the terminal, or freeze on a pipe."""
    path = user_path(name)
    if path == STDIN or (path.exists() and not path.is_file() and not path.is_dir()):
        raise LmtuiError(f"{name} is not a file. The app reads no pipes or devices.")


def read_text(path: str | Path, megabytes: int) -> str:
    """A text file, gzipped or not, with LF line ends. The limit is on its unpacked size."""
    path = user_path(path)
    name = "Standard input" if path == STDIN else str(path)
    limit = megabytes * 1_000_000
    data = _read_bytes(path, limit + 1)
    if len(data) > limit:
        raise LmtuiError(f"{name} holds more than the limit of {megabytes} MB. Use a part of it.")
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        text = _guessed_text(name, data, error.start)
    if "\0" in text:
        raise LmtuiError(f"{name} is a binary file, not text. Save it as UTF-8 text.")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, megabytes=5)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        message = f"{path} is not valid TOML: {error}."
        if place := re.search(r"\(at line (\d+), column \d+\)$", str(error)):
            line = text.split("\n")[int(place[1]) - 1]
            message += f" That line is {shortened(line)!r}."  # repr shows a no-break space
        raise LmtuiError(message) from None


def plain_key(key: str) -> str:
    """A key or a column's name, whatever its case, spaces, hyphens and Unicode form."""
    return "_".join(unicodedata.normalize("NFC", key).lower().replace("-", " ").split())


def _read_bytes(path: Path, most: int) -> bytes:
    if path == STDIN and sys.stdin is None:
        raise LmtuiError("Standard input is closed. Give the text in a file or an argument.")
    try:
        if path == STDIN:
            return sys.stdin.buffer.read(most)
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            return file.read(most)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise LmtuiError(f"Could not read {path}: {cause}. Check the file and its path.") from None


def _guessed_text(name: str, data: bytes, first_stray: int) -> str:
    """What ftfy makes of bytes that are not UTF-8."""
    import ftfy

    def mended(line: bytes) -> str:
        text, encoding = ftfy.guess_bytes(line)
        return text if encoding.startswith("utf") else ftfy.fix_encoding(text)

    try:
        text, encoding = ftfy.guess_bytes(data)
        if encoding.startswith("utf") or "\0" in text:
            return text
        text = "".join(map(mended, data.splitlines(keepends=True)))  # sound lines stay as they are
    except UnicodeDecodeError as error:
        raise LmtuiError(f"{name} is damaged UTF-16 ({error.reason}). Save it again.") from None
    warn(
        f"{name}, line {len(data[: first_stray + 1].splitlines()):,} is not UTF-8 (byte "
        f"0x{data[first_stray]:02X}). Such bytes were read as {encoding.removeprefix('sloppy-')}. "
        "If that garbles them, save the file as UTF-8."
    )
    return text
