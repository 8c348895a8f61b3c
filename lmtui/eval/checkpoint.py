"""The finished parts of an experiment, kept on disk until its results are safe."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, structs

from lmtui.eval.custom import is_custom
from lmtui.eval.design import ANSWER_TOKENS, Design
from lmtui.eval.results import Run, Thinking
from lmtui.models.options import ModelInfo
from lmtui.util import paths, storage, upgrades

_ALWAYS_HASHED = {
    *("task", "shots", "seeds", "orders", "variants", "templates", "balanced", "limit", "chat"),
    *("max_tokens", "example", "answer", "instruction", "separator", "train", "test", "labels"),
    *("examples", "description", "name"),
}
"""Any other field of `Design` or `Task` counts only where it is not at its default. A new field
therefore leaves the names of the files on users' disks as they are."""
_DESCRIPTIVE = {
    *("source", "note", "parameters", "has_chat_template"),
    *("vocabulary", "warnings", "steering_sha256", "asked_context"),
}
"""Fields of `Task` and `ModelInfo` that change no result, or that the design holds too."""


class ExperimentLog:
    """The checkpoint file of one design on one model.

    It only ever saves time, so a disk that cannot be written costs just the resuming.

    Until it is closed, no other instance can discard it.
    """

    def __init__(self, design: Design, model: ModelInfo, hashes: dict[str, str]) -> None:
        identity = _identity(model, hashes)
        self._path = paths.experiments_dir() / f"{_name(design)}-{_hash(identity)}.jsonl"
        self._lock: storage.Lock | None = None
        with suppress(OSError):
            self._lock = storage.Lock.take(storage.lock_file(self._path))
        self._parts: dict[tuple[int, Thinking | None, int], list[Run]] = {}
        # A file is known by what it holds, so the model's share of its name is free to change.
        for path in _files(design):
            for part in _read(path):
                if _identity(part.model, part.data_sha256) != identity:
                    break
                self._take(part)

    def parts(self, number: int, thinking: Thinking | None, max_tokens: int) -> list[Run]:
        """Returns a run's finished parts.

        Those scored at another place in a reasoning model's answer, or with other room for it, do
        not count.
        """
        return self._parts.get((number, thinking, max_tokens), [])

    def write(self, part: Run) -> None:
        if is_custom(part.retrieve):  # nothing shows that a function would choose as it did
            return
        if part.model.hooks:  # nor that a script's hooks would do as they did
            return
        with suppress(OSError), storage.open_to_append(self._path) as file:
            file.write(b"\n" + msgspec.json.encode(part))

    def close(self) -> None:
        if self._lock:
            self._lock.release()
        self._lock = None

    def _take(self, part: Run) -> None:
        """Takes only a part that goes on where its run stands: two instances may have written."""
        parts = self._parts.setdefault((part.number, part.thinking, part.max_tokens), [])
        if continues(parts, part):
            parts.append(part)


def continues(parts: list[Run], part: Run) -> bool:
    """Whether a part goes on where these parts of its run end."""
    first = min([item.index for item in part.items] + part.skipped, default=None)
    return first == sum(each.done for each in parts)


def exists(design: Design) -> bool:
    return any(next(_read(path), None) for path in _files(design))


def date_of(design: Design) -> str:
    """Returns the day that the chat templates of an interrupted experiment saw, if there is one."""
    return next((part.date for path in _files(design) for part in _read(path)), "")


def discard(design: Design, is_done: Callable[[ModelInfo], bool]) -> None:
    """Deletes a design's checkpoints on the models that are done.

    Progress on other models stays, and so does that of an instance which is still running.
    """
    for path in _files(design):
        first, is_in_use = next(_read(path), None), storage.is_locked(storage.lock_file(path))
        if not is_in_use and (first is None or is_done(first.model)):
            with suppress(OSError):
                path.unlink()


def _files(design: Design) -> list[Path]:
    return sorted(paths.experiments_dir().glob(f"{_name(design)}-*.jsonl"))


def _read(path: Path) -> Iterator[Run]:
    return storage.read_records(path, Run)


def _identity(model: ModelInfo, hashes: dict[str, str]) -> list[object]:
    fields = msgspec.to_builtins(model)
    return [{name: fields[name] for name in fields if name not in _DESCRIPTIVE}, hashes]


def _name(design: Design) -> str:
    if is_custom(design.metric):  # it grades the answers afterwards
        design = structs.replace(design, metric=None)
    fields = _hashed(design) | {"max_tokens": design.max_tokens or ANSWER_TOKENS}
    return _hash(upgrades.as_first_hashed(fields))


def _hashed(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_hashed(each) for each in value]
    if not isinstance(value, Struct):
        return value
    fields = {}
    for field in structs.fields(value):
        own = getattr(value, field.name)
        has_factory = field.default_factory is not msgspec.NODEFAULT
        default = field.default_factory() if has_factory else field.default
        if field.name in _ALWAYS_HASHED or (own != default and field.name not in _DESCRIPTIVE):
            fields[field.name] = _hashed(own)
    return fields


def _hash(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:16]
