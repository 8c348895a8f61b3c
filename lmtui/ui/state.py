"""Work in progress that is there again at the next start, however the app ended.

Each piece has a folder, with one JSON file for each running instance that has changed it, so two
never write over each other's work. An instance takes over the newest file that no other holds,
and merges into it what other instances have left.
"""

import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from lmtui.util import storage, upgrades
from lmtui.util.errors import LmtuiError

Value = TypeVar("Value")


class Persisted(Generic[Value]):
    """One piece of state. While it equals its default, it has no file.

    Lists and dicts are merged, and so is any value with a method `merged(older)`. Of other values
    the newest is taken, and the rest stay for later instances.
    """

    def __init__(self, folder: Path, kind: Any, default: Value) -> None:
        self.value = default
        self._folder, self._kind, self._default = folder, kind, default
        self._locks: dict[Path, storage.Lock] = {}
        """Of the files that this instance holds: its own, then those that were merged into it."""
        self._is_saved = True

    def set(self, value: Value) -> None:
        """Changes the value, cheaply: the next save encodes and writes it."""
        self.value, self._is_saved = value, False

    def restore(self, warn: Callable[[str], None]) -> None:
        is_first = True
        for path in _newest_first(self._folder):
            if not is_first and not _can_merge(self.value):
                return
            try:
                if (lock := storage.Lock.take(storage.lock_file(path))) is None:
                    continue
            except OSError:
                lock = None  # a read-only folder can still be read
            if (value := self._read(path, warn)) is None:
                if lock:
                    lock.release()
                continue
            self.value = value if is_first else _merged(self.value, value)
            if lock:
                self._locks[path], self._is_saved = lock, is_first
            is_first = False

    def save(self) -> None:
        """Writes the value if it has changed. After an OSError, the next call tries again."""
        if self._is_saved:
            return
        own = None if self.value == self._default else self._own_file()
        if own:
            self._write(own)
        for path in [each for each in self._locks if each != own]:
            path.unlink(missing_ok=True)
            self._locks.pop(path).release()
        self._is_saved = True

    def copy_to(self, folder: Path) -> None:
        if self.value != self._default:
            self._write(_new_file(folder))

    def close(self) -> None:
        while self._locks:
            self._locks.popitem()[1].release()

    def _read(self, path: Path, warn: Callable[[str], None]) -> Value | None:
        try:
            value: Value = storage.decoded(self._folder.name, path.read_bytes(), self._kind)
        except OSError:
            return None  # its last holder removed it just now
        except upgrades.NewerFormatError as error:
            warn(str(error))
            return None
        except (ValueError, LmtuiError, RecursionError, msgspec.DecodeError) as error:
            aside = path.with_suffix(".unreadable")
            with suppress(OSError):
                path.rename(aside)
            warn(f"Earlier work could not be restored ({error}). It is in {aside}.")
            return None
        return value

    def _write(self, path: Path) -> None:
        with storage.replacing(path, private=True) as partial:
            partial.write_bytes(storage.encoded(self._folder.name, self.value))

    def _own_file(self) -> Path:
        while not self._locks:
            if lock := storage.Lock.take(storage.lock_file(path := _new_file(self._folder))):
                self._locks[path] = lock
        return next(iter(self._locks))


class StateStore:
    def __init__(self, folder: Path, warn: Callable[[str], None]) -> None:
        self.folder, self._warn = folder, warn
        self._pieces: dict[str, Persisted[Any]] = {}
        upgrades.move_old_files(folder)

    def persist(self, name: str, kind: Any, default: Value) -> Persisted[Value]:
        """Returns the piece of this name, as earlier runs left it. `kind` is its msgspec type."""
        if name not in self._pieces:
            self._pieces[name] = Persisted(self.folder / name, kind, default)
            self._pieces[name].restore(self._warn)
        return self._pieces[name]

    def save(self) -> None:
        """Writes the pieces that have changed. One that fails does not hold up the others."""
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
        """Writes a copy of every piece under another folder. Raises OSError."""
        for name, piece in self._pieces.items():
            piece.copy_to(folder / name)

    def close(self) -> None:
        for piece in self._pieces.values():
            piece.close()


def _can_merge(value: object) -> bool:
    return isinstance(value, dict | list | tuple) or hasattr(value, "merged")


def _merged(newer: Any, older: Any) -> Any:
    if isinstance(newer, dict):
        return older | newer
    if isinstance(newer, list | tuple):
        return type(newer)([*(each for each in older if each not in newer), *newer])
    return newer.merged(older)


def _new_file(folder: Path) -> Path:
    return folder / f"{secrets.token_hex(8)}.json"


def _newest_first(folder: Path) -> list[Path]:
    times = {}
    with suppress(OSError):
        for path in folder.glob("*.json"):
            with suppress(FileNotFoundError):
                times[path] = path.stat().st_mtime_ns
    return sorted(times, key=times.__getitem__, reverse=True)
