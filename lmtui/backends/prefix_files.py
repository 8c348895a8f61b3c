"""Prefixes of the KV cache as files. Each session has a folder of them, which goes when it does.

A file is a line of JSON, the engine's bytes, and the CRC-32 of both. An engine trusts what it is
given, so nothing reaches one before that sum has been checked.
"""

import os
import shutil
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from lmtui.text.tokenizer import common_prefix
from lmtui.util import paths, storage
from lmtui.util.errors import LmtuiError

_LONGEST_HEADER = 32 << 20
_ABANDONED_SECONDS = 600
"""An unfinished file that nothing has written to for this long was left by a kill."""


class CacheSnapshot(NamedTuple):
    """A copy of an engine's cache, in main memory."""

    parts: list[bytearray]
    layout: Any = None
    """What else the engine needs to restore it, as plain JSON values."""
    stops: tuple[int, ...] = ()
    """For a cache that cannot be cut, the lengths from which it can go on."""


class Header(Struct, frozen=True, kw_only=True):
    """What a snapshot holds."""

    key: str
    """A hash of all that decides the logits, besides the ids."""
    model: str
    ids: list[int]
    images_end: int
    stops: tuple[int, ...]
    layout: Any
    sizes: list[int]

    def covers(self, ids: list[int]) -> int:
        """Returns how many of `ids` need no pass once it is restored."""
        shared = common_prefix(self.ids, ids)
        if self.stops:
            shared = max((stop for stop in self.stops if stop <= shared), default=0)
        return shared if shared >= self.images_end else 0


class Prefix(NamedTuple):
    header: Header
    parts: list[bytearray]


class SavedPrefix(Struct, frozen=True):
    """A file, as `lmtui cache` lists it. One that is damaged or unfinished has no tokens."""

    session: str
    model: str
    tokens: int
    bytes: int
    path: str

    @property
    def name(self) -> str:
        return f"{self.session} {self.model}".strip()


def path_for(session: Path, key: str) -> Path:
    return paths.prefixes_dir() / session.name / f"{key}.kv"


def headers(key: str) -> Iterator[tuple[Path, Header]]:
    """Yields every session's file for this key."""
    with suppress(OSError):
        for path in paths.prefixes_dir().glob(f"*/{key}.kv"):
            if (header := read_header(path)) and header.key == key:
                yield path, header


def read_header(path: Path) -> Header | None:
    with (
        suppress(OSError, ValueError, RecursionError, msgspec.DecodeError),
        path.open("rb") as file,
    ):
        return msgspec.json.decode(file.readline(_LONGEST_HEADER), type=Header)
    return None


def read(path: Path, header: Header) -> Prefix | None:
    """Reads the file that has this header. A damaged one is removed, so that it is saved again."""
    line = _line(header)
    with suppress(OSError), path.open("rb") as file:
        size = len(line) + sum(header.sizes) + 4
        is_whole = os.fstat(file.fileno()).st_size == size and min(header.sizes, default=0) >= 0
        if is_whole and file.read(len(line)) == line:
            parts = [bytearray(each) for each in header.sizes]
            for part in parts:
                file.readinto(part)
            if file.read() == _checksum([line, *parts]):
                with suppress(OSError):
                    os.utime(path)  # the least recently used goes first
                return Prefix(header, parts)
        if read_header(path) == header:  # or else another instance has just replaced it
            path.unlink()
    return None


def write(session: Path, prefix: Prefix, budget: int) -> None:
    """Saves a session's prefix, and keeps all files within `budget` bytes. A disk that is full or
    read-only costs only the time to read the text again."""
    chunks: list[bytes | bytearray] = [_line(prefix.header), *prefix.parts]
    path, size = path_for(session, prefix.header.key), sum(map(len, chunks)) + 4
    with suppress(OSError, LmtuiError):
        storage.make_folder(paths.prefixes_dir())
        if size > budget or shutil.disk_usage(paths.prefixes_dir()).free < 2 * size:
            return  # the sessions may be on this disk too
        with storage.replacing(path) as partial, partial.open("wb") as file:
            file.writelines([*chunks, _checksum(chunks)])
        if not session.exists():  # it was deleted meanwhile
            delete_prefixes(session)
        _trim(budget)


def saved_prefixes() -> list[SavedPrefix]:
    """Lists the files, the most recently used first."""
    found = []
    for path, status in _files():
        header = read_header(path) if path.suffix == ".kv" else None
        model, tokens = (header.model, len(header.ids)) if header else ("", 0)
        found.append(SavedPrefix(path.parent.stem, model, tokens, status.st_size, str(path)))
    return found


def remove_prefixes(files: Iterable[SavedPrefix]) -> None:
    for file in files:
        _remove(Path(file.path))


def delete_prefixes(session: Path) -> None:
    """Deletes all that was saved for a session."""
    for path in (paths.prefixes_dir() / session.name).glob("*"):
        _remove(path)


def _trim(budget: int) -> None:
    for path, status in _files():
        if path.suffix != storage.PARTIAL:
            budget -= status.st_size
            if budget < 0:
                _remove(path)
        elif status.st_mtime < time.time() - _ABANDONED_SECONDS:
            _remove(path)


def _files() -> list[tuple[Path, os.stat_result]]:
    found = []
    for path in paths.prefixes_dir().glob("*/*"):
        with suppress(FileNotFoundError):  # another instance removed it
            found.append((path, path.stat()))
    return sorted(found, key=lambda each: -each[1].st_mtime_ns)


def _remove(path: Path) -> None:
    storage.remove(path)
    with suppress(OSError):  # it holds others
        path.parent.rmdir()


def _line(header: Header) -> bytes:
    return msgspec.json.encode(header) + b"\n"


def _checksum(chunks: Iterable[bytes | bytearray]) -> bytes:
    value = 0
    for chunk in chunks:
        value = zlib.crc32(chunk, value)
    return value.to_bytes(4, "little")
