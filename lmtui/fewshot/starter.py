"""A first task for a bare data file, made from its columns."""

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from lmtui.errors import LmtuiError, LmtuiWarning, did_you_mean, shortened
from lmtui.fewshot.data import read_table
from lmtui.fewshot.header import ANSWER_NAMES, INPUT_NAMES, UnclearColumnsError, are_classes
from lmtui.fewshot.task_file import library, load_task
from lmtui.files import plain_key, user_path
from lmtui.prompts.task import Row, Task
from lmtui.text.figures import count

_ID_NAMES = ("id", "idx", "index", "_row")
_INDEX_NAMES = re.compile(r"x|x1|\.\.\.1|level_0|row|row\.names|rowid|column1")
"""What R, pandas and spreadsheets call a column of row numbers that had no name."""
_MOST_LABELS = 20
_COMMON = 10


def is_data_file(source: str | Path) -> bool:
    """Whether `open_task` would guess a task for it."""
    return str(source) not in library() and Path(source).suffix.lower() not in (".toml", "")


def open_task(
    source: str | Path, *, answer: str | None = None, columns: Sequence[str] | str = ()
) -> Task:
    """A task file, a template's name, or a data file.

    For a data file, `answer` is the column that the model must produce, and `columns` names them
    all, if the file has no header. Where either is needed, `UnclearColumnsError` asks for it.
    """
    names = columns.split(",") if isinstance(columns, str) else list(columns or ())
    if is_data_file(source):
        return _guess(user_path(source), plain_key(answer or ""), names)
    if answer:
        raise LmtuiError(f"--answer is for a data file. The task {source} names its own answer.")
    task = load_task(source)
    return structs.replace(task, columns=tuple(names)) if names else task


def describe_guess(task: Task) -> str:
    """What was made of a data file: its columns, and its first prompt."""
    assert task.test is not None
    rows = [row for _, row in read_table(Path(task.test), task.fields, task.columns)]
    first = task.checked(rows[0], f"The first row of {task.test}")
    if task.labels:
        how = f"one of the labels {', '.join(task.labels.values())}"
    else:
        how = "generated and matched"
    lines = [
        f"A task was guessed from the {count(len(rows), 'row')} of {Path(task.test).name}.",
        f"Input: {', '.join(task.inputs)}",
        f"Answer: {task.answer}, {how}",
    ]
    if unused := [name for name in rows[0] if name not in task.fields]:
        lines.append(f"Left out: {', '.join(unused)}")
    lines.append("The first prompt, before any shots or chat template:")
    lines += [f"    {_start(line)}" for line in task.query(first).splitlines()[:12]]
    lines.append(f"Its answer: {_start(task.word(first))}")
    return "\n".join(lines)


def _guess(path: Path, answer: str, names: Sequence[str]) -> Task:
    table = list(read_table(path, [answer] if answer else [], names))
    rows = [row for _, row in table]
    columns = [name for name in rows[0] if name == answer or _is_content(name, rows)]
    if len(columns) < 2:
        raise LmtuiError(
            f"{path} needs a header that names two columns or more: an input and its answer."
        )
    if answer and answer not in columns:
        raise LmtuiError(f"{path} has no column '{answer}'. {did_you_mean(answer, columns)}")
    answer = answer or _answer_column(path, columns, rows)
    inputs = [name for name in columns if name != answer]
    # A column such as label_text spells the answer, and would give it away.
    inputs = [name for name in inputs if not _are_twins(name, answer, rows)] or inputs
    lines = [f"{name.replace('_', ' ').capitalize()}: {{{name}}}" for name in (*inputs, answer)]
    if labels := _labels(values := _column(answer, rows)):
        _warn_of_strays(path, [place for place, _ in table], values)
    return Task(
        name=path.name.partition(".")[0] or "task",
        example="\n".join(lines),
        answer=answer,
        labels={word: word for word in labels},
        test=str(path.resolve()),
        columns=tuple(names),
    )


def _answer_column(path: Path, columns: list[str], rows: list[Row]) -> str:
    named = [name for name in ANSWER_NAMES if name in columns]
    if named and all(_are_twins(other, named[0], rows) for other in named[1:]):
        return named[0]
    if not named and len(columns) == 2 and _ends_in_answer(columns, rows):
        return columns[1]
    raise UnclearColumnsError(
        f"It is not clear which column of {path} is the answer: {', '.join(columns)}. "
        "Name it with --answer COLUMN, or answer= in Python.",
        "answer",
        columns,
    )


def _ends_in_answer(columns: list[str], rows: list[Row]) -> bool:
    """Of two columns the second is the answer, unless the first looks more like one."""
    first, last = (_column(name, rows) for name in columns)
    if _labels(last):
        return True
    return not _labels(first) and columns[1] not in INPUT_NAMES


def _labels(values: list[str]) -> list[str]:
    """The classes of a column, each in its first spelling; none if it holds free text."""
    spellings = {value.casefold(): value for value in reversed(values) if value}
    if 2 <= len(spellings) <= min(_MOST_LABELS, len(values) / 2):
        return sorted(spellings.values())
    return []


def _column(name: str, rows: list[Row]) -> list[str]:
    """With 1.0 as 1: pandas writes whole numbers so, once a column has had a gap."""
    return [_plain_number(row.get(name, "")) for row in rows]


def _plain_number(value: str) -> str:
    whole = re.fullmatch(r"(-?\d+)(?:[.,]0+)?", value)
    return unicodedata.normalize("NFKC", whole[1]) if whole else value


def _warn_of_strays(path: Path, places: Sequence[str], values: list[str]) -> None:
    """A total, a line of units or a slip would pass for a class of its own."""
    counts = Counter(map(str.casefold, values))
    if max(counts.values()) < _COMMON:
        return
    for place, value in zip(places, values, strict=True):
        if value and counts[value.casefold()] == 1:
            message = (
                f"{path}, {place} is the only one with the label '{shortened(value)}'. "
                "If that is no class, mend or remove the row."
            )
            warnings.warn(message, LmtuiWarning, stacklevel=1)


def _are_twins(first: str, second: str, rows: list[Row]) -> bool:
    """Whether two columns sort the rows into the same classes."""
    left, right = _column(first, rows), _column(second, rows)
    classes = len(set(zip(left, right, strict=True)))
    return are_classes(left) and 1 < classes == len(set(left)) == len(set(right))


def _is_content(name: str, rows: list[Row]) -> bool:
    """Whether a column can be a field of a pattern, and is no index."""
    if name in _ID_NAMES or not any(map(str.isalnum, name)) or set(name) & set("{}:\"'"):
        return False
    if name != next(iter(rows[0])) or len(rows[0]) < 3 or not _INDEX_NAMES.fullmatch(name):
        return True
    numbers = _column(name, rows)
    return all(numbers != [str(at) for at in range(n, n + len(rows))] for n in (0, 1))


def _start(text: str) -> str:
    return text if len(text) <= 200 else text[:200] + "…"
