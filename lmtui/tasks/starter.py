"""A first task for a bare data file, made from its columns."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import structs

from lmtui.data import roles as guessing
from lmtui.data.binary_tables import class_names
from lmtui.data.fields import (
    UNANSWERABLE,
    Nested,
    Row,
    column_of,
    look_up,
    plain_label,
    right_answers,
)
from lmtui.data.header import ANSWER_NAMES, UnclearColumnsError
from lmtui.data.hub_data import MAX_DOWNLOAD_MEGABYTES, HubData, hub_name
from lmtui.data.label_lines import labels_beside
from lmtui.data.reading import Table, answered, file_of, read_table, with_labels
from lmtui.data.roles import PASSAGES, Roles, names_in
from lmtui.tasks.choices import Choices, choice_fields
from lmtui.tasks.task import Task
from lmtui.tasks.task_file import (
    find_task,
    load_whole,
    named_tasks,
    placed_rows,
    split_subset,
    subsets_of,
)
from lmtui.text.figures import count
from lmtui.text.visible import beginning
from lmtui.util.errors import LmtuiError, did_you_mean, shortened, showing_warnings, warn
from lmtui.util.files import plain_key, user_path

Names = Sequence[str] | str
"""Of columns: a list, or one text with commas."""

_COMMON = 10
_SHOWN = 200
"""Characters of each line, where a guessed task is described."""
_TESTED_SPLITS = ("test", "val", "dev", "eval")
_SHOT_SPLITS = ("train", "dev", "val")
"""How their names begin, as in validation_matched. The first that serves is taken."""
_WORKED_ANSWER = re.compile(r"(?s).*#### *\S*\d\S*")


def is_data_file(source: str | Path) -> bool:
    """Whether `open_task` would guess a task for it."""
    if str(source) in named_tasks() or split_subset(source)[1]:
        return False
    return bool(hub_name(source)) or Path(source).suffix.lower() not in (".toml", "")


def open_task(
    source: str | Path,
    *,
    answer: str | None = None,
    columns: Names = (),
    inputs: Names = (),
    choices: Names | None = None,
    labels_file: str | Path | None = None,
    test: str | Path | None = None,
    train: str | Path | None = None,
) -> Task:
    """Opens a task file, a template or a benchmark by name, a data file, or a data set on the Hub.

    `test` and `train` take the place of the task's own data.

    For data, the keywords say which column is what: see `Roles`. Where `answer` or `columns` is
    needed, `UnclearColumnsError` asks for it.
    """
    roles = Roles(
        answer=plain_key(answer or ""),
        columns=names_in(columns),
        inputs=tuple(map(plain_key, names_in(inputs))),
        choices=None if choices is None else tuple(map(plain_key, names_in(choices))),
        labels_file=str(user_path(labels_file).resolve()) if labels_file else None,
    )
    if is_data_file(source):
        return with_data(DataFile(source, roles).guess(roles), test, train)
    for flag, value in (("answer", answer), ("inputs", inputs), ("choices", choices)):
        if value:
            raise LmtuiError(
                f"--{flag} is for a data file. The task {source} names its own {flag}."
            )
    path = find_task(_with_subset(source, test) if test else source)
    task = load_whole(path, with_test=not test).in_use
    task = with_data(structs.replace(task, columns=roles.columns or task.columns), test, train)
    return structs.replace(task, test_labels=roles.labels_file or task.test_labels)


def with_data(task: Task, test: str | Path | None, train: str | Path | None = None) -> Task:
    """Returns a task on other data. A file with no answers takes them from one beside it."""
    for key, source in (("test", test), ("train", train)):
        if not source:
            continue
        name, labels = hub_name(source), None
        if not name:
            name = str(path := user_path(source).resolve())
            if (beside := labels_beside(path)) and _lacks_answers(path, task):
                labels = str(beside)
        changes: dict[str, Any] = {key: name, f"{key}_labels": labels}
        task = structs.replace(task, **changes)
    return task


def _lacks_answers(path: Path, task: Task) -> bool:
    if column_of(task.answer_key) in task.fields:
        return False
    with showing_warnings(lambda text: None), suppress(LmtuiError):  # its reader will say why
        return not any(
            look_up(row, task.answer_key) for _, row in read_table(path, (), task.columns)
        )
    return True


def _with_subset(source: str | Path, test: str | Path) -> str | Path:
    """Adds the subset that a file's name begins with, as MMLU's anatomy_test.csv does."""
    if split_subset(source)[1] or not (path := find_task(source)).is_file():
        return source
    file = plain_key(Path(test).name)
    named = [each for each in subsets_of(path) if file.startswith(plain_key(each))]
    return f"{source}:{max(named, key=len)}" if named else source


def describe_guess(task: Task) -> str:
    """Says what was made of a data file: its columns, and its first prompt."""
    assert task.test is not None
    table = placed_rows(Path(task.test), task)
    first = task.checked_rows(table)[0]
    name = hub_name(task.test) or Path(task.test).name
    lines = [
        f"A task was guessed from the {count(len(table), 'row')} of {name}.",
        f"Input: {', '.join(shown_inputs(task))}",
        f"Answer: {task.answer}, {how_scored(task)}",
    ]
    if task.test_labels:
        lines.append(f"The answers are those in {Path(task.test_labels).name}.")
    used = {*task.pattern_fields, *map(column_of, task.pattern_fields)}
    if unused := list({name: None for _, row in table for name in row if name not in used}):
        lines.append(f"Left out: {beginning(', '.join(unused), _SHOWN)}")
    lines.append("The first prompt, before any shots or chat template:")
    lines += [f"    {beginning(line, _SHOWN)}" for line in task.query(first).splitlines()[:12]]
    lines.append(f"Its answer: {beginning(task.word(first), _SHOWN)}")
    return "\n".join(lines)


def shown_inputs(task: Task) -> list[str]:
    options = set(choice_fields(task.choices))
    return [name for name in task.inputs if name not in options]


def how_scored(task: Task) -> str:
    if task.labels:
        return f"one of the labels {', '.join(task.labels.values())}"
    if task.choices:
        return f"one of the options in {', '.join(choice_fields(task.choices))}"
    if task.kind == "likelihood":
        return "scored by its likelihood"
    return "generated and matched" + (f" by the metric {task.metric}" if task.metric else "")


class DataFile:
    """A data file from which a task is guessed.

    It is read once. A task can then be guessed from it under any roles.
    """

    def __init__(self, source: str | Path, roles: Roles) -> None:
        self.train: str | None = None
        self._names, self._labels_file = roles.columns, roles.labels_file
        if name := hub_name(source):
            data = HubData(name)
            self._name = data.repo.rpartition("/")[2]
            table = self._read_split(data, roles)
        else:
            self._path = user_path(source)
            self._name = self._path.name.partition(".")[0] or "task"
            self._test = str(self._path.resolve())
            table = self._read(roles)
        wanted = (roles.answer,) if roles.answer else (*ANSWER_NAMES, "answers")
        has_answers = any(key in row for _, row in table for key in wanted)
        if not name and not self._labels_file and not has_answers:
            beside = labels_beside(Path(self._test))
            self._labels_file = str(beside) if beside else None
        if self._labels_file:
            self._labelled = roles.answer or "label"
            table = with_labels(self._path, table, Path(self._labels_file), self._labelled)
        opened = [guessing.opened_up(row) for _, row in table]
        self._table = [(at, row | more) for (at, row), more in zip(table, opened, strict=True)]
        self.rows = [row for _, row in self._table]
        self.columns = guessing.content_columns(opened)
        """Those that can be a task's fields."""

    def guess(self, roles: Roles) -> Task:
        answer = self._answer(roles)
        for name in (*roles.inputs, *(roles.choices or ())):
            self._check_column(name)
        others = [name for name in self.columns if name != answer]
        if roles.choices:
            return self._multiple_choice(answer, list(roles.choices), roles.inputs)
        options = guessing.option_columns(others, self.rows)
        if options and roles.choices is None and set(options).isdisjoint(roles.inputs):
            with suppress(LmtuiError):  # the answers do not name them
                return self._multiple_choice(answer, options, roles.inputs)
        table = answered(self._path, self._table, answer)
        values = guessing.column(answer, [row for _, row in table])
        inputs = list(roles.inputs) or self._inputs(answer, others)
        if labels := self._labels(answer, values):
            _warn_of_strays(self._path, table, values, labels)
            return structs.replace(self._task(answer, inputs), labels=labels)
        if all(map(_WORKED_ANSWER.fullmatch, values)):
            return structs.replace(self._task(answer, inputs), metric="number")
        if isinstance(values[0], Nested) and '"answer_start"' in values[0]:
            asked = [name for name in inputs if name in (*PASSAGES, "question")]
            task = structs.replace(self._task(answer, roles.inputs or asked or inputs), metric="f1")
            if any(right_answers(value) == [UNANSWERABLE] for value in values):
                instruction = f"If the text does not hold the answer, write {UNANSWERABLE}."
                return structs.replace(task, instruction=instruction)
            return task
        return self._task(answer, inputs)

    def first_row(self, task: Task) -> Row:
        """Returns the first row, checked.

        How the answers name their options is settled by all the rows, and not by the first.
        """
        table = answered(self._path, self._table, task.answer_key)[: None if task.choices else 1]
        fields = task.pattern_fields
        return task.checked_rows(
            (f"{self._path}, {where}", {name: look_up(row, name) or "" for name in fields})
            for where, row in table
        )[0]

    def _read(self, roles: Roles) -> Table:
        needed = [roles.answer] if roles.answer and not self._labels_file else []
        return read_table(self._path, needed, roles.columns)

    def _read_split(self, data: HubData, roles: Roles) -> Table:
        """Reads the test split, unless its answers are withheld, as they often are."""
        usual = _splits_like(data, _TESTED_SPLITS)
        training = _splits_like(data, ("train",))
        others = [each for each in data.splits if each not in (*usual, *training)]
        for split in [data.split] if data.split else [*usual, *training, *others]:
            self._test = data.name_of(split)
            self._path = Path(self._test)
            table = self._read(roles)
            rows = [row for _, row in table]
            answer = roles.answer or guessing.answer_column(guessing.content_columns(rows), rows)
            if not answer or not set(guessing.column(answer, rows)) <= {"", "-1", "[]"}:
                break
        for other in _splits_like(data, _SHOT_SPLITS):
            if other == split or self.train:
                continue
            if data.fits(other):
                self.train = data.name_of(other)
            else:
                warn(
                    f"{data.name_of(other)} is larger than the limit of "
                    f"{MAX_DOWNLOAD_MEGABYTES:,} MB for a download, so no shots come from it."
                )
        return table

    def _answer(self, roles: Roles) -> str:
        if len({*self.columns, roles.answer} - {""}) < 2:
            raise LmtuiError(
                f"{self._path} needs a header that names two columns or more: an input and its "
                "answer."
            )
        if roles.answer:
            self._check_column(roles.answer)
            return roles.answer
        if self._labels_file:
            return self._labelled
        free = [
            name for name in self.columns if name not in (*roles.inputs, *(roles.choices or ()))
        ]
        if len(free) == 1:
            return free[0]
        if answer := guessing.answer_column(free, self.rows):
            return answer
        raise UnclearColumnsError(
            f"It is not clear which column of {self._path} is the answer: {', '.join(free)}. "
            "Name it with --answer COLUMN, or answer= in Python. If the answers are in a file of "
            "their own, name that as test_labels in a task file.",
            "answer",
            free,
        )

    def _check_column(self, name: str) -> None:
        if all(look_up(row, name) is None for row in self.rows):
            advice = did_you_mean(name, self.columns)
            raise LmtuiError(f"{self._path} has no column '{name}'. {advice}")

    def _inputs(self, answer: str, others: list[str]) -> list[str]:
        """Returns the input columns, without those that are empty, or give the answer away, as
        label_text does.
        """
        others = [name for name in others if name != column_of(answer)]
        whole = guessing.whole_examples(answer, others, self.rows)
        return [
            name
            for name in others
            if any(row.get(name) for row in self.rows)
            and not guessing.are_twins(name, answer, self.rows)
            and name not in whole
        ] or others

    def _labels(self, answer: str, values: list[str]) -> dict[str, str]:
        names = class_names(file_of(self._path), answer)
        if len(names) > 1:
            return {str(at): name.replace("_", " ") for at, name in enumerate(names)}
        classes = guessing.classes_of(values)
        return {word: word for word in classes} if len(classes) > 1 else {}

    def _multiple_choice(self, answer: str, options: list[str], inputs: Sequence[str]) -> Task:
        choices: Choices = tuple(f"{{{name}}}" for name in options)
        values = set(guessing.column(answer, self.rows)) - {""}
        numbers = [str(at) for at in range(1, len(options) + 1)]
        if len(options) == 1:
            choices = options[0]
        elif numbers[-1] in values and values <= set(numbers):  # they are counted from 1
            choices = dict(zip(numbers, choices, strict=True))
        others = [name for name in self.columns if name not in (answer, *options)]
        task = self._task(answer, inputs or self._inputs(answer, others), caption="Answer")
        task = structs.replace(task, choices=choices)
        self.first_row(task)
        return task

    def _task(self, answer: str, inputs: Sequence[str], caption: str = "") -> Task:
        if answer in inputs:
            raise LmtuiError(f"'{answer}' is the answer, so it cannot be an input too.")
        lines = [f"{_caption(name)}: {{{name}}}" for name in inputs]
        lines.append(f"{caption or _caption(answer)}: {{{answer}}}")
        return Task(
            name=self._name,
            example="\n".join(lines),
            answer=answer,
            train=self.train,
            test=self._test,
            test_labels=self._labels_file,
            columns=self._names,
        )


def _caption(name: str) -> str:
    return "Answer" if name == "answers" else column_of(name).replace("_", " ").capitalize()


def _splits_like(data: HubData, beginnings: Sequence[str]) -> list[str]:
    """Returns the splits with these words in their names, with test before test_hard."""
    names = sorted(data.splits, key=len)
    return [name for start in beginnings for name in names if name.lower().startswith(start)]


def _warn_of_strays(path: Path, table: Table, values: list[str], labels: dict[str, str]) -> None:
    """Warns of very rare labels. A line of units or a slip would pass for a class of its own."""
    counts = Counter(map(plain_label, values))
    if max(counts.values()) < _COMMON:
        return
    for (where, _), value in zip(table, values, strict=True):
        if labels.get(value) == value and counts[plain_label(value)] == 1:
            message = (
                f"{path}, {where} is the only one with the label '{shortened(value)}'. "
                "If that is no class, mend or remove the row."
            )
            warn(message)
