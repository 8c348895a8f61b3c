"""Tasks as TOML files: reading them, and finding the ones that lmtui and the user keep."""

import re
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, structs

from lmtui.data.binary_tables import check_cells
from lmtui.data.fields import Row, as_published, as_row, as_text, column_of, untrimmed
from lmtui.data.header import MissingColumnError
from lmtui.data.hub_data import is_hub_name
from lmtui.data.reading import Table, answered, fill_gaps, read_table, with_labels
from lmtui.tasks.task import FILE_KEYS, METRICS, Task
from lmtui.util import paths, upgrades
from lmtui.util.errors import LmtuiError, check_keys, did_you_mean, shortened
from lmtui.util.files import STDIN, plain_key, read_text, read_toml, user_path

BUILT_IN = paths.built_in_dir()
BENCHMARKS = BUILT_IN / "benchmarks"
KEYS = (
    *("description", "instruction", "example", "answer", "separator", "choices", "letters"),
    *("channel", "metric", "extract", "stop", "reasoning", "extractive", "raw"),
    *(*FILE_KEYS, "columns"),
)
"""Those that stand above the tables, in the order in which they are written."""
_READING_KEYS = ("include", "instruction_file", "subsets")
"""Those that are resolved as the file is read, and that a `Task` therefore lacks."""
_SUBSET = re.compile(r"(.+\.toml|[^/:]+):([^/:]+)", re.IGNORECASE)
_CANARY = re.compile(r"\A[^\n]*canary GUID[^\n]*\n(-{3,}\n)?")
"""BIG-Bench's files open with this, to be found in training data. It is no part of a prompt."""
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
    """Loads a task file by its path, or a template or a benchmark by name, as in mmlu:anatomy."""
    return load_whole(find_task(source)).in_use


def split_subset(source: str | Path) -> tuple[str | Path, str]:
    """Splits the subset from a name such as mmlu:anatomy. The task must be known, or a .toml."""
    found = _SUBSET.fullmatch(str(source))
    if found and (found[1].lower().endswith(".toml") or found[1] in named_tasks()):
        return found[1], found[2]
    return source, ""


def find_task(source: str | Path) -> Path:
    """Returns a task's file. Any subset stays at the end of it, after a colon."""
    name, subset = split_subset(source)
    if subset:
        return Path(f"{find_task(name)}:{subset}")
    known = named_tasks()
    if isinstance(source, str) and source in known:
        return known[source]
    path = user_path(source)
    if not path.suffix and not path.exists() and path != STDIN:
        advice = did_you_mean(str(source), known)
        raise LmtuiError(f"There is no task file or template '{shortened(str(source))}'. {advice}")
    return path


def load_whole(source: Path, with_test: bool = True) -> WholeTask:
    """Loads what `find_task` has found. A caller that has test data leaves out the file's."""
    name, subset = split_subset(source)
    path = Path(name)
    table = _read(path) | ({} if with_test else {"test": None})
    check_keys(path, table, (*KEYS, *_READING_KEYS, "fields", "labels", "examples"))
    try:
        return from_table(table, path, subset)
    except (LmtuiError, msgspec.ValidationError) as error:
        where = path.stem if path.parent == BENCHMARKS else path
        raise LmtuiError(f"{where}: {error}") from None


def library() -> dict[str, Path]:
    """Returns our templates and the user's, by name. The user's win."""
    return _tasks_in(BUILT_IN) | _tasks_in(user_path(paths.templates_dir()))


def benchmarks() -> dict[str, Path]:
    """Returns the benchmarks that come with lmtui, by name."""
    return _tasks_in(BENCHMARKS)


def named_tasks() -> dict[str, Path]:
    """Returns the templates, and the benchmarks whose names no template has."""
    templates = library()
    return templates | benchmarks() | templates


def is_benchmark(source: str) -> bool:
    """Whether a name, with or without a subset, opens one of the benchmarks."""
    path = named_tasks().get(str(split_subset(source)[0]))
    return path is not None and path.parent == BENCHMARKS


def subsets_of(path: Path) -> list[str]:
    subsets = _read(path).get("subsets")
    return list(map(str, subsets)) if isinstance(subsets, list) else []


def _tasks_in(folder: Path) -> dict[str, Path]:
    return {file.stem: file for file in sorted(folder.glob("*.[tT][oO][mM][lL]"))}


def _read(path: Path) -> dict[str, Any]:
    return {plain_key(key): value for key, value in read_toml(path).items()}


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
    """Returns the rows of a task's file that have an answer, with their derived fields, and each
    with its place as a message names it.
    """
    table = source_rows(path, task)
    if task.fields:
        given = [task.answer_key] if _labels_file(path, task) else []
        placed = [(f"{path}, {where}", row) for where, row in table]
        whole = task.derived().added_to(placed, task.pattern_fields, given)
        table = [(where, row) for (where, _), (_, row) in zip(table, whole, strict=True)]
    return [(f"{path}, {where}", row) for where, row in answered(path, table, task.answer_key)]


def source_rows(path: Path, task: Task) -> Table:
    """Returns the rows of a task's file, before any field is derived."""
    labels = _labels_file(path, task)
    elsewhere = (task.reasoning_key, task.answer_key if labels else None)
    fields = [field for field in task.pattern_fields if field not in elsewhere]
    readers = task.derived().columns(fields, required=True) if task.fields else {}
    own = [field for field in fields if column_of(field) not in task.fields]
    needed = list(dict.fromkeys([*own, *readers]))
    try:
        table = read_table(path, needed, task.columns)
    except MissingColumnError as error:
        if error.column in own:
            raise
        raise LmtuiError(f"{error} The field '{readers[error.column]}' reads it.") from None
    if labels:
        table = with_labels(path, table, Path(labels), task.answer_key)
    if column_of(task.answer_key) not in task.fields:
        table = answered(path, table, task.answer_key)
    check_cells(path, len(table) * (len(needed) + len(task.fields)))
    fill_gaps(path, table, needed)
    return table


def _labels_file(path: Path, task: Task) -> str | None:
    pairs = ((task.test, task.test_labels), (task.train, task.train_labels))
    return next((own for data, own in pairs if data and own and Path(data) == path), None)


def data_path(name: str, task_file: Path) -> str:
    """Returns where a data file is that a task file names."""
    name = paths.stored_path(name)
    if is_hub_name(name):
        return name
    path = user_path(task_file.parent / user_path(name.replace("\\", "/"))).resolve()
    return str(path) if path.exists() else paths.stored_path(upgrades.built_in_name(str(path)))


def resolved(table: dict[str, Any], path: Path, subset: str = "") -> dict[str, Any]:
    """Returns a task file's keys, with those that it includes, its instruction and its subset."""
    table = dict(table)
    included = table.pop("include", None)
    if (file := table.pop("instruction_file", None)) is not None:
        if "instruction" in table or not isinstance(file, str):
            raise LmtuiError("Give instruction_file as a file's name, in the place of instruction.")
        text = read_text(Path(data_path(file, path)), megabytes=5)
        table["instruction"] = _CANARY.sub("", text).strip()
    if included is not None:
        name, _, own = str(included).partition(":")
        check_keys("include", [name], benchmarks(), "benchmark")
        base, subset = _read(benchmarks()[name]), subset or own
        if isinstance(table.get("fields"), dict):
            table["fields"] = base.get("fields", {}) | table["fields"]
        table = base | table
    subsets = table.pop("subsets", [])
    if not isinstance(subsets, list) or not all(isinstance(each, str) for each in subsets):
        raise LmtuiError("Give subsets as a list of names.")
    if subset and not subsets:
        raise LmtuiError(f"The task has no subsets, so leave out ':{shortened(subset)}'.")
    if not subsets:
        return table
    return _for_subset(table, subsets, subset, str(included or _name_of(path)))


def _name_of(path: Path) -> str:
    return path.stem if path in named_tasks().values() else path.name


def _for_subset(
    table: dict[str, Any], subsets: list[str], subset: str, task: str
) -> dict[str, Any]:
    """Fills in {subset}: as it is spelled in the names of data, and as words in the instruction."""
    keys = [key for key in ("instruction", *FILE_KEYS) if "{subset}" in str(table.get(key))]
    chosen = next((each for each in subsets if plain_key(each) == plain_key(subset)), "")
    if not chosen and (subset or keys):
        wanted = f"has no subset '{shortened(subset)}'" if subset else "needs a subset"
        raise LmtuiError(
            f"The task {wanted}. Name one, as in {task.partition(':')[0]}:{subsets[0]}. "
            f"{did_you_mean(subset, subsets)}"
        )
    names = {key: chosen.replace("_", " ") if key == "instruction" else chosen for key in keys}
    return table | {key: str(table[key]).replace("{subset}", name) for key, name in names.items()}


def from_table(table: dict[str, Any], path: Path, subset: str = "") -> WholeTask:
    table = resolved(table, path, subset)
    for key in ("example", "answer"):
        if key not in table:
            raise LmtuiError(f"The key '{key}' is missing. It must come before any [table].")
    labels = msgspec.convert(table.get("labels", {}), dict[str, Any])
    examples = msgspec.convert(table.get("examples", []), list[dict[str, Any]])
    for key in labels:
        if _is_misplaced(key, labels[key]):
            raise LmtuiError(f"'{key}' stands under [labels]. Move it above that line.")
    fields = msgspec.convert(table.get("fields", {}), dict[str, Any])
    for key in fields:
        if _is_misplaced_field(key, fields[key]):
            raise LmtuiError(f"'{key}' stands under [fields]. Move it above that line.")
    words = {key.strip(): as_text(word) for key, word in labels.items()}
    suffix = f":{subset}" if subset else ""
    own: dict[str, Any] = {
        "name": path.stem + suffix,
        "fields": {key: untrimmed(as_published(source)) for key, source in fields.items()},
        "source": None if path == STDIN else f"{path.resolve()}{suffix}",
    }
    if isinstance(columns := table.get("columns"), str):
        own["columns"] = columns.split(",")
    if isinstance(stop := table.get("stop"), str):
        own["stop"] = [stop] if stop else []
    task = msgspec.convert(table | own | {"labels": words, "examples": []}, Task)
    _check_unused_fields(task)
    files = {key: data_path(name, path) for key in FILE_KEYS if (name := getattr(task, key))}
    rows, off = [as_row(each, as_published) for each in examples], set()
    shots = task.checked_shots((f"Example {at}", row) for at, row in enumerate(rows, 1))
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
    if key in ("channel", "raw", "stop"):
        return isinstance(value, bool | list)
    return key in ("separator", "instruction") or (key == "metric" and value in METRICS)


def _check_unused_fields(task: Task) -> None:
    """Refuses a field that has the name of a key, such as choices, and that nothing reads."""
    for name in task.fields.keys() & KEYS:
        if name not in task.derived().needed_by(task.pattern_fields):
            raise LmtuiError(f"'{name}' stands under [fields]. Move it above that line.")


def _is_misplaced_field(key: str, value: object) -> bool:
    """Whether an entry of [fields] is one of the task's own keys, and not a field of that name."""
    if key in ("letters", "extractive"):
        return isinstance(value, bool)
    return key != "instruction" and (key == "extract" or _is_misplaced(key, value))
