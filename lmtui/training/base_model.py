"""What a tuned folder records of its base, and finding that base again unchanged.

The folder is made for sharing, so it names a local base by a hash of its files. Where that base
lies is noted in the user's own data folder.
"""

import hashlib
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from lmtui.models.adapter import CONFIG, Adapter
from lmtui.models.checkpoint import Checkpoint
from lmtui.models.options import ModelOptions
from lmtui.models.source import ModelSource
from lmtui.training.results import TUNING_RECORD
from lmtui.util import paths, storage
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import PULSE, Report

_HASHED = ("config.json", "tokenizer.json", "adapter_config.json", "*.safetensors", "*model*.bin")


class _Place(Struct, frozen=True):
    sha256: str
    folder: str


def describe_base(checkpoint: Checkpoint, report: Report) -> dict[str, str]:
    """Returns the fields of tuning.json that name the base, and any adapter that was merged into
    it."""
    fields = {"model": _shared_name(checkpoint), "revision": checkpoint.revision}
    if checkpoint.is_local:
        fields["sha256"] = _note_place(checkpoint, report)
    if adapter := checkpoint.adapter:
        fields |= {"adapter": _shared_name(adapter), "adapter_revision": adapter.revision}
        if adapter.is_local:
            fields["adapter_sha256"] = _note_place(adapter, report)
    return fields


def with_its_base(tuned: ModelOptions, report: Report) -> ModelOptions:
    """Puts an adapter that does not name its base on the local one that it was tuned from."""
    if tuned.is_folder and CONFIG in (folder := ModelSource(tuned.model, report)).files:
        is_ours = TUNING_RECORD in folder.files
        if is_ours and not folder.read(CONFIG).get("base_model_name_or_path"):
            return structs.replace(base_of(tuned, report), adapter=tuned.model)
    return tuned


def base_of(tuned: ModelOptions, report: Report) -> ModelOptions:
    """Returns the model without its adapter, or the one that `lmtui tune` started from."""
    if tuned.adapter:
        return structs.replace(tuned, adapter=None)
    folder = ModelSource(tuned.model, report) if tuned.is_folder else None
    record = folder.read(TUNING_RECORD) if folder else {}
    if folder is None or not isinstance(record.get("model"), str):
        raise LmtuiError(
            f"{tuned.model} is not a folder that `lmtui tune` made. Name its base with --base."
        )
    base = structs.replace(tuned, model=record["model"], revision=record.get("revision"))
    if "sha256" in record:
        name = _find(folder, record["model"], record["sha256"], report)
        base = structs.replace(base, model=name, revision=None)
    elif "folder" in record:  # as 0.1.0 recorded a local base
        if Checkpoint(str(record["folder"]), report).revision != base.revision:
            raise _changed(record["folder"], folder)
        base = structs.replace(base, model=record["folder"], revision=None)
    return structs.replace(base, adapter=_adapter_of(folder, record, report))


def _adapter_of(tuned: ModelSource, record: dict[str, Any], report: Report) -> str | None:
    name: str | None = record.get("adapter")
    if name and "adapter_sha256" in record:
        return _find(tuned, name, record["adapter_sha256"], report)
    wanted = record.get("adapter_revision")
    if name and wanted and Adapter(name, report).revision != wanted:
        raise _changed(name, tuned)
    return name


def _find(tuned: ModelSource, name: str, sha256: str, report: Report) -> str:
    """Returns the folder with that hash: where it was when it was tuned, or beside the tuned
    one."""
    places = storage.read_records(_places_file(), _Place)
    noted = [Path(each.folder) for each in places if each.sha256 == sha256]
    folders = [
        each for each in dict.fromkeys([*noted, tuned.folder.parent / name]) if each.is_dir()
    ]
    for folder in folders:
        if _hash(ModelSource(str(folder), report), report) == sha256:
            return str(folder)
    if folders:
        raise _changed(str(folders[0]), tuned)
    raise LmtuiError(
        f"{tuned.name} was tuned from '{name}', which is not here. Name it with --base."
    )


def _changed(name: str, tuned: ModelSource) -> LmtuiError:
    return LmtuiError(
        f"{name} has changed since {tuned.name} was tuned from it. "
        "Name a copy of the original with --base."
    )


def _shared_name(source: ModelSource) -> str:
    return source.folder.name if source.is_local else source.name


def _note_place(source: ModelSource, report: Report) -> str:
    """Notes where a folder lies, and returns its hash."""
    place = _Place(_hash(source, report), str(source.folder))
    with suppress(LmtuiError), storage.editing_records(_places_file(), _Place) as places:
        places[:] = dict.fromkeys([*places, place])  # without the note, `gains` asks for --base
    return place.sha256


def _hash(source: ModelSource, report: Report) -> str:
    whole = hashlib.sha256()
    for name in source.files:
        if any(fnmatch(name, pattern) for pattern in _HASHED):
            report(PULSE)
            try:
                with (source.folder / name).open("rb") as file:
                    whole.update(hashlib.file_digest(file, "sha256").digest())
            except OSError as error:
                raise LmtuiError(f"Could not read {error.filename}: {error.strerror}.") from None
    return whole.hexdigest()


def _places_file() -> Path:
    return paths.tuned_dir().with_name("bases.jsonl")
