"""The messages and commands that were sent: one list, which all running apps share."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from lmtui.util import storage

KIND = "history"
_MOST_ENTRIES = 500


def file_in(state: Path) -> Path:
    return state / "history.json"


def read(state: Path) -> list[str]:
    """Returns the entries, oldest first."""
    return _read(file_in(state))


def add(state: Path, texts: Sequence[str]) -> None:
    with storage.locked(path := file_in(state)):
        _write(path, joined(_read(path), texts))


def joined(earlier: Sequence[str], later: Sequence[str]) -> list[str]:
    """Joins two histories. A text that is in both stands at its later place."""
    return [*(each for each in earlier if each not in later), *later][-_MOST_ENTRIES:]


def forget(state: Path, is_unwanted: Callable[[str], bool]) -> None:
    """Removes entries, also from those that an app has kept apart and not added yet."""
    if not state.is_dir():
        return
    with storage.locked(file_in(state)):
        for path in (file_in(state), *(state / KIND).glob("*.json")):
            entries = _read(path)
            if (kept := [each for each in entries if not is_unwanted(each)]) != entries:
                _write(path, kept)


def _read(path: Path) -> list[str]:
    """Reads one file. A damaged history is an empty one: its messages are in their sessions."""
    with storage.writing(path), suppress(FileNotFoundError, ValueError, msgspec.DecodeError):
        entries: list[str] = storage.decoded(KIND, path.read_bytes(), list[str])
        return entries
    return []


def _write(path: Path, entries: list[str]) -> None:
    storage.write_bytes(path, storage.encoded(KIND, entries), private=True)
