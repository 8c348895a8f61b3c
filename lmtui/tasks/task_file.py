"""Tasks as TOML files: reading them, and finding the ones that lmtui and the user keep."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, structs

from lmtui.data.binary_tables import check_cells
from lmtui.data.fields import Row, as_row, as_text
from lmtui.data.hub_data import is_hub_name
from lmtui.data.reading import Table, answered, fill_gaps, read_table, with_labels
from lmtui.tasks.task import FILE_KEYS, METRICS, Task
from lmtui.util import paths, upgrades
from lmtui.util.errors import LmtuiError, check_keys, did_you_mean, shortened
from lmtui.util.files import STDIN, plain_key, read_toml, user_path

BUILT_IN = paths.built_in_dir()
KEYS = (
    *("description", "instruction", "example", "answer", "separator", "choices", "letters"),
    *("metric", "extract", "reasoning", "extractive", *FILE_KEYS, "columns"),
)
"""Those that stand above the tables, in the order in which they are written."""
OFF = "switched_off"
"""The key that marks a shot which the file keeps and no prompt uses."""


class WholeTask(Struct, frozen=True):
    """A task with all of its shots, and the places of those that are switched off."""

    task: Task
    off: frozenset[int] = frozenset()

    @property
    def in_use(self) -> Task:
        shots = enumerate(self.task.examples)
        return self.task.with_examples([row for at, row in shots if at not in self.off])


def load_task(source: str | Path) -> Task:
    """Loads a task file by its path, or one of the library's by its name."""
    return load_whole(find_task(source)).in_use


def find_task(source: str | Path) -> Path:
    known = library()
    if isinstance(source, str) and source in known:
        return known[source]
    path = user_path(source)
    if not path.suffix and not path.exists() and path != STDIN:
        advice = did_you_mean(str(source), known)
        raise LmtuiError(f"There is no task file or template '{shortened(str(source))}'. {advice}")
    return path


def load_whole(path: Path) -> WholeTask:
    table = {plain_key(key): value for key, value in read_toml(path).items()}
    check_keys(path, table, (*KEYS, "labels", "examples"))
    try:
        return from_table(table, path)
    except (LmtuiError, msgspec.ValidationError) as error:
        raise LmtuiError(f"{path}: {error}") from None


def library() -> dict[str, Path]:
    """Returns our templates and the user's, by name. The user's win."""
    folders = (BUILT_IN, user_path(paths.templates_dir()))
    files = (file for folder in folders for file in sorted(folder.glob("*.[tT][oO][mM][lL]")))
    return {file.stem: file for file in files}


def with_shots(task: Task, shots: int | None) -> Task:
    """Returns the task with its first examples only.

    Without any, the training file supplies them.
    """
    if shots is None:
        return task
    rows = task.examples
    if not rows and task.train:
        rows = read_rows(Path(task.train), task)
    if not 0 <= shots <= len(rows):
        raise LmtuiError(
            f"The template '{task.name}' has from 0 to {len(rows)} shots, not {shots}."
        )
    return task.with_examples(rows[:shots])


def read_rows(path: Path, task: Task) -> list[Row]:
    """Returns the checked rows of one of a task's data files."""
    return task.checked_rows(placed_rows(path, task))


def placed_rows(path: Path, task: Task) -> Table:
    """Returns the rows of a task's file that have an answer, each with its place as a message names
    it.
    """
    pairs = ((task.test, task.test_labels), (task.train, task.train_labels))
    labels = next((own for data, own in pairs if data and own and Path(data) == path), None)
    elsewhere = (task.reasoning_key, task.answer_key if labels else None)
    needed = [field for field in task.fields if field not in elsewhere]
    table = read_table(path, needed, task.columns)
    if labels:
        table = with_labels(path, table, Path(labels), task.answer_key)
    table = answered(path, table, task.answer_key)
    check_cells(path, len(table) * len(needed))
    fill_gaps(path, table, needed)
    return [(f"{path}, {where}", row) for where, row in table]


def data_path(name: str, task_file: Path) -> str:
    """Returns where a data file is that a task file names."""
    name = paths.stored_path(name)
    if is_hub_name(name):
        return name
    path = user_path(task_file.parent / user_path(name.replace("\\", "/"))).resolve()
    return str(path) if path.exists() else paths.stored_path(upgrades.built_in_name(str(path)))


def from_table(table: dict[str, Any], path: Path) -> WholeTask:
    for key in ("example", "answer"):
        if key not in table:
            raise LmtuiError(f"The key '{key}' is missing. It must come before any [table].")
    labels = msgspec.convert(table.get("labels", {}), dict[str, Any])
    examples = msgspec.convert(table.get("examples", []), list[dict[str, Any]])
    for key in labels:
        if _is_misplaced(key, labels[key]):
            raise LmtuiError(f"'{key}' stands under [labels]. Move it above that line.")
    words = {key.strip(): as_text(word) for key, word in labels.items()}
    own: dict[str, Any] = {
        "name": path.stem,
        "source": None if path == STDIN else str(path.resolve()),
    }
    if isinstance(columns := table.get("columns"), str):
        own["columns"] = columns.split(",")
    task = msgspec.convert(table | own | {"labels": words, "examples": []}, Task)
    files = {key: data_path(name, path) for key in FILE_KEYS if (name := getattr(task, key))}
    rows, off = list(map(as_row, examples)), set()
    shots = task.checked_rows((f"Example {at}", row) for at, row in enumerate(rows, 1))
    for at, row in enumerate(rows):
        if row.get(OFF, "false").lower() not in ("true", "false"):
            raise LmtuiError(f"Example {at + 1} has {OFF} = '{row[OFF]}'. Write true or false.")
        if row.get(OFF, "").lower() == "true":
            off.add(at)
    return WholeTask(structs.replace(task, examples=shots, **files), frozenset(off))


def _is_misplaced(key: str, value: object) -> bool:
    """Whether an entry of [labels] is one of the task's own keys, and not a label of that name."""
    if key in FILE_KEYS:
        return "." in as_text(value)
    if key == "columns":
        return isinstance(value, list)
    return key in ("separator", "instruction") or (key == "metric" and value in METRICS)
