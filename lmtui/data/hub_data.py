"""Data sets on the Hugging Face Hub, named as in hf:owner/name:config:split.

The datasets library reads them, and runs no code of theirs. Each split is kept as one file, which
serves until the data set has a new commit, and whenever the Hub is out of reach.
"""

import os
import random
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Struct

from lmtui.data.binary_tables import MAX_CELLS
from lmtui.util import paths, storage
from lmtui.util.errors import LmtuiError, did_you_mean, warn

PREFIX = "hf:"
MAX_DOWNLOAD_MEGABYTES = 2000
_BARE_NAME = re.compile(r"(\w[\w.-]*)/[\w.-]+(:[\w.-]+){0,2}")
_TEXT_TABLE = re.compile(r"\.(jsonl?|csv|tsv)(\.gz)?$")
_FORMATS = ("parquet", "arrow", "json", "csv", "text")
"""The library's readers that we use. Another of them loads pickles."""
_SPLIT_WORDS = {
    "train": "train|training",
    "validation": "validation|valid|val",
    "dev": "dev",
    "test": "test|testing|eval",
}
_WIDEST_CSV = 1000
_FRESH_SECONDS = 60
"""The Hub is not asked again so soon."""
_PATIENCE = 5
"""Seconds to wait for the Hub, where there is a copy to fall back on."""

_Files = dict[str, int]
"""Paths in the data set, and their sizes."""


class _Config(Struct):
    splits: dict[str, _Files]
    is_described: bool
    """Whether the card gives its columns' types, or says how to read its files."""


class _Listing(Struct):
    """What is known of one commit of a data set."""

    commit: str
    names: list[str]
    """Of its configurations."""
    default: str | None
    folders: dict[str, str]
    """By their names. Where the card has no configurations, a folder may be named as one."""
    configs: dict[str, _Config] = {}
    """Those that have been opened."""


def is_hub_name(source: str | Path) -> bool:
    return str(source).startswith(PREFIX)


def hub_name(source: str | Path) -> str | None:
    """Returns a data set's name in its one spelling.

    A bare owner/name counts, unless it looks like a file's path.
    """
    if is_hub_name(source):
        return PREFIX + re.sub(r"^hf:/*(datasets/)?", "", str(source))
    bare = _BARE_NAME.fullmatch(source) if isinstance(source, str) else None
    if bare and not os.path.lexists(bare[1]) and not Path(source).suffix[1:].isalpha():
        return PREFIX + bare[0]
    return None


class HubData:
    """One configuration of a data set, and the split that its name asks for, if any."""

    def __init__(self, name: str) -> None:
        self.repo, *words = (hub_name(name) or "").removeprefix(PREFIX).split(":")
        self._folder = paths.hub_data_dir() / f"dataset-{quote(self.repo, safe='')}"
        listing = self._listing()
        self._commit, config = listing.commit, listing.default
        known = [*listing.names, *listing.folders]
        if len(words) > 1 or (words and (words[0] in known or config is None)):
            config = words.pop(0)
        if config is None or config not in known:
            raise LmtuiError(
                f"Name a configuration of the data set, as in {PREFIX}{self.repo}:{known[0]}. "
                f"{did_you_mean(config or '', known)}"
            )
        self.config, self._data_dir = config, listing.folders.get(config)
        if config not in listing.configs:
            listing.configs[config] = self._read_config()
            storage.write_bytes(self._folder / "listing.json", msgspec.json.encode(listing))
        self.splits = listing.configs[config].splits
        self._is_described = listing.configs[config].is_described
        self.split = self._split_named(":".join(words)) if any(words) else None

    def name_of(self, split: str) -> str:
        return f"{PREFIX}{self.repo}:{self.config}:{split}"

    def fits(self, split: str) -> bool:
        return sum(self.splits[split].values()) <= MAX_DOWNLOAD_MEGABYTES * 1_000_000

    def fetch(self, megabytes: int, most_rows: int) -> Path:
        """Returns the split as one file: all of it, or a seeded sample within the limits."""
        if self.split is None:
            example = self.name_of(next(iter(self.splits)))
            raise LmtuiError(f"Name a split of the data set, as in {example}.")
        if not self.fits(self.split):
            raise LmtuiError(
                f"{self.name_of(self.split)} is larger than the limit of "
                f"{MAX_DOWNLOAD_MEGABYTES:,} MB for a download. Save a part of it as a file."
            )
        stem = self._folder / self._commit / quote(f"{self.config}:{self.split}", safe="")
        (file, size), *others = self.splits[self.split].items()
        ending = _TEXT_TABLE.search(file)
        is_small = size * (5 if file.endswith(".gz") else 1) <= megabytes * 1_000_000
        if ending and is_small and not others and not self._is_described:
            return self._as_it_is(file, Path(f"{stem}{ending[0]}"))
        return self._as_parquet(self.split, Path(f"{stem}.parquet"), megabytes, most_rows)

    def _as_it_is(self, file: str, path: Path) -> Path:
        """Fetches a text table unchanged.

        The library would guess its columns' types, and its rows would differ from a copy's.
        """
        if not path.exists():
            with self._library() as (datasets, _):
                fetched = datasets.DownloadManager().download(self._root + file)
            storage.copy_file(Path(fetched), path)
        return path

    def _as_parquet(self, split: str, path: Path, megabytes: int, most_rows: int) -> Path:
        from pyarrow import parquet

        if not path.exists():
            with self._library() as (datasets, scratch):
                whole = self._load(datasets, scratch, split)
                metadata = whole.features.arrow_schema.metadata | {"rows": str(len(whole))}
                table = _sample(whole, megabytes, most_rows).replace_schema_metadata(metadata)
                with storage.writing(path), storage.replacing(path) as partial:
                    parquet.write_table(table, partial)
        stored = parquet.read_metadata(path)
        if stored.num_rows < (rows := int(stored.metadata[b"rows"])):
            warn(
                f"{self.name_of(split)} is past the limits for data, so a seeded sample of "
                f"{stored.num_rows:,} of its {rows:,} rows was read."
            )
        return path

    def _split_named(self, name: str) -> str:
        """Finds a split.

        A split also goes by the word in its files' names: dev.csv is the split validation.
        """
        if name in self.splits:
            return name
        for split, files in self.splits.items():
            if set(map(_split_of, files)) == {name}:
                return split
        raise LmtuiError(f"{self.repo} has no split '{name}'. {did_you_mean(name, self.splits)}")

    def _listing(self) -> _Listing:
        import httpx2
        from huggingface_hub import HfApi, errors

        kept, path = None, self._folder / "listing.json"
        with suppress(OSError, msgspec.DecodeError):
            kept = msgspec.json.decode(path.read_bytes(), type=_Listing)
            if 0 <= time.time() - path.stat().st_mtime < _FRESH_SECONDS:
                return kept
            path.touch()
        with _explained(self.repo):
            try:
                info = HfApi().dataset_info(self.repo, timeout=_PATIENCE if kept else 60)
            except (OSError, httpx2.HTTPError) as error:
                if kept is None:
                    raise
                if not isinstance(error, errors.OfflineModeIsEnabled):
                    warn(
                        f"The Hub did not serve {self.repo}, so the copy on this machine was read."
                    )
                return kept
        if kept and kept.commit == info.sha:
            return kept
        with self._library() as (datasets, _):
            module = datasets.load.HubDatasetModuleFactory(self.repo, info.sha).get_module()
        found = module.builder_configs_parameters
        names = [each.name for each in found.builder_configs]
        default = names[0] if len(names) == 1 else found.default_config_name
        files = [] if found.metadata_configs else [each.rfilename for each in info.siblings or ()]
        parents = {PurePosixPath(file).parent for file in files}
        folders = {
            each.name: str(each)
            for each in sorted(parents)
            if each.name not in ("", "data") and not _split_of(each.name)
        }
        listing = _Listing(str(info.sha), names, default, folders)
        storage.write_bytes(path, msgspec.json.encode(listing))
        for older in filter(Path.is_dir, self._folder.iterdir()):
            if older.name != info.sha:
                shutil.rmtree(older, ignore_errors=True)
        return listing

    def _read_config(self) -> _Config:
        from huggingface_hub import HfFileSystem

        with self._library() as (datasets, scratch):
            builder, card = self._builder(datasets, scratch)
            hub, splits = HfFileSystem(), {}
            for split, files in builder.config.data_files.items():
                if stray := [file for file in files if not file.startswith(self._root)]:
                    raise LmtuiError(
                        f"The card of {self.repo} names {stray[0]}, which is outside it."
                    )
                splits[str(split)] = {
                    file.removeprefix(self._root): hub.size(file) for file in files
                }
        listed = card.get("data_files")
        if not (isinstance(listed, list) and all(isinstance(each, dict) for each in listed)):
            splits = _parted_by_name(splits)
        options = set(card) - {"data_files", "data_dir", "default", "description", "version"}
        return _Config(splits, bool(options or builder.info.features))

    def _builder(self, datasets: Any, scratch: str) -> tuple[Any, dict[str, Any]]:
        """Returns the library's reader, and the card's entry for this configuration.

        `load_dataset_builder` would refuse a data set that has a script beside its files.
        """
        factory = datasets.load.HubDatasetModuleFactory(self.repo, self._commit, self._data_dir)
        module = factory.get_module()
        builder = datasets.load.get_dataset_builder_class(module)(
            cache_dir=scratch,
            config_name="default" if self._data_dir else self.config,
            info=module.dataset_infos.get(self.config),
            **module.builder_kwargs,
        )
        if builder.name not in _FORMATS:
            raise _no_data(self.repo)
        return builder, module.builder_configs_parameters.metadata_configs.get(self.config, {})

    def _load(self, datasets: Any, scratch: str, split: str) -> Any:
        """Loads one split, where `load_dataset` would download them all."""
        builder, _ = self._builder(datasets, scratch)
        config = builder.config
        config.data_files = {"train": [self._root + file for file in self.splits[split]]}
        if builder.name == "csv":  # pandas would read NA as a gap, and 007 as 7
            config.keep_default_na, config.na_values = False, [""]
            if not builder.info.features:
                config.converters = dict.fromkeys(range(_WIDEST_CSV), str)
        builder.download_and_prepare(verification_mode="no_checks")
        return builder.as_dataset("train")

    @property
    def _root(self) -> str:
        return f"hf://datasets/{self.repo}@{self._commit}/"

    @contextmanager
    def _library(self) -> Iterator[tuple[Any, str]]:
        """Yields the datasets library, and a folder for the files that it makes."""
        try:
            import datasets
        except ImportError as error:
            raise LmtuiError(
                f"A data set on the Hub needs the datasets library ({error}). Run `pip install "
                "datasets` in lmtui's environment, or install lmtui[hub]."
            ) from None
        datasets.utils.tqdm.set_lock(threading.RLock())  # the app cannot make a process lock
        datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # it would tell a second host
        with storage.writing(paths.scratch_dir()):
            storage.make_folder(paths.scratch_dir())
        with _explained(self.repo), tempfile.TemporaryDirectory(dir=paths.scratch_dir()) as scratch:
            yield datasets, scratch


def _parted_by_name(splits: dict[str, _Files]) -> dict[str, _Files]:
    """Sorts a data set's files into splits by their names.

    The library puts test.csv in train if the card names no splits, and dev.csv with val.csv.
    """
    parted: dict[str, _Files] = {}
    for split, files in splits.items():
        is_mixed = len(splits) == 1 or (
            split == "validation" and len(set(map(_split_of, files))) > 1
        )
        for file, size in files.items():
            own = _split_of(file) if is_mixed and split in ("train", "validation") else None
            parted.setdefault(own or split, {})[file] = size
    return parted


def _split_of(file: str) -> str | None:
    for split, words in _SPLIT_WORDS.items():
        if re.search(rf"(?<![a-z])({words})(?![a-z])", file.lower()):
            return split
    return None


def _sample(rows: Any, megabytes: int, most_rows: int) -> Any:
    """Returns an Arrow table, in the data set's order.

    A tenth of the limits is left for how rows vary.
    """
    cells = len(rows) * len(rows.column_names)
    share = 0.9 * min(megabytes * 1_000_000 / max(rows.data.nbytes, 1), MAX_CELLS / max(cells, 1))
    count = min(int(share * len(rows)), most_rows)
    if count < len(rows):
        rows = rows.select(sorted(random.Random(0).sample(range(len(rows)), count)))
    return rows.with_format("arrow")[:]


def _no_data(repo: str) -> LmtuiError:
    return LmtuiError(
        f"The data set {repo} has no Parquet, JSON or CSV files. If it needs its own script, "
        "which lmtui never runs, export it to a file and open that."
    )


@contextmanager
def _explained(repo: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except LmtuiError:
        raise
    except (errors.HFValidationError, errors.RepositoryNotFoundError) as error:
        if isinstance(error, errors.GatedRepoError):
            raise _gated(repo) from None
        raise LmtuiError(
            f"There is no data set '{repo}' on the Hub, and no such file. Check the spelling "
            "(owner/name), or run `hf auth login` if it is private."
        ) from None
    except Exception as error:  # the library passes on those of its readers, of every kind
        if isinstance(error.__cause__, errors.GatedRepoError):
            raise _gated(repo) from None
        is_empty = type(error).__name__ in ("DataFilesNotFoundError", "EmptyDatasetError")
        if is_empty:
            raise _no_data(repo) from None
        cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
        raise LmtuiError(
            f"Could not get the data set '{repo}' from the Hub ({cause}). Check its name and your "
            "connection, or the path if you meant a file. --test FILE gives a task local rows."
        ) from None


def _gated(repo: str) -> LmtuiError:
    return LmtuiError(
        f"The data set {repo} is gated. Accept its terms at huggingface.co/datasets/{repo}, "
        "then run `hf auth login`."
    )
