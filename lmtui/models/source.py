"""The files of a model or an adapter, in a folder or on the Hub."""

import hashlib
import json
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from lmtui.models.hub import Repo
from lmtui.models.options import IN_MEMORY
from lmtui.util.errors import LmtuiError
from lmtui.util.files import user_path
from lmtui.util.progress import Report


class ModelSource:
    """A folder or a Hub repository. Opening one lists its files, and each is fetched only when
    something needs it."""

    def __init__(
        self, name: str, report: Report, revision: str | None = None, refresh: bool = False
    ) -> None:
        self.name = name
        self._report = report
        self._repo: Repo | None = None
        path = user_path(name)
        if path.is_dir():
            if revision:
                raise LmtuiError(
                    f"{name} is a folder, and only a model on the Hub has revisions. "
                    "Leave out --revision."
                )
            self.folder = path.resolve()
            self.files = _files_in(self.folder)
        elif path.exists():
            raise LmtuiError(f"{name} is not a GGUF file. Give the folder that holds the model.")
        elif name.startswith(IN_MEMORY):
            raise LmtuiError(
                f"{name} names an object in a script's memory, and this needs a model's files. "
                "Save it with save_pretrained, and give the folder."
            )
        elif name.startswith((".", "/", "~")):
            raise LmtuiError(f"There is no folder or file at {name}. Check the path.")
        else:
            self._repo = Repo(name, report, revision, refresh)
            self.folder = self._repo.folder
            self.files = sorted(file for file in self._repo.sizes if "/" not in file)

    @property
    def is_local(self) -> bool:
        return self._repo is None

    def revision_of(self, files: Iterable[str]) -> str:
        """Returns the commit, or for a folder a hash that changes whenever one of `files` is
        written."""
        if self._repo:
            return self._repo.commit
        return fingerprint(self.folder / file for file in files)

    def size_of(self, file: str) -> int:
        """Returns a file's size, without downloading it."""
        return self._repo.sizes[file] if self._repo else (self.folder / file).stat().st_size

    def read(self, file: str) -> dict[str, Any]:
        """Reads one of the JSON files. It is empty if there is no such file."""
        if file not in self.files:
            return {}
        try:
            content = json.loads(self.read_text(file))
        except (ValueError, RecursionError) as error:
            raise LmtuiError(f"{self.folder / file} is not a JSON object: {error}.") from None
        if not isinstance(content, dict):
            raise LmtuiError(f"{self.folder / file} is not a JSON object.")
        return content

    def read_text(self, file: str) -> str:
        (path,) = self.fetch(file)
        try:
            return path.read_text("utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise LmtuiError(f"Could not read {path}: {cause}.") from None

    def fetch(self, *patterns: str) -> list[Path]:
        files = [file for file in self.files if any(fnmatch(file, each) for each in patterns)]
        if self._repo:
            self._repo.fetch(files, self._report)
        return [self.folder / file for file in files]


def fingerprint(files: Iterable[Path]) -> str:
    """Returns the revision of local files: it changes whenever one of them is written."""
    facts = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha1(repr(facts).encode()).hexdigest()


def _files_in(folder: Path) -> list[str]:
    try:
        return sorted(file.name for file in folder.iterdir() if file.is_file())
    except OSError as error:
        raise LmtuiError(f"Could not read the folder {folder}: {error.strerror}.") from None
