"""Data sets on the Hugging Face Hub, named as in hf:owner/name:config:split.

Only their data files are fetched: a data set's own script is never run. What is in the cache is
used without asking the network.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

from lmtui.errors import LmtuiError, did_you_mean

PREFIX = "hf:"
_BARE_NAME = re.compile(r"(\w[\w.-]*)/[\w.-]+(:[\w.-]+){0,2}")
_DATA_FILE = re.compile(r".*\.(parquet|(jsonl?|csv|tsv)(\.gz)?)")
_SPLIT_WORDS = {
    "train": "train|training",
    "validation": "validation|valid|val",
    "dev": "dev",
    "test": "test|testing|eval",
}

Splits = dict[str, dict[str, int]]
"""For each split, its files and their sizes."""


def is_hub_name(source: str | Path) -> bool:
    return str(source).startswith(PREFIX)


def hub_name(source: str | Path) -> str | None:
    """In its one spelling. A bare owner/name counts, unless it looks like a file's path."""
    if is_hub_name(source):
        return PREFIX + re.sub(r"^hf:/*(datasets/)?", "", str(source))
    bare = _BARE_NAME.fullmatch(source) if isinstance(source, str) else None
    if bare and not os.path.lexists(bare[1]) and not Path(source).suffix[1:].isalpha():
        return PREFIX + bare[0]
    return None


class HubData:
    """One configuration of a data set, and the split that its name gives, if it gives one."""

    def __init__(self, name: str) -> None:
        self.repo, *words = (hub_name(name) or "").removeprefix(PREFIX).split(":")
        with _explained(self.repo):
            self._folder, sizes = _listing(self.repo)
            configs, default = _configs(self._folder / "README.md", sizes)
        if not configs:
            raise LmtuiError(
                f"The data set {self.repo} has no Parquet, JSON or CSV files. If it needs its own "
                "script, export it with the datasets library, and open that file."
            )
        if len(words) > 1 or (words and (words[0] in configs or default is None)):
            default = words.pop(0)
        if default not in configs:
            raise LmtuiError(
                f"Name a configuration of the data set, as in {PREFIX}{self.repo}:"
                f"{next(iter(configs))}. {did_you_mean(default or '', configs)}"
            )
        assert default is not None
        self.config, self.splits = default, configs[default]
        self.split = ":".join(words) or None
        if self.split is not None and self.split not in self.splits:
            advice = did_you_mean(self.split, self.splits)
            raise LmtuiError(f"The data set {self.repo} has no split '{self.split}'. {advice}")

    def name_of(self, split: str) -> str:
        return f"{PREFIX}{self.repo}:{self.config}:{split}"

    def fits(self, split: str, megabytes: int) -> bool:
        return sum(self.splits[split].values()) <= megabytes * 1_000_000

    def fetch(self, megabytes: int) -> list[Path]:
        import huggingface_hub

        if self.split is None:
            example = self.name_of(next(iter(self.splits)))
            raise LmtuiError(f"Name a split of the data set, as in {example}.")
        if not self.fits(self.split, megabytes):
            raise LmtuiError(
                f"{self.name_of(self.split)} is larger than the limit of {megabytes} MB. "
                "Save a part of it as a file."
            )
        with _explained(self.repo):
            for file in self.splits[self.split]:
                huggingface_hub.hf_hub_download(
                    self.repo, file, repo_type="dataset", revision=self._folder.name
                )
        return [self._folder / file for file in self.splits[self.split]]


def _listing(repo: str) -> tuple[Path, dict[str, int]]:
    """The folder of one commit, with the card in it; and the sizes of all its files."""
    from huggingface_hub import errors, get_cached_repo_tree, snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    def look_up(is_local: bool) -> tuple[Path, dict[str, int]]:
        folder = snapshot_download(
            repo, repo_type="dataset", allow_patterns=["README.md"], local_files_only=is_local
        )
        tree = get_cached_repo_tree(repo, repo_type="dataset", revision=Path(folder).name)
        return Path(folder), {file.path: file.size for file in tree}

    disable_progress_bars()  # they would be drawn over the app
    try:
        return look_up(is_local=True)
    except (errors.LocalEntryNotFoundError, errors.CachedRepoTreeNotFoundError):
        return look_up(is_local=False)


def _configs(card: Path, sizes: dict[str, int]) -> tuple[dict[str, Splits], str | None]:
    """As the card lists them, or else as the files' names suggest; and the default one."""
    from huggingface_hub import metadata_load

    files = {name: sizes[name] for name in sorted(sizes) if _DATA_FILE.fullmatch(name)}
    files.pop("dataset_infos.json", None)
    listed = (metadata_load(card) or {}).get("configs") if card.exists() else None
    configs, default = {}, "default"
    for config in listed or ():
        name = str(config["config_name"])
        configs[name] = _listed_splits(config, files)
        default = name if config.get("default") else default
    if not listed:
        for name, size in files.items():
            folder, split = PurePosixPath(name).parent.name, _split_of(name)
            is_config = folder not in ("", "data") and not _split_of(folder)
            if split or not any(map(_split_of, files)):
                splits = configs.setdefault(folder if is_config else "default", {})
                splits.setdefault(split or "train", {})[name] = size
    configs = {name: splits for name, splits in configs.items() if splits}
    if len(configs) == 1:
        return configs, next(iter(configs))
    return configs, default if default in configs else None


def _listed_splits(config: dict[str, Any], files: dict[str, int]) -> Splits:
    splits: Splits = {}
    for entry in _as_list(config.get("data_files", "*")):
        is_named = isinstance(entry, dict)
        for pattern in _as_list(entry["path"] if is_named else entry):
            whole = str(PurePosixPath(config.get("data_dir", ""), pattern)).replace("**/", "*")
            for name in (name for name in files if fnmatchcase(name, whole)):
                split = str(entry["split"]) if is_named else _split_of(name) or "train"
                splits.setdefault(split, {})[name] = files[name]
    return splits


def _split_of(name: str) -> str | None:
    for split, words in _SPLIT_WORDS.items():
        if re.search(rf"(?<![a-z])({words})(?![a-z])", name.lower()):
            return split
    return None


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


@contextmanager
def _explained(repo: str) -> Iterator[None]:
    import httpx2
    import yaml
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError:
        raise LmtuiError(
            f"The data set {repo} is gated. Accept its terms at huggingface.co/datasets/{repo}, "
            "then run `hf auth login`."
        ) from None
    except (errors.HFValidationError, errors.RepositoryNotFoundError):
        raise LmtuiError(
            f"There is no data set '{repo}' on the Hub, and no such file. Check the spelling "
            "(owner/name), or run `hf auth login` if it is private."
        ) from None
    except (KeyError, TypeError, AttributeError, yaml.YAMLError):
        raise LmtuiError(f"The card of {repo} does not list its files in the usual way.") from None
    except (OSError, ValueError, httpx2.HTTPError) as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
        raise LmtuiError(
            f"Could not get the data set '{repo}' from the Hub ({cause}). Check its name and your "
            "connection, or the path if you meant a file."
        ) from None
