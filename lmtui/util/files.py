"""Reading the user's files."""

import gzip
import os
import re
import sys
import tomllib
import unicodedata
import zlib
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from pathlib import Path
from typing import Any

from lmtui.util.errors import LmtuiError, check_utf8, shortened, warn

STDIN = Path("-")


def user_path(name: str | Path) -> Path:
    """Returns the path that a user's string names, with `~` expanded as a shell would.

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
    """Refuses a pipe or a device, on which the app would freeze or lose its keys."""
    path = user_path(name)
    if path == STDIN or (path.exists() and not path.is_file() and not path.is_dir()):
        raise LmtuiError(f"{name} is not a file. The app reads no pipes or devices.")


def read_text(path: str | Path, megabytes: int) -> str:
    """Reads a text file, gzipped or not, with LF line ends. The limit is on its unpacked size."""
    from bs4.dammit import UnicodeDammit

    path = user_path(path)
    name = "Standard input" if path == STDIN else str(path)
    limit = megabytes * 1_000_000
    data = _read_bytes(path, limit + 1)
    if len(data) > limit:
        raise LmtuiError(f"{name} holds more than the limit of {megabytes} MB. Use a part of it.")
    if data in (b"", BOM_UTF8, BOM_UTF16_LE, BOM_UTF16_BE):
        return ""  # UnicodeDammit takes an empty text for a failure, and logs that
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    text = decoded.unicode_markup or ""
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise LmtuiError(
            f"{name} is a binary file, not text: line {line:,} holds a NUL. Save it as UTF-8 text."
        )
    is_declared = decoded.original_encoding == decoded.detector.sniffed_encoding  # by a BOM
    if not is_declared or decoded.contains_replacement_characters:
        _report_strays(name, data, str(decoded.original_encoding))
    return text.replace("\r\n", "\n").replace("\r", "\n")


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
    """Normalizes the case, spaces, hyphens and Unicode form of a key or a column's name."""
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


def _report_strays(name: str, data: bytes, encoding: str) -> None:
    """Warns of another encoding. Refuses UTF-8 with stray bytes, whose accents were garbled."""
    try:
        data.decode()
    except UnicodeDecodeError as error:
        line = len(data[: error.start + 1].splitlines())
        fault = f"{name}, line {line:,} is not UTF-8 (byte 0x{data[error.start]:02X})"
        sound = data.decode(errors="ignore")
        accents = len(sound) - len(sound.encode("ascii", "ignore"))
        if 3 * accents >= len(data) - len(sound.encode()):  # more than would pass by chance
            raise LmtuiError(
                f"{fault}, though other text in it is. Mend that line, and save it as UTF-8."
            ) from None
        warn(f"{fault}, so it was read as {encoding}. If that garbles it, save it as UTF-8.")
