"""A session's file: JSON Lines, appended to as the session grows, by one process at a time."""

import os
import secrets
from datetime import datetime
from pathlib import Path

import msgspec

from lmtui.sessions.records import FORMAT, HeadRecord, Record, SessionHeader
from lmtui.sessions.served import keep
from lmtui.sessions.tree import Session
from lmtui.util import paths, storage
from lmtui.util.errors import LmtuiError

MAX_MEGABYTES = 1000

_read_record = msgspec.json.Decoder(Record).decode


class _Version(msgspec.Struct):
    """All that every format has in common."""

    type: str
    format: int


class Journal:
    """Saves what is added to a session. Nothing is written until something is added."""

    def __init__(self, session: Session, path: Path | None = None, saved: bytes = b"") -> None:
        self.session = session
        self.path = path or _new_path()
        self._saved = saved
        """What the file held when it was read, in whole lines."""
        self._header = b"" if saved else header_line()
        self._pending = bytearray()
        self._head: HeadRecord | None = None
        self._file: storage.Lock | None = None
        session.on_record = self._add

    @classmethod
    def open(cls, path: Path) -> "Journal":
        """Opens a session to go on with. A served one becomes the user's own, at another path."""
        session, saved = _read(path := keep(path))
        return cls(session, path, saved)

    def flush(self) -> None:
        """Writes the records. If this fails, nothing is dropped: the next call tries again."""
        self._write_head()
        try:
            if self._pending and self._file is None:
                self._file = self._take_file()
            while self._pending and self._file is not None:
                del self._pending[: os.write(self._file.descriptor, self._pending)]
        except OSError as error:
            folder = self.path.parent
            raise LmtuiError(
                f"The session is not being saved to {folder}: {error.strerror}."
            ) from None

    def close(self) -> None:
        """Closes it. If the last records cannot be written, this fails, and the journal stays
        open."""
        self.flush()
        if self._file is not None:
            self._file.release()
        self._file = None

    def copy_to(self, folder: Path) -> None:
        """Copies the whole session, with what could not be saved. Raises OSError."""
        self._write_head()
        saved = self._header + self._saved
        if self._file is not None:
            saved = os.pread(self._file.descriptor, os.fstat(self._file.descriptor).st_size, 0)
        with storage.replacing(folder / _new_path().name, private=True) as copy:
            copy.write_bytes(saved + self._pending)

    def _add(self, record: Record) -> None:
        """Adds a record. Of several moves in a row, only the last is written."""
        if isinstance(record, HeadRecord):
            self._head = record
            return
        self._write_head()
        self._pending += msgspec.json.encode(record) + b"\n"

    def _write_head(self) -> None:
        if self._head:
            self._pending += msgspec.json.encode(self._head) + b"\n"
        self._head = None

    def _take_file(self) -> storage.Lock:
        """Locks the file. A file that another instance holds, or has changed since, is theirs: we
        write a copy."""
        if self._saved:
            if held := try_lock(self.path):
                file = held.descriptor
                unread = os.pread(file, 1 << 24, len(self._saved))
                if os.fstat(file).st_size >= len(self._saved) and b"\n" not in unread:
                    os.ftruncate(file, len(self._saved))  # drops a torn last line
                    return held
                held.release()
            self.path = _new_path()
        while self.path.exists() or not (held := storage.Lock.take(self.path, create=True)):
            self.path = _new_path()
        self._pending[:0] = self._header + self._saved
        return held


def new_id() -> str:
    return f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def header_line() -> bytes:
    created = datetime.now().astimezone().isoformat(timespec="seconds")
    return msgspec.json.encode(SessionHeader(FORMAT, created)) + b"\n"


def read_session(path: Path) -> Session:
    return _read(path)[0]


def try_lock(path: Path) -> storage.Lock | None:
    """Returns the file, open and ours alone, unless it is in use or cannot be written."""
    try:
        return storage.Lock.take(path)
    except OSError:
        return None


def check_header(path: Path, line: bytes) -> None:
    try:
        version = msgspec.json.decode(line, type=_Version)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        version = None
    if version is None or version.type != "session":
        raise LmtuiError(
            f"{path} is not an lmtui session: its first line is not a session's header."
        )
    if version.format > FORMAT:
        raise LmtuiError(
            f"{path} has format {version.format}, and this lmtui reads up to format {FORMAT}. "
            "Update lmtui to open it. The file was left as it is."
        )


def _read(path: Path) -> tuple[Session, bytes]:
    try:
        if path.stat().st_size > MAX_MEGABYTES * 1_000_000:
            raise LmtuiError(f"{path} is larger than a session's limit of {MAX_MEGABYTES:,} MB.")
        data = path.read_bytes()
    except OSError as error:
        raise LmtuiError(f"Could not read {path}: {error.strerror}.") from None
    view, session = memoryview(data), Session()
    start = data.find(b"\n") + 1
    check_header(path, data[:start].removeprefix(b"\xef\xbb\xbf"))
    number = 1
    while end := data.find(b"\n", start) + 1:  # a last line with no end was torn, and is left out
        number += 1
        try:
            if str(view[start:end], "utf-8").strip():  # the bars are not parsed until shown
                session.apply(_read_record(view[start:end]))
        except (LookupError, ValueError, LmtuiError, RecursionError, msgspec.DecodeError) as error:
            cause = (
                "it refers to a line that is missing" if isinstance(error, LookupError) else error
            )
            raise LmtuiError(
                f"Line {number} of {path} is damaged ({cause}). The file was left as it is. "
                f"Its first {number - 1} lines, saved as a file of their own, will open."
            ) from None
        start = end
    return session, data[:start]


def _new_path() -> Path:
    return paths.sessions_dir() / f"{new_id()}.jsonl"
