"""A study's folder. Any number of processes, on any number of machines, may work in it at once.

`cells/KEY.json` is a finished run. `KEY.partial` holds the batches of one that is not, and whoever
scores it holds a lock on that file. `KEY.failed` says why its last attempt failed.
"""

import hashlib
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, structs

from lmtui.eval.checkpoint import continues
from lmtui.eval.results import Results, Run
from lmtui.eval.study.weights import Weights
from lmtui.util import storage
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import PULSE, Report

STUDY_FILE = "study.toml"
MANIFEST = "manifest.json"
FINISHED, UNFINISHED, FAILED = ".json", storage.PARTIAL, ".failed"
_KEY = re.compile("[0-9a-f]{20}")


class StudyManifest(Struct, frozen=True, kw_only=True):
    date: str
    """The day on which the study began, which chat templates see from then on."""
    weights: dict[str, Weights] = {}
    """Of each model, so that its cells still count where the model is not at hand."""
    written: list[str] = []
    """Each file that lmtui wrote here, with its hash. It replaces and deletes no others."""


class StudyFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._cells = self.path / "cells"

    def manifest(self) -> StudyManifest | None:
        if not (path := self.path / MANIFEST).is_file():
            return None
        try:
            manifest: StudyManifest = storage.decoded("study", path.read_bytes(), StudyManifest)
        except (OSError, msgspec.DecodeError, RecursionError) as error:
            raise LmtuiError(
                f"{path} is not a study's manifest, or is damaged ({error}). "
                "Choose another folder, or remove the file."
            ) from None
        return manifest

    def save_manifest(self, manifest: StudyManifest) -> None:
        storage.write_bytes(self.path / MANIFEST, storage.encoded("study", manifest) + b"\n")

    def locked(self, report: Report) -> storage.Lock:
        """Waits for the right to change the manifest, and the files that it lists."""
        return storage.locked(self.path / MANIFEST, lambda: report(PULSE))

    def keys(self, state: str) -> set[str]:
        """Returns the keys of the cells that are FINISHED, UNFINISHED or FAILED."""
        with suppress(FileNotFoundError, NotADirectoryError):
            files = (path for path in self._cells.iterdir() if path.suffix == state)
            return {path.stem for path in files if _KEY.fullmatch(path.stem)}
        return set()

    def settled_keys(self) -> set[str]:
        """Returns the keys of the cells that have finished or failed."""
        return self.keys(FINISHED) | self.keys(FAILED)

    def is_settled(self, key: str) -> bool:
        return self._file(key, FINISHED).exists() or self._file(key, FAILED).exists()

    def read(self, key: str, kind: Any = Run) -> Any:
        """Reads a finished cell, or the fields of it that `kind` has."""
        path = self._file(key, FINISHED)
        try:
            return storage.decoded("study's cell", path.read_bytes(), kind)
        except (OSError, ValueError, msgspec.DecodeError, RecursionError) as error:
            raise LmtuiError(
                f"{path} cannot be read ({error}). Delete it, and the cell runs again."
            ) from None

    def failures(self) -> dict[str, str]:
        found = {}
        for key in self.keys(FAILED) - self.keys(FINISHED):
            with suppress(OSError):  # another process is trying it again
                found[key] = self._file(key, FAILED).read_text("utf-8", "replace")
        return found

    def fail(self, key: str, cause: str) -> None:
        storage.write_bytes(self._file(key, FAILED), cause.encode(errors="replace"))

    def remove(self, keys: Iterable[str], *states: str) -> None:
        for key in keys:
            for state in states:
                storage.remove(self._file(key, state))

    @contextmanager
    def claiming(self, key: str) -> Iterator["CellLog | None"]:
        """Gives the log of a cell to score. None if it is settled, or another process has it."""
        path, lock = self._file(key, UNFINISHED), None
        if not self.is_settled(key):
            with storage.writing(path):
                storage.make_folder(self._cells)
                path.touch()  # with the umask's permissions, which a lock's own file lacks
                lock = storage.Lock.take(path, create=True)
        try:
            yield CellLog(path) if lock and not self.is_settled(key) else None
        finally:
            if lock:
                with suppress(OSError):
                    if self._file(key, FINISHED).exists() or not path.stat().st_size:
                        path.unlink()
                lock.release()

    def stamp(self, path: Path, source: Path | None = None) -> str:
        """Names a file of the folder by its place, and by what it holds or is to hold."""
        return f"{path.relative_to(self.path)} {file_sha256(source or path)}"

    def own_files(self, manifest: StudyManifest, *folders: str) -> dict[Path, str]:
        """Returns the files under these folders that are as lmtui wrote them, with their stamps."""
        listed = {self.path / each.rpartition(" ")[0] for each in manifest.written}
        files = (path for name in folders for path in (self.path / name).rglob("*"))
        stamps = {path: self.stamp(path) for path in files if path in listed and path.is_file()}
        return {path: stamp for path, stamp in stamps.items() if stamp in manifest.written}

    def with_copies(self, manifest: StudyManifest, files: Mapping[str, Path]) -> StudyManifest:
        """Copies in the study's file and inputs, and removes those of its earlier versions."""
        sources = {self.path / name: source for name, source in files.items()}
        present = {path: self.stamp(path) for path in sources if path.exists()}
        stamps = {path: self.stamp(path, source) for path, source in sources.items()}
        changed = {path: stamp for path, stamp in stamps.items() if stamp != present.get(path)}
        for path in changed:
            if path in present and present[path] not in manifest.written:
                raise LmtuiError(
                    f"{path} was edited, or is not lmtui's, and the study's own copy would replace "
                    f"it. Run the folder's own study with `lmtui study {self.path}`, or remove "
                    "that file."
                )
        self.save_manifest(manifest := with_written(manifest, changed.values()))  # a kill may come
        old = self.own_files(manifest, "inputs")
        for path in old.keys() - sources:
            storage.remove(path)
        for path in changed:
            storage.copy_file(sources[path], path)
        return with_written(manifest, (), {*old.values(), *present.values()} - {*stamps.values()})

    def _file(self, key: str, state: str) -> Path:
        return self._cells / f"{key}{state}"


class CellLog:
    """The batches of a cell that this process has claimed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.parts: list[Run] = []
        for part in storage.read_records(path, Run):
            if continues(self.parts, part):
                self.parts.append(part)

    @property
    def done(self) -> int:
        return sum(part.done for part in self.parts)

    def restart(self) -> None:
        self.parts = []
        with storage.writing(self._path):
            os.truncate(self._path, 0)

    def add(self, part: Run) -> None:
        with storage.writing(self._path), self._path.open("ab") as file:
            file.write(b"\n" + msgspec.json.encode(part))
        self.parts.append(part)

    def finish(self) -> None:
        whole = storage.encoded("study's cell", joined(self.parts))
        storage.write_bytes(self._path.with_suffix(FINISHED), whole + b"\n")


def joined(parts: Iterable[Run]) -> Run:
    results = Results()
    for part in parts:
        results.add(part)
    (run,) = results.runs
    return run


def with_written(
    manifest: StudyManifest, added: Iterable[str], removed: Collection[str] = ()
) -> StudyManifest:
    return structs.replace(manifest, written=sorted({*manifest.written} - {*removed} | {*added}))


def file_sha256(path: Path) -> str:
    with storage.writing(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
