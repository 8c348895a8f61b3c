"""A task: a prompt template in Write, and an experiment in Few-shot."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any, Self

from msgspec import Struct, structs

from lmtui.errors import LmtuiError, did_you_mean
from lmtui.files import plain_key

Row = dict[str, str]
"""One example. Its keys are field names in their plain form."""

_FIELD = re.compile(r"""\{\{|\}\}|\{([^{}\n:"']*\w[^{}\n:"']*)\}""")


class Task(Struct, frozen=True, kw_only=True, eq=False):
    example: str
    answer: str
    instruction: str = ""
    separator: str = "\n\n"
    train: str | None = None
    test: str | None = None
    labels: dict[str, str] = {}
    """Stored value -> label word."""
    examples: list[Row] = []
    description: str = ""
    name: str = "task"
    columns: tuple[str, ...] = ()
    """The names of the data's columns, for a file with no header."""
    source: str | None = None
    """The file that it was read from. Tasks that differ only in this are equal."""

    def __post_init__(self) -> None:
        self._take_python_values()
        fields = [plain_key(match[1]) for match in _FIELD.finditer(self.example) if match[1]]
        if self.answer_key not in fields:
            advice = did_you_mean(self.answer, fields) if fields else "Put fields in braces."
            raise LmtuiError(f"The example has no field {{{self.answer}}} for the answer. {advice}")
        if not self.inputs:
            raise LmtuiError(f"The example needs a field before {{{self.answer}}}, for the input.")
        if len(self.labels) == 1 or not all(word.strip() for word in self.labels.values()):
            raise LmtuiError("Give at least two labels, each with a word, or give none.")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Task):
            return NotImplemented
        return structs.asdict(self) | {"source": None} == structs.asdict(other) | {"source": None}

    def _take_python_values(self) -> None:
        """A script may give numbers for labels, a list of words, and paths."""
        for name in ("example", "answer", "instruction", "separator", "description", "name"):
            if not isinstance(value := getattr(self, name), str):
                raise LmtuiError(f"A task's {name} must be text, not {value!r}.")
        labels: Any = self.labels
        columns: Any = self.columns
        examples: Any = self.examples
        if isinstance(labels, str) or not isinstance(labels, Iterable):
            raise LmtuiError("Give labels as {stored value: word}, or as a list of words.")
        if not isinstance(labels, Mapping):
            labels = {word: word for word in labels}
        examples = list(examples)
        if not all(isinstance(row, Mapping) for row in examples):
            raise LmtuiError("Give examples as a list, with {field: value} for each.")
        if isinstance(columns, str):
            columns = columns.split(",")
        values = {
            "labels": {str(label): str(word) for label, word in labels.items()},
            "examples": [_as_row(row) for row in examples],
            "columns": tuple(str(name).strip() for name in columns),
            "train": os.fspath(self.train) if self.train else None,
            "test": os.fspath(self.test) if self.test else None,
        }
        for name, value in values.items():
            structs.force_setattr(self, name, value)

    @property
    def answer_key(self) -> str:
        return plain_key(self.answer)

    @property
    def inputs(self) -> list[str]:
        """The fields of a query."""
        matches = _FIELD.finditer(self._parts[0])
        return list(dict.fromkeys(plain_key(match[1]) for match in matches if match[1]))

    @property
    def fields(self) -> list[str]:
        matches = _FIELD.finditer(self.example)
        return list(dict.fromkeys(plain_key(match[1]) for match in matches if match[1]))

    @property
    def gap(self) -> str:
        """The spaces just before the answer's field, which belong to the answer."""
        return self._parts[1]

    @property
    def ending(self) -> str:
        """What follows an answer in a raw prompt, as far as it is the same for every example."""
        after = self._parts[2]
        field = next((match for match in _FIELD.finditer(after) if match[1]), None)
        if field:
            return _fill(after[: field.start()], {})
        return _fill(after, {}) + self.separator

    def query(self, row: Mapping[str, str]) -> str:
        return _fill(self._parts[0], row)

    def word(self, row: Mapping[str, str]) -> str:
        """The answer of a row, as the model should write it."""
        value = row[self.answer_key]
        return self.labels[value] if self.labels else value

    def shot(self, row: Mapping[str, str]) -> str:
        worded = {**row, self.answer_key: self.word(row)}
        return self.query(row) + self.gap + self.word(row) + _fill(self._parts[2], worded)

    def label_of(self, value: str) -> str | None:
        """The stored value that `value` stands for: itself, 1.0 for 1, any case, or its word."""
        if value in self.labels:
            return value
        for spellings in (self.labels.keys(), self.labels.values()):
            pairs = zip(self.labels, spellings, strict=True)
            found = [label for label, spelling in pairs if _same(spelling, value)]
            if len(found) == 1:
                return found[0]
        return None

    def checked(self, row: Mapping[str, str], where: str) -> Row:
        """The fields of a row that this task uses, with its label in the stored form."""
        for field in self.fields:
            if field not in row:
                raise LmtuiError(
                    f"{where} has no '{field}'. It has: {', '.join(row) or 'nothing'}."
                )
        result = {field: row[field] for field in self.fields}
        value = result[self.answer_key]
        if not value:
            raise LmtuiError(
                f"{where} has an empty '{self.answer}'. Fill it in, or remove the row."
            )
        if self.labels:
            if (label := self.label_of(value)) is None:
                known = ", ".join(f"{label} ({word})" for label, word in self.labels.items())
                raise LmtuiError(f"{where} has the unknown label '{value}'. The task has: {known}.")
            result[self.answer_key] = label
        return result

    def row_from(self, text: str) -> Row:
        """A query from typed text. Each field has a line, and the first takes any extra."""
        inputs = self.inputs
        values = text.strip().rsplit("\n", len(inputs) - 1)
        if len(values) < len(inputs):
            raise LmtuiError(f"The template needs a line for each of: {', '.join(inputs)}.")
        return {field: value.strip() for field, value in zip(inputs, values, strict=True)}

    def with_gap(self, gap: str) -> Self:
        before, old, _ = self._parts
        return structs.replace(self, example=before + gap + self.example[len(before + old) :])

    def with_examples(self, rows: Sequence[Row]) -> Self:
        return structs.replace(self, examples=list(rows))

    def with_checked_examples(self) -> Self:
        """For a task that a script made: those from files are checked as they are read."""
        numbered = enumerate(self.examples, 1)
        return self.with_examples([self.checked(row, f"Example {at}") for at, row in numbered])

    @property
    def _parts(self) -> tuple[str, str, str]:
        """The pattern before the answer's field, the spaces just before it, and what follows it."""
        matches = (match for match in _FIELD.finditer(self.example) if match[1])
        field = next(match for match in matches if plain_key(match[1]) == self.answer_key)
        before = self.example[: field.start()]
        query = before.rstrip(" ")
        return query, before[len(query) :], self.example[field.end() :]


def _as_row(row: Mapping[Any, Any]) -> Row:
    return {plain_key(str(key)): "" if value is None else str(value) for key, value in row.items()}


def _fill(pattern: str, row: Mapping[str, str]) -> str:
    """In one pass, so that braces in the data stay data."""
    return _FIELD.sub(lambda match: row[plain_key(match[1])] if match[1] else match[0][0], pattern)


def _same(first: str, second: str) -> bool:
    with suppress(InvalidOperation):
        if Decimal(first) == Decimal(second.replace(",", ".")):
            return True
    return first.strip().casefold() == second.strip().casefold()
