"""The history. Each result is kept in a file of two lines: its entry, then all of it."""

import atexit
import re
import secrets
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct, structs

from lmtui.eval import relocating
from lmtui.eval.design import Design
from lmtui.eval.results import Results, Run
from lmtui.eval.summary import score_title, summarize
from lmtui.models.options import DTYPE_OF_PRECISION, ModelInfo, ModelOptions
from lmtui.tasks import memory_rows
from lmtui.util import paths, storage
from lmtui.util.errors import LmtuiError, shortened, warn
from lmtui.util.files import read_text, user_path
from lmtui.util.overwriting import mark_of

LAST = "last"
_ID = re.compile("[0-9a-f]{6}")
_MOST_MEGABYTES = 2_000
_KIND = "experiment"
_Kept = TypeVar("_Kept", bound=Struct)


class HistoryEntry(Struct, frozen=True, kw_only=True):
    id: str = ""
    kind: Literal["experiment", "harness", "tune"] = "experiment"
    created: str = ""
    task: str = ""
    models: list[str] = []
    runs: int = 0
    rows: int = 0
    metric: str = ""
    best: float = 0.0
    """The highest mean score of any of its conditions. For lm-eval's tasks it is the first metric
    of the first, and for a tuning the tuned model's score."""
    is_share: bool = True
    """Whether `best` lies from 0 to 1, as an accuracy does and a perplexity does not."""
    problem: str = ""
    """Why its file cannot be read."""


class _Named(Struct):
    id: str = ""


class SavedExperiment(Struct, frozen=True, kw_only=True):
    """An experiment as the history stores it.

    An exported JSON file has this form too, without the models' options.
    """

    design: Design
    runs: list[Run]
    models: list[ModelOptions] = []
    id: str = ""

    @property
    def results(self) -> Results:
        return Results(self.runs)

    @property
    def options(self) -> list[ModelOptions]:
        """For running it again."""
        return self.models or list(map(options_of, dict.fromkeys(r.model for r in self.runs)))


def keep(saved: SavedExperiment) -> SavedExperiment:
    """Returns it with its new id."""
    points = summarize(saved.runs, "raw")
    entry = HistoryEntry(
        task=saved.design.task.name,
        models=list(dict.fromkeys(point.model for point in points)),
        runs=len(saved.runs),
        rows=max((point.items for point in points), default=0),
        metric=score_title(saved.runs[0], "raw") if saved.runs else "",
        best=max((point.accuracy for point in points), default=0.0),
    )
    return _write(entry, _anchored(saved))


def keep_result(entry: HistoryEntry, result: _Kept) -> _Kept:
    """Keeps a result of another kind, and returns it with its `id`. A failure only warns."""
    try:
        return _write(entry, result)
    except LmtuiError as error:
        warn(f"The result is not kept in the history. {error}")
        return result


def _write(entry: HistoryEntry, result: _Kept) -> _Kept:
    while _path(id := secrets.token_hex(3)).exists():
        pass
    entry = structs.replace(entry, id=id, created=datetime.now().astimezone().isoformat())
    result = structs.replace(result, id=id)
    lines = [msgspec.json.encode(entry), storage.encoded(entry.kind, result), b""]
    storage.write_bytes(_path(id), b"\n".join(lines))
    return result


def entry_of(source: str | Path) -> HistoryEntry | None:
    """Returns the entry that an id or `last` names, if any."""
    id = _kept_id(str(source))
    return _entry(_path(id)) if id else None


def read_result(entry: HistoryEntry, kind: type[_Kept]) -> _Kept:
    """Reads what `keep_result` kept."""
    text = read_text(path := _path(entry.id), _MOST_MEGABYTES).partition("\n")[2]
    try:
        result: _Kept = storage.decoded(entry.kind, text.encode(), kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise LmtuiError(f"{path} is damaged ({error}).") from None
    return result


def entries() -> list[HistoryEntry]:
    """Returns the history, the newest first."""
    files = (path for path in paths.results_dir().glob("*.jsonl") if _ID.fullmatch(path.stem))
    return sorted(map(_entry, files), key=_time, reverse=True)


def read(source: str | Path) -> SavedExperiment:
    """Reads a kept experiment by its id or as `last`, or a file that was exported as JSON."""
    if id := _kept_id(str(source)):
        if (kind := _entry(path := _path(id)).kind) != _KIND:
            raise LmtuiError(
                f"{id} holds the results of `lmtui {kind}`, which can only be shown or deleted."
            )
        text = read_text(path, _MOST_MEGABYTES).partition("\n")[2]
    elif (path := user_path(source)).exists():
        text = read_text(path, _MOST_MEGABYTES)
    else:
        raise _unknown(source)
    try:
        saved: SavedExperiment = storage.decoded(_KIND, text.encode(), SavedExperiment)
        saved.results.tally()
    except (msgspec.DecodeError, RecursionError, KeyError) as error:
        raise LmtuiError(
            f"{path} is not an experiment's results, or is damaged ({error}). Of exported files, "
            "those in JSON can be opened."
        ) from None
    if not any(run.items for run in saved.runs):
        raise LmtuiError(f"{path} holds no scored item.")
    if id:
        return structs.replace(saved, id=id)
    # Options can allow remote code or name a server, so those of a stranger's file are not used.
    found = relocating.found_from(path.parent) if mark_of(text) else str
    design = relocating.design_with(saved.design, found)
    return SavedExperiment(design=design, runs=relocating.runs_with(saved.runs, found))


def delete(source: str) -> str:
    """Deletes a kept experiment, never an exported file, and returns its id."""
    if not (id := _kept_id(source)):
        raise _unknown(source)
    rows = memory_rows.named_in(_path(id))
    storage.remove(_path(id))
    for path in (paths.state_dir() / _KIND).glob("*.json"):  # the app's copies of its last one
        with suppress(OSError, ValueError, msgspec.DecodeError):
            if storage.decoded(_KIND, path.read_bytes(), _Named).id == id:
                path.unlink()
    _remove_unused(rows - memory_rows.IN_USE)
    if rows & memory_rows.IN_USE:
        atexit.register(_remove_unused, rows)
    return id


def _remove_unused(rows: set[Path]) -> None:
    for path in rows:
        if not any(path in memory_rows.named_in(kept) for kept in path.parents[1].glob("*.jsonl")):
            storage.remove(path)


def _anchored(saved: SavedExperiment) -> SavedExperiment:
    """Returns an experiment with absolute paths, so that it can be rerun from any folder."""
    design = relocating.design_with(saved.design, relocating.anchored)
    fields = ("model", "adapter", "draft")
    models = [relocating.changed(each, fields, relocating.anchored) for each in saved.models]
    return structs.replace(saved, design=design, models=models)


def _kept_id(source: str) -> str | None:
    if source == LAST:  # the newest experiment, while there is one
        return next((each.id for each in sorted(entries(), key=lambda e: e.kind != _KIND)), None)
    return source if _ID.fullmatch(source) and _path(source).is_file() else None


def _unknown(source: str | Path) -> LmtuiError:
    return LmtuiError(
        f"No experiment is kept as '{shortened(str(source))}'. `lmtui results` lists them."
    )


def _entry(path: Path) -> HistoryEntry:
    try:
        with path.open("rb") as file:
            return structs.replace(
                msgspec.json.decode(file.readline(), type=HistoryEntry), id=path.stem
            )
    except (OSError, ValueError, msgspec.DecodeError):
        return HistoryEntry(id=path.stem, problem="cannot be read")


def _time(entry: HistoryEntry) -> float:
    try:
        return datetime.fromisoformat(entry.created).timestamp()
    except ValueError:
        return 0.0


def _path(id: str) -> Path:
    return paths.results_dir() / f"{id}.jsonl"


def options_of(info: ModelInfo) -> ModelOptions:
    if info.backend == "torch":
        engine: dict[str, str | None] = {
            "backend": "torch",
            "dtype": DTYPE_OF_PRECISION.get(info.precision),
        }
    elif info.backend == "llama":
        engine = {"backend": "llama"}
        if not info.name.lower().endswith(".gguf"):
            engine["quant"] = info.precision
    else:
        raise LmtuiError(f"The file does not say where {info.name} was served. Use `lmtui eval`.")
    fields = {"model": info.name, "context": info.context}
    return msgspec.convert(fields | engine, ModelOptions).as_loaded(info)
