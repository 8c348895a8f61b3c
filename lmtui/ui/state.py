"""Work in progress that is there again at the next start, however the app ended.

Each piece has a folder, with one JSON file for each running instance that has changed it. An
instance takes over the newest file that no other holds, so two never write over each other's work.
"""

import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from lmtui.errors import LmtuiError
from lmtui.sessions.journal import lock

Value = TypeVar("Value")


class Kept(Generic[Value]):
    """One piece of state. While it equals its default, it has no file."""

    def __init__(self, folder: Path, kind: Any, default: Value) -> None:
        self.value = default
        self._folder, self._kind, self._default = folder, kind, default
        self._path = folder / f"{secrets.token_hex(8)}.json"
        self._lock: int | None = None
        self._is_saved = True

    def set(self, value: Value) -> None:
        """This is cheap: the value is encoded and written by the next save."""
        self.value, self._is_saved = value, False

    def restore(self, warn: Callable[[str], None]) -> None:
        for path in _newest_first(self._folder):
            try:
                held = _take_lock(path)
            except OSError:
                held = None  # a read-only folder can still be read
            else:
                if held is None:
                    continue
            try:
                self.value = msgspec.json.decode(path.read_bytes(), type=self._kind)
            except OSError:
                pass  # its last holder removed it just now
            except (ValueError, LmtuiError, RecursionError, msgspec.DecodeError) as error:
                aside = path.with_suffix(".unreadable")
                with suppress(OSError):
                    path.rename(aside)
                warn(f"Earlier work could not be restored ({error}). It is in {aside}.")
            else:
                self._path, self._lock = path, held
                return
            if held is not None:
                os.close(held)

    def save(self) -> None:
        """If this fails, the next call tries again."""
        if self._is_saved:
            return
        if self.value != self._default:
            self._own_a_file()
            _write(self._path, self.value)
        elif self._lock is not None:
            self._path.unlink(missing_ok=True)
        self._is_saved = True

    def copy_to(self, folder: Path) -> None:
        if self.value != self._default:
            _write(folder / self._path.name, self.value)

    def close(self) -> None:
        if self._lock is None:
            return
        with suppress(OSError):
            if not self._path.exists():
                self._path.with_suffix(".lock").unlink()
        os.close(self._lock)
        self._lock = None

    def _own_a_file(self) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        while self._lock is None:
            self._lock = _take_lock(self._path)
            if self._lock is None:
                self._path = self._folder / f"{secrets.token_hex(8)}.json"


class StateStore:
    def __init__(self, folder: Path, warn: Callable[[str], None]) -> None:
        self.folder, self._warn = folder, warn
        self._pieces: dict[str, Kept[Any]] = {}

    def keep(self, name: str, kind: Any, default: Value) -> Kept[Value]:
        """The piece of this name, as an earlier run left it. `kind` is its type, for msgspec."""
        if name not in self._pieces:
            self._pieces[name] = Kept(self.folder / name, kind, default)
            self._pieces[name].restore(self._warn)
        return self._pieces[name]

    def save(self) -> None:
        """One piece that cannot be written does not hold up the others."""
        cause = None
        for piece in self._pieces.values():
            try:
                piece.save()
            except OSError as error:
                cause = error.strerror
            except UnicodeEncodeError:
                cause = "it holds a name or a text that is not UTF-8"
        if cause:
            raise LmtuiError(f"Your work is not being saved to {self.folder}: {cause}.")

    def copy_to(self, folder: Path) -> None:
        """Raises OSError."""
        for name, piece in self._pieces.items():
            piece.copy_to(folder / name)

    def close(self) -> None:
        for piece in self._pieces.values():
            piece.close()


def _newest_first(folder: Path) -> list[Path]:
    times = {}
    with suppress(OSError):
        for path in folder.glob("*.json"):
            with suppress(FileNotFoundError):
                times[path] = path.stat().st_mtime_ns
    return sorted(times, key=times.__getitem__, reverse=True)


def _take_lock(path: Path) -> int | None:
    """The lock is a file of its own, because each save replaces the file that it guards."""
    file = os.open(path.with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o600)
    if lock(file):
        return file
    os.close(file)
    return None


def _write(path: Path, value: object) -> None:
    """The file is either as it was or complete, and only its owner can read it."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    try:
        partial.touch(0o600)
        partial.write_bytes(msgspec.json.encode(value))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
