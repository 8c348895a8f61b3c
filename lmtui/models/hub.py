"""Files from the Hugging Face Hub. What is in the cache is used without asking the network."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx2
import huggingface_hub
from huggingface_hub import errors
from tqdm import tqdm

from lmtui.models.gguf_files import files_of_quant, model_files
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Progress, Report


class Repo:
    """One commit of a model repository."""

    def __init__(
        self, name: str, report: Report, revision: str | None = None, refresh: bool = False
    ) -> None:
        """Opens a repository. With `refresh`, a branch is looked up again even though the cache
        knows it."""
        self.name, self._revision = name, revision
        with _explained(name, revision):
            if refresh or not self._open_cached():
                report(Progress(f"Looking up {name}"))
                self._look_up(refresh)

    @property
    def commit(self) -> str:
        return self.folder.name

    def fetch(self, files: Iterable[str], report: Report) -> None:
        missing = [file for file in files if not self._is_whole(file)]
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
                """Does nothing. Having this method tells the client that one bar is enough."""

            def set_transfer_postfix_str(self, *args: Any, **options: Any) -> None: ...

        for file in missing:
            advance(0)
            is_cut = (self.folder / file).exists()
            with _explained(self.name, self._revision):
                huggingface_hub.hf_hub_download(
                    self.name, file, revision=self.commit, force_download=is_cut, tqdm_class=Bar
                )
            done += self.sizes[file]

    def _is_whole(self, file: str) -> bool:
        path = self.folder / file
        if not path.exists():
            return False
        # Weights alone are measured: people edit a cached config, and mean it.
        is_weights = file.endswith((".safetensors", ".bin", ".gguf"))
        return not is_weights or path.stat().st_size >= self.sizes[file]

    def _open_cached(self) -> bool:
        try:
            self.folder = self._snapshot(self._revision, local_files_only=True)
            self.sizes = self._listing()
        except (errors.LocalEntryNotFoundError, errors.CachedRepoTreeNotFoundError):
            return False
        return True

    def _look_up(self, refresh: bool) -> None:
        commit = self._served_commit(refresh)
        # Unless it is forced, the client answers from the cache when the Hub cannot be reached.
        self.folder = self._snapshot(
            commit or self._revision, force_download=refresh and not commit
        )
        # Offline, a cache that another program filled has its files but no listing.
        self.sizes = {file.name: file.stat().st_size for file in self.folder.glob("*")}
        with suppress(errors.CachedRepoTreeNotFoundError):
            self.sizes = self._listing()

    def _served_commit(self, refresh: bool) -> str | None:
        """Returns the commit that transformers would load. A mirror's index may name one that it
        lacks."""
        with suppress(errors.RemoteEntryNotFoundError):  # an adapter or a GGUF has no config
            config = huggingface_hub.hf_hub_download(
                self.name,
                "config.json",
                revision=self._revision,
                force_download=refresh,
                tqdm_class=_Silent,
            )
            return Path(config).parent.name
        return None

    def _snapshot(self, revision: str | None, **how: Any) -> Path:
        folder = huggingface_hub.snapshot_download(
            self.name, revision=revision, allow_patterns=["config.json"], tqdm_class=_Silent, **how
        )
        return Path(folder)

    def _listing(self) -> dict[str, int]:
        tree = huggingface_hub.get_cached_repo_tree(self.name, revision=self.commit)
        return {file.path: file.size for file in tree}


class _Silent(tqdm):  # type: ignore[misc]
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options | {"file": io.StringIO()})


def fetch_gguf(repo: Repo, quant: str, report: Report) -> Path:
    """Downloads the file that `name:quant` stands for. Of a split file, it returns the first
    part."""
    name, files = repo.name, model_files(repo.sizes)
    if not files:
        raise LmtuiError(f"{name} holds no GGUF model. To convert it: -m {name} --quant {quant}")
    parts = files_of_quant(files, quant)
    if not parts:
        raise LmtuiError(f"{name} has no {quant} file. It has: {', '.join(sorted(files))}.")
    repo.fetch(parts, report)
    return repo.folder / parts[0]


@contextmanager
def _explained(name: str, revision: str | None) -> Iterator[None]:
    try:
        yield
    except errors.GatedRepoError:
        raise LmtuiError(
            f"{name} is gated. Accept its terms at huggingface.co/{name}, then run `hf auth login`."
        ) from None
    except errors.RevisionNotFoundError:
        raise LmtuiError(
            f"{name} has no revision '{revision}'. Its branches and commits are listed at "
            f"huggingface.co/{name}."
        ) from None
    except (errors.HFValidationError, errors.RepositoryNotFoundError):
        raise LmtuiError(
            f"There is no model '{name}' on the Hub, and no such folder. Check the spelling "
            "(owner/name), or run `hf auth login` if it is private."
        ) from None
    except (OSError, ValueError, httpx2.HTTPError) as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
        at = f" at the revision '{revision}'" if revision else ""
        raise LmtuiError(
            f"Could not get the model '{name}'{at} from the Hub ({cause}). "
            "Check its name, your connection and your free disk space."
        ) from None
