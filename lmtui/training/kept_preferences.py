"""The user's own preferences. Chats and raw texts have a file each, since TRL reads no mixture."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import structs

from lmtui.training.preferences import Preference, from_row, read_preferences
from lmtui.util import storage
from lmtui.util.errors import LmtuiError, warn

_CHAT, _TEXT = "chat.jsonl", "text.jsonl"


def read(folder: Path) -> list[Preference]:
    pairs = []
    for path in (folder / _CHAT, folder / _TEXT):
        whole, damaged = _read(path)
        pairs += whole
        if damaged:
            warn(f"{len(damaged)} of the lines of {path} cannot be read. The others are listed.")
    return pairs


def add(folder: Path, pair: Preference) -> None:
    """Saves a pair, in the place of an earlier choice between the same two answers."""
    reverse = structs.replace(
        pair,
        chosen=pair.rejected,
        rejected=pair.chosen,
        chosen_calls=pair.rejected_calls,
        rejected_calls=pair.chosen_calls,
    )
    _change(_file_of(folder, pair), (pair, reverse), [pair])


def remove(folder: Path, pair: Preference) -> None:
    _change(_file_of(folder, pair), [pair], [])


def _file_of(folder: Path, pair: Preference) -> Path:
    return folder / (_TEXT if isinstance(pair.prompt, str) else _CHAT)


def _change(path: Path, removed: Collection[Preference], added: list[Preference]) -> None:
    """Rewrites the file. Damaged lines are set aside, which leaves a file that other programs can
    read."""
    with storage.locked(path):
        pairs, damaged = _read(path)
        if damaged:
            aside = path.with_suffix(".unreadable")
            with storage.writing(aside), storage.open_to_append(aside) as file:
                file.writelines(line + b"\n" for line in damaged)
            warn(f"{len(damaged)} of the lines of {path} could not be read. See {aside}.")
        rows = [each.as_row() for each in pairs if each not in removed]
        rows += [each.as_row() for each in added]
        storage.write_bytes(path, msgspec.json.Encoder().encode_lines(rows), private=True)


def _read(path: Path) -> tuple[list[Preference], list[bytes]]:
    """Returns the pairs, and the lines that are none."""
    if not path.is_file() or not path.stat().st_size:
        return [], []
    with suppress(LmtuiError):
        return [structs.replace(each, place="") for each in read_preferences(path)], []
    with storage.writing(path):
        lines = path.read_bytes().splitlines()
    pairs, damaged = [], []
    for line in filter(bytes.strip, lines):
        try:
            pairs.append(from_row("", msgspec.json.decode(line.decode("utf-8-sig"))))
        except (ValueError, RecursionError, msgspec.DecodeError, LmtuiError):
            damaged.append(line)
    return pairs, damaged
