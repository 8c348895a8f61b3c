"""The saved sessions: finding, searching, renaming and deleting them."""

import mmap
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import islice
from pathlib import Path

import msgspec
from msgspec import Struct

from lmtui.backends.prefix_files import delete_prefixes
from lmtui.sessions import history
from lmtui.sessions.branch import join, outline
from lmtui.sessions.journal import Journal, check_header, read_session, try_lock
from lmtui.sessions.records import ModelUsed, TitleRecord, Turn
from lmtui.sessions.served import forget_requests
from lmtui.util import paths, storage
from lmtui.util.errors import LmtuiError
from lmtui.util.files import user_path

_OVERLAP = 64
"""How many tokens before a fork a search takes in, so that a phrase can span the fork."""


class SessionSummary(Struct, frozen=True):
    id: str
    title: str
    model: str
    modified: str
    bytes: int
    path: str
    problem: str | None = None
    """Why it cannot be opened."""
    served: bool = False
    """Whether a server recorded it, and the user has not touched it."""


def saved_sessions(search: str = "", served: bool = True) -> Iterator[SessionSummary]:
    """Yields the saved sessions, newest first. A search looks in the titles and in the text of
    every branch. `served` takes in those that only a server has written."""
    for path in _files(served):
        with suppress(FileNotFoundError):  # deleted by another instance meanwhile
            saved = _summary(path)
            if not search or _holds(saved, search.casefold()):
                yield saved


def find_session(name: str = "last") -> Path:
    """Finds a session by its file, its id or a part of its id, or the last one.

    The last is the user's own, if there is any: a server that runs meanwhile does not displace it.
    """
    if name == "last":
        files = _files(served=False) or _files(served=True)
        if not files:
            raise LmtuiError("No session is saved yet. One starts with the first message you send.")
        return files[0]
    if (path := user_path(name)).is_file():
        return path
    matches = [file for file in _files(served=True) if name in file.stem]
    if len(matches) != 1:
        problem = f"{len(matches)} sessions match" if matches else "No session matches"
        raise LmtuiError(f"{problem} '{name}'. `lmtui sessions` lists their ids.")
    return matches[0]


def rename_session(path: Path, title: str) -> None:
    _take(path).release()
    journal = Journal.open(path)
    journal.session.record(TitleRecord(title))
    journal.close()


def delete_session(path: Path) -> None:
    """Deletes a session. Its messages leave the history too, and so do the commands that were given
    one of them. Its saved prefixes go too, since they hold its text, and so do its
    requests in the server's log."""
    with path.open("rb") as file:
        check_header(path, file.readline(10_000))
    with _take(path):
        turns = storage.read_records(path, Turn)  # even those of a file that is too damaged to open
        texts = {text.strip() for turn in turns for text in (turn.text, turn.system)} - {""}

        def is_its_own(entry: str) -> bool:
            argument = entry.partition(" ")[2] if entry.startswith("/") else ""
            return entry.strip() in texts or argument.strip() in texts

        history.forget(paths.state_dir(), is_its_own)
        if (log := paths.requests_file()).exists():
            with storage.locked(log):
                storage.remove(path)
                forget_requests(lambda entry: entry.session == path.stem)
        else:
            storage.remove(path)
    delete_prefixes(path)  # afterwards, since a model that is saving one then looks for the session


def _take(path: Path) -> storage.Lock:
    if (file := try_lock(path)) is None:
        raise LmtuiError(f"{path.stem} is open in another lmtui, or is read-only. Close it there.")
    return file


def _files(served: bool) -> list[Path]:
    times, folders = {}, [paths.sessions_dir(), *[paths.served_sessions_dir()] * served]
    for path in (path for folder in folders for path in folder.glob("*.jsonl")):
        with suppress(OSError):
            if (status := path.stat()).st_size:
                times[path] = status.st_mtime_ns
    return sorted(times, key=times.__getitem__, reverse=True)


def _summary(path: Path) -> SessionSummary:
    """Reads a summary without parsing the tokens, which are nearly all of the file."""
    status, title, model, problem = path.stat(), "", "", None
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            check_header(path, data.readline())

            def last(kind: str) -> bytes:
                start = data.rfind(f'\n{{"type":"{kind}"'.encode(), 0, data.rfind(b"\n"))
                return data[start : data.find(b"\n", start + 1)] if start > 0 else b""

            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                title = msgspec.json.decode(last("title"), type=TitleRecord).title
                model = msgspec.json.decode(last("model"), type=ModelUsed).model.short_name
    except (LmtuiError, OSError, ValueError) as error:
        problem = str(error)
    modified = datetime.fromtimestamp(status.st_mtime).astimezone().isoformat(timespec="seconds")
    size, served = status.st_size, path.parent == paths.served_sessions_dir()
    return SessionSummary(path.stem, title, model, modified, size, str(path), problem, served)


def _holds(saved: SessionSummary, wanted: str) -> bool:
    if wanted in f"{saved.title}\n{saved.model}\n{saved.id}".casefold():
        return True
    try:
        session = read_session(Path(saved.path))
    except LmtuiError:
        return False
    for stretch in outline(session):
        before = list(islice(session.lineage(stretch.nodes[0].parent), _OVERLAP))
        if wanted in join([*reversed(before), *stretch.nodes]).casefold():
            return True
    return any(wanted in name.casefold() for name in session.names.values())
