"""Whose a served session is, and its lines in the log of requests.

Only servers write in `sessions/served/`, and the cap on their recording drops only what is there.
A session that the user opens moves up to `sessions/`, where no server writes. Each change to that
folder or to the log is made under the log's lock.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from lmtui.util import paths, storage


class _Miss(msgspec.Struct):
    earlier: str


class LogEntry(msgspec.Struct):
    """A part of a line of the log. The live file's first line has the id too."""

    id: str
    session: str = ""
    arrived: float = 0.0
    miss: _Miss | None = None


def served_path(session: str) -> Path:
    return paths.served_sessions_dir() / f"{session}.jsonl"


def kept_path(session: str) -> Path:
    return paths.sessions_dir() / f"{session}.jsonl"


def path_of(session: str) -> Path | None:
    """Returns the file of a session that was served, wherever it is now."""
    places = (served_path(session), kept_path(session)) if session else ()
    return next(filter(Path.exists, places), None)


def is_served(path: Path) -> bool:
    return path.resolve().parent == paths.served_sessions_dir().resolve()


def keep(path: Path) -> Path:
    """Makes a served session the user's own, and returns its new path. Any other stays as it is."""
    if not is_served(path):
        return path
    kept = kept_path(path.resolve().stem)
    with storage.locked(paths.requests_file()), storage.writing(kept):
        if not kept.exists():
            with suppress(FileNotFoundError):
                path.resolve().rename(kept)
    return kept


def forget_requests(is_gone: Callable[[LogEntry], bool]) -> None:
    """Takes requests out of the log and the live file, with what later misses quote of them.

    The caller holds the log's lock.
    """
    log, live = paths.requests_file(), paths.live_request_file()
    decode, lines, gone = msgspec.json.Decoder(LogEntry).decode, [], set()
    with storage.writing(log), suppress(FileNotFoundError), log.open("rb") as file:
        for line in file:
            with suppress(msgspec.DecodeError, UnicodeDecodeError):  # a torn line goes too
                if is_gone(entry := decode(line)):
                    gone.add(entry.id)
                elif entry.miss and entry.miss.earlier in gone:
                    whole = msgspec.json.decode(line)
                    whole["miss"]["was"] = ""
                    lines.append(msgspec.json.encode(whole) + b"\n")
                else:
                    lines.append(line)
    if gone:
        storage.write_bytes(log, b"".join(lines))
        with suppress(OSError, msgspec.DecodeError), live.open("rb") as file:
            if decode(file.readline()).id in gone:
                live.unlink()
