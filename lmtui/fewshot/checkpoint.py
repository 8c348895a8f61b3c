"""The finished parts of an experiment, kept on disk until all of it is finished."""

import hashlib
from contextlib import suppress

import msgspec

from lmtui import paths
from lmtui.fewshot.design import Design
from lmtui.fewshot.results import Run
from lmtui.models.options import ModelInfo


class ExperimentCheckpoint:
    """It only ever saves time, so a disk that cannot be written costs just the resuming."""

    def __init__(self, design: Design, model: ModelInfo, hashes: dict[str, str]) -> None:
        key = hashlib.sha256(msgspec.json.encode([model, hashes])).hexdigest()[:16]
        self._path = paths.experiments_dir() / f"{_name(design)}-{key}.jsonl"
        self._parts: dict[int, list[Run]] = {}
        with suppress(OSError), self._path.open("rb") as file:
            for line in file:
                with suppress(msgspec.DecodeError, UnicodeDecodeError):  # torn by a kill
                    self._take(msgspec.json.decode(line, type=Run))

    def parts(self, number: int) -> list[Run]:
        return self._parts.get(number, [])

    def write(self, part: Run) -> None:
        with suppress(OSError):
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._path.open("ab") as file:
                file.write(b"\n" + msgspec.json.encode(part))

    def _take(self, part: Run) -> None:
        """Only a part that goes on where its run stands: two instances may both have written."""
        parts = self._parts.setdefault(part.number, [])
        first = min([item.index for item in part.items] + part.skipped)
        if first == sum(each.done for each in parts):
            parts.append(part)


def discard(design: Design) -> None:
    """The experiment is finished, on every model."""
    for path in paths.experiments_dir().glob(f"{_name(design)}-*.jsonl"):
        with suppress(OSError):
            path.unlink()


def _name(design: Design) -> str:
    return hashlib.sha256(msgspec.json.encode(design)).hexdigest()[:16]
