"""The user's own preferences. Chats and raw texts have a file each, since TRL reads no mixture."""

from pathlib import Path

import msgspec
from msgspec import structs

from lmtui.storage import write_bytes
from lmtui.tuning.preferences import Preference, read_preferences

_CHAT, _TEXT = "chat.jsonl", "text.jsonl"


def read(folder: Path) -> list[Preference]:
    return [*_read(folder / _CHAT), *_read(folder / _TEXT)]


def add(folder: Path, pair: Preference) -> None:
    """It takes the place of an earlier choice between the same two answers."""
    reverse = structs.replace(pair, chosen=pair.rejected, rejected=pair.chosen)
    path = _file_of(folder, pair)
    _write(path, [*(each for each in _read(path) if each not in (pair, reverse)), pair])


def remove(folder: Path, pair: Preference) -> None:
    path = _file_of(folder, pair)
    _write(path, [each for each in _read(path) if each != pair])


def _file_of(folder: Path, pair: Preference) -> Path:
    return folder / (_TEXT if isinstance(pair.prompt, str) else _CHAT)


def _read(path: Path) -> list[Preference]:
    if not path.is_file() or not path.stat().st_size:
        return []
    return [structs.replace(each, place="") for each in read_preferences(path)]


def _write(path: Path, pairs: list[Preference]) -> None:
    write_bytes(path, b"".join(msgspec.json.encode(each.as_row()) + b"\n" for each in pairs))
