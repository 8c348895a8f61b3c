"""Tasks as TOML files: reading, writing, and the ones that lmtui and the user keep."""

import os
from pathlib import Path
from typing import Any

import msgspec
from msgspec import structs

from lmtui import paths
from lmtui.errors import LmtuiError, check_keys, did_you_mean
from lmtui.fewshot.data import as_row, as_text, read_rows
from lmtui.files import plain_key, read_toml, write_text
from lmtui.prompts.task import Task

_BUILT_IN = Path(__file__).with_name("templates")
_KEYS = ("description", "instruction", "example", "answer", "separator", "train", "test")


def load_task(source: str | Path) -> Task:
    """A task file by its path, or one of the library's by its name."""
    known = library()
    if isinstance(source, str) and source in known:
        source = known[source]
    path = Path(source).expanduser()
    if not path.suffix and not path.exists() and str(path) != "-":
        advice = did_you_mean(str(source), known)
        raise LmtuiError(f"There is no task file or template '{source}'. {advice}")
    table = {plain_key(key): value for key, value in read_toml(path).items()}
    check_keys(path, table, (*_KEYS, "labels", "examples"))
    try:
        return _from_table(table, path)
    except (LmtuiError, msgspec.ValidationError) as error:
        raise LmtuiError(f"{path}: {error}") from None


def save_task(task: Task, path: Path) -> None:
    import tomlkit

    table: dict[str, Any] = {key: getattr(task, key) for key in _KEYS if getattr(task, key)}
    table["separator"] = task.separator
    for key in table.keys() & {"train", "test"}:
        table[key] = os.path.relpath(table[key], path.expanduser().resolve().parent)
    table |= {key: getattr(task, key) for key in ("labels", "examples") if getattr(task, key)}
    write_text(path, tomlkit.dumps(table))


def library() -> dict[str, Path]:
    """Our templates and the user's, by name. The user's win."""
    folders = (_BUILT_IN, paths.templates_dir())
    files = (file for folder in folders for file in sorted(folder.glob("*.[tT][oO][mM][lL]")))
    return {file.stem: file for file in files}


def with_shots(task: Task, shots: int | None) -> Task:
    """The task with its first examples only. Without any, the training file supplies them."""
    if shots is None:
        return task
    rows = task.examples or (read_rows(Path(task.train), task) if task.train else [])
    if not 0 <= shots <= len(rows):
        raise LmtuiError(
            f"The template '{task.name}' has from 0 to {len(rows)} shots, not {shots}."
        )
    return task.with_examples(rows[:shots])


def _from_table(table: dict[str, Any], path: Path) -> Task:
    for key in ("example", "answer"):
        if key not in table:
            raise LmtuiError(f"The key '{key}' is missing. It must come before any [table].")
    labels = msgspec.convert(table.pop("labels", {}), dict[str, Any])
    examples = msgspec.convert(table.pop("examples", []), list[dict[str, Any]])
    for key in labels.keys() & {"train", "test", "separator", "instruction"}:
        if key in ("separator", "instruction") or "." in as_text(labels[key]):
            raise LmtuiError(f"'{key}' stands under [labels]. Move it above that line.")
    table["labels"] = {key.strip(): as_text(word) for key, word in labels.items()}
    task = msgspec.convert(table | {"name": path.stem}, Task)
    files = {
        key: str((path.parent / Path(name.replace("\\", "/")).expanduser()).resolve())
        for key in ("train", "test")
        if (name := getattr(task, key))
    }
    rows = [task.checked(as_row(row), f"Example {at}") for at, row in enumerate(examples, 1)]
    return structs.replace(task, examples=rows, **files)
