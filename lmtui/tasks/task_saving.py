"""Writing a task file. What has not changed stays as the user wrote it, comments and all."""

import difflib
import os
import re
import tomllib
from collections import Counter
from collections.abc import MutableMapping
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit
from msgspec import structs
from tomlkit.exceptions import TOMLKitError

from lmtui.data.fields import as_published, as_row, untrimmed
from lmtui.data.hub_data import is_hub_name
from lmtui.tasks.task import FILE_KEYS, Row, Task
from lmtui.tasks.task_file import KEYS, OFF, WholeTask, data_path, from_table, resolved
from lmtui.util import paths
from lmtui.util.errors import LmtuiError
from lmtui.util.files import plain_key, user_path
from lmtui.util.overwriting import write_output

_STRING = r'''"""(?:\\.|[^\\])*?"{3,5}|"(?:\\.|[^"\\\n])*"''' + r"""|'''.*?'{3,5}|'[^'\n]*'"""
_HEADER = (
    r"""(?:^[ \t]*\#[^\n]*\n)*+^[ \t]*\[\[?[ \t"']*(?P<name>examples|labels|fields)[ \t"']*\]"""
)
_TOKEN = re.compile(rf"{_HEADER}|{_STRING}|\#[^\n]*", re.DOTALL | re.MULTILINE | re.IGNORECASE)
_COMMENT = re.compile(rf"{_STRING}|(\#[^\n]*)", re.DOTALL)
Table = MutableMapping[str, Any]
_DEFAULTS = {field.name: field.default for field in structs.fields(Task)}


class Sections(NamedTuple):
    """A task file's text in sections, so that it can be changed without losing its comments.

    tomlkit keeps comments, but gives one that stands above a table to the table before. A shot that
    is moved must take its own along, so each shot is edited as a document of its own.
    """

    head: str
    """The keys, [fields] and [labels]."""
    shots: list[str]
    """Each [[examples]] table, with the comments just above it."""


def _split_sections(text: str) -> Sections:
    headers = [match for match in _TOKEN.finditer(text) if match["name"]]
    ends = [*(match.start() for match in headers), len(text)]
    head, shots = text[: ends[0]], []
    for header, end in zip(headers, ends[1:], strict=True):
        section = text[header.start() : end]
        if header["name"].lower() == "examples":
            shots.append(section)
        else:
            head += section
    return Sections(head, shots)


def _join_sections(sections: Sections, old: str) -> str:
    """Joins the sections.

    The comments of `old` that have lost their place, with a deleted shot say, go last.
    """
    parts = [part.strip("\n") for part in (sections.head, *sections.shots)]
    lost = _comments(old) - _comments("\n".join(parts))
    parts.append("\n".join(lost.elements()))
    return "\n\n".join(filter(None, parts)) + "\n"


def _comments(text: str) -> Counter[str]:
    return Counter(filter(None, _COMMENT.findall(text)))


def save_task(whole: WholeTask, path: Path, old: str = "") -> None:
    """Writes a task at a path that `check_output` has passed. `old` is its earlier file's text."""
    path = user_path(path)
    try:
        text = _join_sections(_edited(_split_sections(old), whole, path), old)
    except (TOMLKitError, LmtuiError, ValueError):  # a layout that cannot be edited in place
        text = ""
    if not _reads_as(text, whole, path):
        text = _join_sections(_edited(_split_sections(""), whole, path), old)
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
    written = resolved(_plain(head.unwrap()), path)
    if task.instruction != written.get("instruction"):
        head.pop(_spelling(head, "instruction_file"), None)
    _set_keys(head, written, task, path)
    for key, values in (("fields", task.fields), ("labels", task.labels)):
        if list(values.items()) != list(dict(written.get(key, {})).items()):
            _set_table(head, key, values)
    if not sections.shots and _reads_as(tomlkit.dumps(head), whole, path):
        return Sections(tomlkit.dumps(head), [])  # any shots are in an inline list, unchanged
    head.pop(_spelling(head, "examples"), None)
    olds = _sections_for(task, sections.shots)
    rows = task.underived_examples()
    shots = [_shot(olds[at], task, row, at in whole.off) for at, row in enumerate(rows)]
    return Sections(tomlkit.dumps(head), shots)


def _set_keys(head: tomlkit.TOMLDocument, written: dict[str, Any], task: Task, path: Path) -> None:
    for key in KEYS:
        value, before = getattr(task, key), written.get(key, _DEFAULTS[key])
        if key in FILE_KEYS and before:
            before = data_path(str(before), path)
        if key == "stop" and isinstance(before, str):
            before = [before]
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


def _set_table(head: Table, name: str, values: dict[str, str]) -> None:
    """Sets [labels] or [fields]. Order counts: it breaks ties, and a field uses those above it."""
    key = _spelling(head, name)
    kept = [each for each in head.get(key, {}) if each in values]
    if kept != list(values)[: len(kept)] or not values:
        head.pop(key, None)
    if not values:
        return
    table = head.setdefault(key, tomlkit.table())
    for each in set(table) - set(values):
        del table[each]
    for each, value in values.items():
        if table.get(each) != value:
            table[each] = _string(value)


def _sections_for(task: Task, sections: list[str]) -> list[str]:
    """Returns, for each shot, the section that it was: the one with its input, or else the most
    like it.
    """

    fields = [*task.inputs, *(task.derived().columns(task.inputs) if task.fields else ())]

    def text_of(row: Row) -> str:
        return "\n".join(row.get(field, "").strip() for field in fields)

    free: dict[str, list[str]] = {}
    for section in sections:
        (examples,) = tomllib.loads(section).values()
        free.setdefault(text_of(as_row(examples[0])), []).append(section)
    texts = list(map(text_of, task.underived_examples()))
    found = {at: free[text].pop(0) for at, text in enumerate(texts) if free.get(text)}
    for at, text in enumerate(texts):
        if at not in found:
            for nearest in difflib.get_close_matches(text, filter(free.get, free), n=1):
                found[at] = free[nearest].pop(0)
    return [found.get(at, "[[examples]]\n") for at in range(len(texts))]


def _shot(section: str, task: Task, row: Row, is_off: bool) -> str:
    document: Any = tomlkit.parse(section)
    table = document[_spelling(document, "examples")][0]
    written = as_row(table.unwrap(), as_published)
    if task.labels and (label := task.label_of(written.get(task.answer_key, ""))):
        written[task.answer_key] = label
    for field, value in row.items():
        if field not in written or value not in (written[field], untrimmed(written[field])):
            _set(table, field, value)
    if is_off:
        _set(table, OFF, True)
    else:
        table.pop(_spelling(table, OFF), None)
    return tomlkit.dumps(document)


def _set(table: Table, key: str, value: Any) -> None:
    table[_spelling(table, key)] = _string(value) if isinstance(value, str) else value


def _inline(values: dict[str, str]) -> Any:
    """Returns an inline table. A [table] would take in the keys that are written after it."""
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
