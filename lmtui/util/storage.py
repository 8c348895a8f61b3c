"""Writing files: atomically, under a lock where they are shared, and privately where they are ours.

Whatever lies in one of lmtui's own folders is readable by its owner alone, under any umask. A file
anywhere else follows the umask. `lmtui.util.overwriting` decides what may be replaced there.
What lmtui stores for itself is marked with its kind and version, and is upgraded as it is read.
"""

import fcntl
import os
import secrets
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

import msgspec

from lmtui.util import paths, upgrades
from lmtui.util.errors import LmtuiError, check_utf8, shortened
from lmtui.util.files import user_path

Record = TypeVar("Record")

PARTIAL = ".partial"
"""How the name of an unfinished file or folder ends."""
_LOCK = ".lock"
_WAIT_SECONDS = 10.0


class _Mark(msgspec.Struct):
    kind: str
    version: int


class _Marked(msgspec.Struct):
    lmtui: _Mark
    value: msgspec.Raw = msgspec.Raw()
    """An output has none: its fields stand beside its mark."""


def encoded(kind: str, value: object) -> bytes:
    """Encodes a value as one line of JSON, under its mark."""
    data = msgspec.json.encode({"lmtui": _Mark(kind, upgrades.VERSION), "value": value})
    return paths.with_paths_changed(data, paths.stored_name)


def decoded(kind: str, data: bytes, type: Any) -> Any:
    """Decodes the value in marked JSON of any version so far. Raises msgspec's errors too."""
    version = 0
    with suppress(msgspec.ValidationError):
        marked = msgspec.json.decode(data, type=_Marked)
        version, data = marked.lmtui.version, bytes(marked.value) or data
    data = upgrades.upgraded(kind, version, data)
    return msgspec.json.decode(paths.with_paths_changed(data, paths.stored_path), type=type)


def protect_own_folders() -> None:
    """Closes lmtui's folders to other users, if they were made open."""
    for root in paths.own_folders():
        _protect(root)


def make_folder(folder: Path, private: bool = False) -> None:
    """Makes a folder and its parents. Raises OSError."""
    if root := _own_root(folder):
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        _protect(root)
        for each in reversed(folder.relative_to(root).parents):
            (root / each).mkdir(mode=0o700, exist_ok=True)
    folder.mkdir(mode=0o700 if root or private else 0o777, parents=True, exist_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns an OSError into an error that names `path`."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise LmtuiError(f"Could not write {shortened(str(path))}: {cause}.") from None


@contextmanager
def replacing(path: Path, private: bool = False) -> Iterator[Path]:
    """Gives a file to write, which then takes the place of `path` whole. Raises OSError.

    A replaced file keeps its permissions. A device or a pipe is given as it is.
    """
    if path.exists() and not path.is_file():
        yield path
        return
    private, target = private or bool(_own_root(path)), path.resolve()
    make_folder(path.parent, private)
    target.parent.mkdir(parents=True, exist_ok=True)  # where a link leads
    partial = target.with_name(f".lmtui-{secrets.token_hex(4)}{PARTIAL}")
    try:
        partial.touch(0o600 if private else 0o666, exist_ok=False)
        if target.exists() and not private:
            shutil.copymode(target, partial)
        yield partial
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def replacing_folder(folder: Path, first: str = "") -> Iterator[Path]:
    """Gives a folder to fill, for one writer at a time. Raises OSError.

    If `folder` is new, it appears whole. Otherwise each file replaces its namesake there whole,
    starting with the one named `first`, and other files stay.
    """
    is_new = not folder.exists()
    partial = folder.with_name(f".{folder.name[:200]}{PARTIAL}") if is_new else folder / PARTIAL
    try:
        shutil.rmtree(partial, ignore_errors=True)  # what a killed run left
        make_folder(partial)
        yield partial
        files = sorted(filter(Path.is_file, partial.rglob("*")), key=lambda it: it.name != first)
        for file in files:
            with suppress(OSError):  # safetensors ignores the umask; some disks have no modes
                file.chmod(partial.stat().st_mode & 0o666)
        if is_new:
            partial.replace(folder)
        else:
            for file in files:
                make_folder((target := folder / file.relative_to(partial)).parent)
                file.replace(target)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def write_bytes(path: Path, data: bytes, private: bool = False) -> None:
    """Writes a file, which is left either untouched or complete."""
    path = user_path(path)
    with writing(path), replacing(path, private) as partial:
        partial.write_bytes(data)


def write_text(path: Path, text: str) -> None:
    check_utf8(text, f"The text for {user_path(path)}")
    write_bytes(path, text.encode())


def copy_file(source: Path, target: Path) -> None:
    """Copies a file of any size. `target` is left either untouched or complete."""
    with (
        writing(target),
        replacing(target) as partial,
        source.open("rb") as whole,
        partial.open("wb") as copy,
    ):
        shutil.copyfileobj(whole, copy)


def remove(path: Path) -> None:
    """Deletes a file, if it exists."""
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise LmtuiError(f"Could not delete {path}: {error.strerror}.") from None


def open_to_append(path: Path) -> IO[bytes]:
    """Opens a private log, and makes it if need be. Raises OSError."""
    make_folder(path.parent, private=True)
    return os.fdopen(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab")


class Lock:
    """An exclusive lock on a file or a folder. It ends with its process, however that ends.

    A path that ends in .lock is a lock file, which exists only while it is held or after a kill.
    On a file system that has no locks, everyone gets the lock.
    """

    def __init__(self, path: Path, descriptor: int) -> None:
        self.path = path
        self.descriptor = descriptor
        """Of a file, it is open for reading and appending."""

    @classmethod
    def take(cls, path: Path, create: bool = False) -> "Lock | None":
        """Takes the lock, or returns None if someone else holds it. Raises OSError."""
        flags = os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_APPEND
        if create or path.name.endswith(_LOCK):
            make_folder(path.parent)
            flags |= os.O_CREAT
        while True:
            descriptor = os.open(path, flags, 0o600)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(descriptor)
                return None
            except OSError:
                return cls(path, descriptor)
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), path.stat()):
                    return cls(path, descriptor)
            os.close(descriptor)  # its last holder removed or replaced it meanwhile

    def release(self) -> None:
        if self.path.name.endswith(_LOCK):
            with suppress(OSError):
                self.path.unlink()
        os.close(self.descriptor)

    def __enter__(self) -> "Lock":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def lock_file(path: Path) -> Path:
    """Names the lock for a file that gets replaced, and so cannot carry a lock itself."""
    return path.with_suffix(_LOCK)


def is_locked(path: Path) -> bool:
    """Whether someone holds the lock on `path`."""
    with suppress(OSError):
        if path.exists():
            if (lock := Lock.take(path)) is None:
                return True
            lock.release()
    return False


def locked(path: Path, on_wait: Callable[[], None] | None = None) -> Lock:
    """Waits for the lock file of `path`: use it in a `with` around a read, a change and a write.

    With `on_wait`, which is called five times a second, it waits for as long as it takes.
    """
    deadline = time.monotonic() + _WAIT_SECONDS
    with writing(path):
        while (lock := Lock.take(lock_file(path))) is None:
            if on_wait:
                on_wait()
            elif time.monotonic() > deadline:
                raise LmtuiError(f"Another lmtui holds {path}. Let it go on, or close it.")
            time.sleep(0.2 if on_wait else 0.005)
    return lock


def append_record(path: Path, record: object) -> None:
    """Adds a line to a private JSON Lines file. A torn last line is ended first."""
    line = msgspec.json.encode(record) + b"\n"
    with locked(path), writing(path), open_to_append(path) as file, path.open("rb") as saved:
        size = os.fstat(saved.fileno()).st_size
        is_torn = size and os.pread(saved.fileno(), 1, size - 1) != b"\n"
        file.write(b"\n" + line if is_torn else line)


def read_records(path: Path, kind: type[Record]) -> Iterator[Record]:
    """Reads the lines of a JSON Lines file, but for torn ones. A missing file has none."""
    decode = msgspec.json.Decoder(kind).decode
    with suppress(OSError), path.open("rb") as file:
        for line in file:
            try:
                record = decode(line)
            except (msgspec.DecodeError, ValueError, RecursionError, LmtuiError):
                continue
            yield record


@contextmanager
def editing_records(path: Path, kind: type[Record]) -> Iterator[list[Record]]:
    """Gives the records as a list to change, and writes it back, all under the lock."""
    with locked(path):
        if path.exists():
            with writing(path):
                path.open("rb").close()  # a file that cannot be read must not pass for empty
        records = list(read_records(path, kind))
        yield records
        write_bytes(path, msgspec.json.Encoder().encode_lines(records), private=True)


def check_writable(path: Path) -> None:
    """Refuses a path that cannot be written, before a long job whose results would be lost."""
    path = user_path(path)
    if path.exists() and not path.is_file():
        can_write = not path.is_dir() and os.access(path, os.W_OK)
    else:
        folder = next(each for each in path.resolve().parents if each.exists())
        is_protected = path.exists() and not os.access(path, os.W_OK)
        can_write = folder.is_dir() and os.access(folder, os.W_OK) and not is_protected
        for part in path.resolve().relative_to(folder).parts:
            user_path(folder / part)  # under a missing folder, a name's length goes unchecked
    if not can_write:
        raise LmtuiError(f"{path} cannot be written. Choose another place.")


def _own_root(path: Path) -> Path | None:
    return next((root for root in paths.own_folders() if path.is_relative_to(root)), None)


def _protect(folder: Path) -> None:
    with suppress(OSError):  # it is missing, or someone else's
        if (mode := stat.S_IMODE(folder.stat().st_mode)) & 0o077:
            folder.chmod(mode & ~0o077)
