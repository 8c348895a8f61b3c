"""Writing a task file. What has not changed stays as the user wrote it, comments and all."""

import difflib
import os
import tomllib
from collections.abc import MutableMapping
from pathlib import Path
from typing import Any

import tomlkit
from msgspec import structs
from tomlkit.exceptions import TOMLKitError

from lmtui.data.hub_data import is_hub_name
from lmtui.tasks.fields import as_row, as_text
from lmtui.tasks.task import FILE_KEYS, Row, Task
from lmtui.tasks.task_file import KEYS, OFF, WholeTask, data_path, from_table
from lmtui.tasks.task_layout import Sections, join, split
from lmtui.util import paths
from lmtui.util.errors import LmtuiError
from lmtui.util.files import plain_key, user_path
from lmtui.util.overwriting import write_output

Table = MutableMapping[str, Any]
_DEFAULTS = {field.name: field.default for field in structs.fields(Task)}


def save_task(whole: WholeTask, path: Path, old: str = "") -> None:
    """Writes a task at a path that `check_output` has passed. `old` is its earlier file's text."""
    path = user_path(path)
    try:
        text = join(_edited(split(old), whole, path), old)
    except (TOMLKitError, LmtuiError, ValueError):  # a layout that cannot be edited in place
        text = ""
    if not _reads_as(text, whole, path):
        text = join(_edited(split(""), whole, path), old)
        if not _reads_as(text, whole, path):
            raise LmtuiError(f"The task would not read back from {path}, so it was not saved.")
    write_output(path, "task", text, asked=True)


def _reads_as(text: str, whole: WholeTask, path: Path) -> bool:
    task = whole.task
    try:
        found = from_table(_plain(tomllib.loads(text)), path)
    except (LmtuiError, ValueError):
        return False
    files = {key: data_path(name, Path()) for key in FILE_KEYS if (name := getattr(task, key))}
    wanted = WholeTask(structs.replace(task, name=path.stem, **files), whole.off)
    return found == wanted and list(found.task.labels) == list(task.labels)


def _edited(sections: Sections, whole: WholeTask, path: Path) -> Sections:
    task, head = whole.task, tomlkit.parse(sections.head)
    _set_keys(head, task, path)
    _set_labels(head, task.labels)
    if not sections.shots and _reads_as(tomlkit.dumps(head), whole, path):
        return Sections(tomlkit.dumps(head), [])  # any shots are in an inline list, unchanged
    head.pop(_spelling(head, "examples"), None)
    olds = _sections_for(task, sections.shots)
    shots = [_shot(olds[at], task, row, at in whole.off) for at, row in enumerate(task.examples)]
    return Sections(tomlkit.dumps(head), shots)


def _set_keys(head: tomlkit.TOMLDocument, task: Task, path: Path) -> None:
    written = _plain(head.unwrap())
    for key in KEYS:
        value, before = getattr(task, key), written.get(key, _DEFAULTS[key])
        if key in FILE_KEYS and before:
            before = data_path(str(before), path)
        if value == (tuple(before) if isinstance(before, list) else before):
            continue
        if value in (None, ()):
            del head[_spelling(head, key)]
        elif key in FILE_KEYS and not is_hub_name(value):
            _set(head, key, _data_name(value, path))
        else:
            _set(head, key, _inline(value) if isinstance(value, dict) else value)


def _data_name(data: str, task_file: Path) -> str:
    name = paths.stored_name(whole := str(Path(data).resolve()))
    return os.path.relpath(whole, task_file.parent.resolve()) if name == whole else name


def _set_labels(head: Table, labels: dict[str, str]) -> None:
    key = _spelling(head, "labels")
    kept = [value for value in head.get(key, {}) if value in labels]
    if kept != list(labels)[: len(kept)] or not labels:  # their order breaks ties
        head.pop(key, None)
    if not labels:
        return
    table = head.setdefault(key, tomlkit.table())
    for value in set(table) - set(labels):
        del table[value]
    for value, word in labels.items():
        if table.get(value) != word:
            table[value] = _string(word)


def _sections_for(task: Task, sections: list[str]) -> list[str]:
    """For each shot, the section that it was: the one with its input, or else the most like it."""

    def text_of(row: Row) -> str:
        return "\n".join(row.get(field, "") for field in task.inputs)

    free: dict[str, list[str]] = {}
    for section in sections:
        (examples,) = tomllib.loads(section).values()
        free.setdefault(text_of(as_row(examples[0])), []).append(section)
    texts = list(map(text_of, task.examples))
    found = {at: free[text].pop(0) for at, text in enumerate(texts) if free.get(text)}
    for at, text in enumerate(texts):
        if at not in found:
            for nearest in difflib.get_close_matches(text, filter(free.get, free), n=1):
                found[at] = free[nearest].pop(0)
    return [found.get(at, "[[examples]]\n") for at in range(len(texts))]


def _shot(section: str, task: Task, row: Row, is_off: bool) -> str:
    document: Any = tomlkit.parse(section)
    table = document[_spelling(document, "examples")][0]
    written = {key: as_text(value) for key, value in _plain(table.unwrap()).items()}
    if task.labels and (label := task.label_of(written.get(task.answer_key, ""))):
        written[task.answer_key] = label
    for field, value in row.items():
        if written.get(field) != value:
            _set(table, field, value)
    if is_off:
        _set(table, OFF, True)
    else:
        table.pop(_spelling(table, OFF), None)
    return tomlkit.dumps(document)


def _set(table: Table, key: str, value: Any) -> None:
    table[_spelling(table, key)] = _string(value) if isinstance(value, str) else value


def _inline(values: dict[str, str]) -> Any:
    """A [table] would take in the keys that are written after it."""
    table = tomlkit.inline_table()
    table.update(values)
    return table


def _string(text: str) -> Any:
    """tomlkit writes the escape code as \\e, which is newer than the TOML that we read."""
    parts = (tomlkit.string(part).as_string()[1:-1] for part in text.split("\x1b"))
    return tomlkit.value('"' + "\\u001b".join(parts) + '"')


def _spelling(table: Table, key: str) -> str:
    return next((each for each in table if plain_key(each) == key), key)


def _plain(table: dict[str, Any]) -> dict[str, Any]:
    return {plain_key(key): value for key, value in table.items()}
