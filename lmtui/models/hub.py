"""Files from the Hugging Face Hub. What is in the cache is used without asking the network."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx2
import huggingface_hub
from huggingface_hub import errors
from tqdm import tqdm

from lmtui.errors import LmtuiError
from lmtui.progress import Progress, Report


class Repo:
    """One commit of a model repository."""

    def __init__(self, name: str, report: Report) -> None:
        self.name = name
        with _explained(name):
            try:
                self.folder = self._snapshot(local_files_only=True)
                self.sizes = self._listing()
            except (errors.LocalEntryNotFoundError, errors.CachedRepoTreeNotFoundError):
                report(Progress(f"Looking up {name}"))
                self.folder = self._snapshot(local_files_only=False, commit=self._served_commit())
                # Offline, a cache that another program filled has its files but no listing.
                self.sizes = {file.name: file.stat().st_size for file in self.folder.glob("*")}
                with suppress(errors.CachedRepoTreeNotFoundError):
                    self.sizes = self._listing()

    @property
    def commit(self) -> str:
        return self.folder.name

    def fetch(self, files: Iterable[str], report: Report) -> None:
        missing = [file for file in files if not (self.folder / file).exists()]
        total, done = sum(self.sizes[file] for file in missing), 0

        def advance(size: int) -> None:
            report(Progress(f"Downloading {self.name}", done + size, total, "bytes"))

        class Bar(tqdm):  # type: ignore[misc]
            """The Hub client reports to a tqdm class; this one draws nothing."""

            def __init__(self, **options: Any) -> None:
                super().__init__(**options | {"file": io.StringIO(), "disable": False})

            def update(self, n: int = 1) -> None:
                self.n += n
                advance(self.n)

            def update_transfer(self, n: int) -> None:
                """Having this method tells the client that one bar is enough."""

            def set_transfer_postfix_str(self, *args: Any, **options: Any) -> None: ...

        for file in missing:
            advance(0)
            with _explained(self.name):
                huggingface_hub.hf_hub_download(
                    self.name, file, revision=self.commit, tqdm_class=Bar
                )
            done += self.sizes[file]

    def _served_commit(self) -> str | None:
        """The one that transformers would load. A mirror's index may name one that it lacks."""
        with suppress(errors.RemoteEntryNotFoundError):  # a repository of GGUF files has no config
            config = huggingface_hub.hf_hub_download(self.name, "config.json", tqdm_class=_Silent)
            return Path(config).parent.name
        return None

    def _snapshot(self, local_files_only: bool, commit: str | None = None) -> Path:
        folder = huggingface_hub.snapshot_download(
            self.name,
            revision=commit,
            allow_patterns=["config.json"],
            local_files_only=local_files_only,
            tqdm_class=_Silent,
        )
        return Path(folder)

    def _listing(self) -> dict[str, int]:
        return {file.path: file.size for file in huggingface_hub.get_cached_repo_tree(self.name)}


class _Silent(tqdm):  # type: ignore[misc]
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options | {"file": io.StringIO()})


def fetch_gguf(name: str, quant: str, report: Report) -> Path:
    """Download the file that `name:quant` stands for. Of a split file, return the first part."""
    repo = Repo(name, report)
    files = [file for file in repo.sizes if file.endswith(".gguf") and "mmproj" not in file]
    if not files:
        raise LmtuiError(f"{name} holds no GGUF file. To convert it: -m {name} --quant {quant}")
    ending = re.compile(rf"(^|[-._/]){re.escape(quant)}(-\d+-of-\d+)?\.gguf$", re.IGNORECASE)
    matches = sorted(filter(ending.search, files), key=lambda file: (len(file), file))
    if not matches:
        raise LmtuiError(f"{name} has no {quant} file. It has: {', '.join(sorted(files))}.")
    stem = ending.sub("", matches[0])
    parts = [file for file in matches if ending.sub("", file) == stem and "-of-" in file]
    repo.fetch(parts if matches[0] in parts else matches[:1], report)
    return repo.folder / matches[0]


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except errors.GatedRepoError:
        raise LmtuiError(
            f"{name} is gated. Accept its terms at huggingface.co/{name}, then run `hf auth login`."
        ) from None
    except (errors.HFValidationError, errors.RepositoryNotFoundError):
        raise LmtuiError(
            f"There is no model '{name}' on the Hub, and no such folder. Check the spelling "
            "(owner/name), or run `hf auth login` if it is private."
        ) from None
    except (OSError, httpx2.HTTPError) as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
        raise LmtuiError(
            f"Could not get the model '{name}' from the Hub ({cause}). "
            "Check its name, your connection and your free disk space."
        ) from None
