"""The experiment that the app is running, noted so that the next start can go on with it."""

from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from lmtui import paths
from lmtui.errors import LmtuiError
from lmtui.fewshot.design import Design
from lmtui.models.options import ModelOptions
from lmtui.storage import write_text


class Pending(Struct, frozen=True):
    design: Design
    models: list[ModelOptions]


def exists() -> bool:
    return _path().is_file()


def note(pending: Pending) -> None:
    with suppress(LmtuiError):  # a disk that cannot be written costs only the offer
        write_text(_path(), msgspec.json.encode(pending).decode())


def read() -> Pending | None:
    try:
        return msgspec.json.decode(_path().read_bytes(), type=Pending)
    except (OSError, ValueError, msgspec.DecodeError, LmtuiError):
        return None


def clear() -> None:
    with suppress(OSError):
        _path().unlink()


def _path() -> Path:
    return paths.experiments_dir() / "pending.json"
