"""A task: a prompt template in Write, and an experiment in Few-shot."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

from msgspec import Struct, structs

from lmtui.data.fields import (
    FIELD,
    as_text,
    column_of,
    fields_of,
    fill,
    look_up,
    plain_label,
    right_answers,
    split_at,
    untrimmed,
)
from lmtui.data.fields import Row as Row
from lmtui.tasks import choices as multiple_choice
from lmtui.tasks.choices import LISTING, Choices, choice_fields, option_texts
from lmtui.tasks.memory_rows import as_file
from lmtui.tasks.patterns import check_pattern
from lmtui.util.errors import LmtuiError, check_keys, did_you_mean
from lmtui.util.files import plain_key

if TYPE_CHECKING:
    from lmtui.tasks.derived import DerivedFields

Kind = Literal["labels", "choices", "likelihood", "text"]
"""What is scored: fixed labels, each row's options, the gold answer, or what the model writes."""
Metric = Literal["exact", "contains", "number", "squad_em", "f1", "chrf", "bleu", "likelihood"]
METRICS: tuple[Metric, ...] = get_args(Metric)
FILE_KEYS = ("train", "test", "train_labels", "test_labels")
_MOST_STOPS = 100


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
    choices: Choices = ()
    """Each row's own options: a pattern for each, or one field that holds a list."""
    letters: bool = False
    """Whether the model answers with an option's letter, and not with its text."""
    metric: str | None = None
    """One of METRICS, for a task with no labels or choices. By default, exact."""
    extract: str | None = None
    """A regular expression that finds the answer in the model's text, and in the gold one."""
    reasoning: str | None = None
    """A field that the shots show and the model writes, before the answer."""
    extractive: bool = False
    """Whether the answer is meant to be found in the query."""
    train_labels: str | None = None
    test_labels: str | None = None
    """Files with one answer a line, for data that has none."""
    fields: dict[str, str] = {}
    """Further columns: each one's name, and the Jinja expression that derives it from a row."""
    channel: bool = False
    """Whether the text after the answer is scored, given each label or option."""
    stop: tuple[str, ...] = ()
    """What ends a generated answer. By default, that follows from the prompt's form."""
    raw: bool = False
    """Whether prompts go without the chat template, unless it is asked for."""
    source: str | None = None
    """The file that it was read from. Tasks that differ only in this are equal."""

    def __post_init__(self) -> None:
        self._take_python_values()
        fields = fields_of(self.example)
        if self.answer_key not in fields:
            advice = did_you_mean(self.answer, fields) if fields else "Put fields in braces."
            raise LmtuiError(f"The example has no field {{{self.answer}}} for the answer. {advice}")
        self._check_reasoning()
        self._check_channel()
        if not self.inputs:
            raise LmtuiError(
                f"The example needs a field before {{{self.answer}}}, for the input. To score what "
                "follows the answer, set channel = true."
            )
        if len(self.labels) == 1 or not all(word.strip() for word in self.labels.values()):
            raise LmtuiError("Give at least two labels, each with a word, or give none.")
        self._check_choices()
        self._check_metric()
        if self.fields:
            self.derived()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Task):
            return NotImplemented
        return structs.asdict(self) | {"source": None} == structs.asdict(other) | {"source": None}

    def _take_python_values(self) -> None:
        """Normalizes the fields.

        A script may give numbers for labels, a list of words, and paths.
        """
        for name in ("example", "answer", "instruction", "separator", "description", "name"):
            if not isinstance(value := getattr(self, name), str):
                raise LmtuiError(f"A task's {name} must be text, not {value!r}.")
        labels: Any = self.labels
        columns: Any = self.columns
        examples: Any = self.examples
        fields: Any = self.fields
        if isinstance(labels, str) or not isinstance(labels, Iterable):
            raise LmtuiError("Give labels as {stored value: word}, or as a list of words.")
        if not isinstance(labels, Mapping):
            labels = {word: word for word in labels}
        examples = list(examples)
        if not all(isinstance(row, Mapping) for row in examples):
            raise LmtuiError("Give examples as a list, with {field: value} for each.")
        if not isinstance(fields, Mapping):
            raise LmtuiError("Give fields as {name: expression}.")
        if isinstance(columns, str):
            columns = columns.split(",")
        labels = {str(label): str(word) for label, word in labels.items()}
        choices = _as_choices(self.choices)
        if not choices and any(map(fields_of, labels.values())):  # words such as "{choice0}"
            labels, choices = {}, labels
        values: dict[str, Any] = {
            "labels": labels,
            "choices": choices,
            "examples": [_as_shot(row, self.answer_key) for row in examples],
            "columns": tuple(str(name).strip() for name in columns),
            "fields": as_fields(fields.items()),
            "stop": _as_stops(self.stop),
        }
        for name in FILE_KEYS:
            given = getattr(self, name)
            values[name] = None if given is None else as_file(given) or None
        for name in ("metric", "extract", "reasoning"):
            if not isinstance(value := getattr(self, name) or None, str | None):
                raise LmtuiError(f"A task's {name} must be text, not {value!r}.")
            values[name] = value
        for name, value in values.items():
            structs.force_setattr(self, name, value)

    def _check_reasoning(self) -> None:
        if not self.reasoning:
            return
        before = fields_of(split_at(self.example, self.answer_key)[0])
        if before[-1:] != [self.reasoning_key] or not self.lead_in.strip():
            raise LmtuiError(
                f"The example must have {{{self.reasoning}}} as the last field before the answer, "
                f"with words between them: {{{self.reasoning}}} The answer is {{{self.answer}}}."
            )

    def _check_channel(self) -> None:
        if not self.channel:
            return
        if not (self.labels or self.choices) or self.reasoning:
            raise LmtuiError("channel = true needs labels or choices, and no reasoning.")
        if not self._after_answer.strip() or self.answer_key in fields_of(self._after_answer):
            raise LmtuiError(
                f"With channel = true, the example must have {{{self.answer}}} once, and after it "
                "the text to score."
            )

    def _check_choices(self) -> None:
        if not self.choices:
            if self.letters:
                raise LmtuiError("letters = true needs choices.")
            return
        if self.labels:
            raise LmtuiError("Give labels or choices, not both. For A, B and C: letters = true.")
        own = choice_fields(self.choices)
        if not own or (len(self.choices) < 2 and not isinstance(self.choices, str)):
            raise LmtuiError(
                'Give choices as ["{first}", "{second}"], or as the field that holds their list.'
            )
        if self.answer_key in own:
            raise LmtuiError(f"'{self.answer}' is the answer, so it cannot be among the choices.")
        shown = fields_of(self.query_pattern)
        if self.letters and not any(name.startswith((LISTING, *own)) for name in shown):
            raise LmtuiError(f"With letters, the example must show the options: add {{{LISTING}}}.")

    def _check_metric(self) -> None:
        if self.metric:
            check_keys("The task", [self.metric], METRICS, "metric")
        if (self.metric or self.extract) and (self.labels or self.choices):
            raise LmtuiError(
                "metric and extract are for a task with no labels or choices. Those are scored "
                "by their probabilities, and get all of their metrics."
            )
        if self.kind == "likelihood" and (self.extract or self.reasoning):
            raise LmtuiError("The metric likelihood has no text to extract from or reason in.")
        if self.stop and self.kind != "text" and not self.reasoning:
            raise LmtuiError("stop ends a generated answer, and this task generates none.")
        check_pattern(self.extract or "", "extract")

    @property
    def kind(self) -> Kind:
        if self.labels:
            return "labels"
        if self.choices:
            return "choices"
        return "likelihood" if self.metric == "likelihood" else "text"

    @property
    def answer_key(self) -> str:
        return plain_key(self.answer)

    @property
    def reasoning_key(self) -> str | None:
        return plain_key(self.reasoning) if self.reasoning else None

    @property
    def inputs(self) -> list[str]:
        """The fields of a query, of its options, and of any text that the channel scores.

        A text that is scored whole is its own query.
        """
        found = self._data_fields(self.query_pattern + (self._after_answer if self.channel else ""))
        return found or ([self.answer_key] if self.kind == "likelihood" else [])

    @property
    def pattern_fields(self) -> list[str]:
        """The fields of an example, and of its options."""
        return self._data_fields(self.example)

    @property
    def begins_with_answer(self) -> bool:
        return not self.query_pattern

    @property
    def has_question(self) -> bool:
        """Whether the answer itself is scored, after a query. Only then can it be a chat's turn."""
        return not self.channel and not self.begins_with_answer

    @property
    def query_pattern(self) -> str:
        return self._parts[0]

    @property
    def heading(self) -> str:
        """The text of a query before its first field, such as "Q: "."""
        first = next((match for match in FIELD.finditer(self.query_pattern) if match[1]), None)
        return fill(self.query_pattern[: first.start() if first else None], {})

    @property
    def cue(self) -> str:
        """The text of a query after its last field, such as "\\nA:"."""
        ends = [match.end() for match in FIELD.finditer(self.query_pattern) if match[1]]
        return fill(self.query_pattern[max(ends, default=0) :], {})

    @property
    def gap(self) -> str:
        """The spaces just before the model's response, which belong to it."""
        return self._parts[1]

    @property
    def lead_in(self) -> str:
        """What stands between the reasoning and the answer, with its spaces."""
        if not self.reasoning_key:
            return ""
        between, spaces, _ = split_at(self._parts[2], self.answer_key)
        return fill(between, {}) + spaces

    @property
    def ending(self) -> str:
        """What follows an answer in a raw prompt, as far as it is the same for every example."""
        after = self._after_answer
        field = next((match for match in FIELD.finditer(after) if match[1]), None)
        if field:
            return fill(after[: field.start()], {})
        return fill(after, {}) + self.separator

    @property
    def can_rotate(self) -> bool:
        return bool(self.choices) and multiple_choice.can_rotate(self.choices, self.query_pattern)

    def query(self, row: Mapping[str, str]) -> str:
        return fill(self.query_pattern, self._with_listing(row))

    def after_answer(self, row: Mapping[str, str]) -> str:
        """Returns the text that the channel scores."""
        return fill(self._after_answer, self._with_listing(row))

    def check_direct(self, feature: str) -> None:
        """Refuses the channel, for a feature that works on what follows a query."""
        if self.channel:
            raise LmtuiError(
                f"{feature} needs an answer that follows its query, and '{self.name}' scores the "
                "text after the answer (channel = true)."
            )

    def user_turn(self, row: Mapping[str, str]) -> str:
        """Returns a row's query for a chat, where the turn's end takes the place of a line end."""
        return self.query(row).rstrip("\n")

    def options(self, row: Mapping[str, str]) -> list[str]:
        """Returns the words among which the model chooses.

        A task whose answer is written has none.
        """
        if not self.choices:
            return list(self.labels.values())
        texts = option_texts(self.choices, row)
        return list(map(multiple_choice.letter, range(len(texts)))) if self.letters else texts

    def stored_values(self, row: Mapping[str, str]) -> list[str]:
        """Returns, for each of the options, the answer that names it."""
        if self.choices:
            return multiple_choice.stored_values(self.choices, row)
        return list(self.labels)

    def gold_place(self, row: Mapping[str, str]) -> int:
        """Returns the right answer's place among the options."""
        return self.stored_values(row).index(row[self.answer_key])

    def word(self, row: Mapping[str, str]) -> str:
        """Returns the answer of a row, as the model should write it."""
        if self.choices:
            return self.options(row)[self.gold_place(row)]
        value = row[self.answer_key]
        return self.labels[value] if self.labels else value

    def right_answers(self, row: Mapping[str, str]) -> list[str]:
        """Returns the word, and any others that the data accepts."""
        word = self.word(row)
        listed: list[str] = json.loads(row.get(self._list_key, "[]"))
        return listed if word in listed else [word]  # an answer that was edited stands alone

    def response(self, row: Mapping[str, str]) -> str:
        """Returns all that the model should write: any reasoning, and the answer."""
        if not self.reasoning_key:
            return self.word(row)
        return row.get(self.reasoning_key, "") + self.lead_in + self.word(row)

    def shot(self, row: Mapping[str, str]) -> str:
        worded = {**self._with_listing(row), self.answer_key: self.word(row)}
        return self.query(row) + self.gap + self.response(row) + fill(self._after_answer, worded)

    def rotated(self, row: Row, steps: int) -> Row:
        return multiple_choice.rotated(self.choices, self.answer_key, row, steps)

    def label_of(self, value: str) -> str | None:
        """Returns the stored value that `value` stands for: itself, 1.0 for 1, any case, or its
        word.
        """
        if value in self.labels:
            return value
        for spellings in (self.labels.keys(), self.labels.values()):
            pairs = zip(self.labels, spellings, strict=True)
            found = [label for label, spelling in pairs if _same(spelling, value)]
            if len(found) == 1:
                return found[0]
        coarse = value.partition(":")[0]  # TREC's labels are coarse:fine
        return coarse if coarse in self.labels else None

    def checked(self, row: Mapping[str, str], where: str) -> Row:
        """Returns the fields of a row that this task uses, with its answer in the stored form."""
        return self.checked_rows([(where, row)])[0]

    def checked_rows(self, rows: Iterable[tuple[str, Mapping[str, str]]]) -> list[Row]:
        """Does as `checked` for all the rows of one file, each given with its place."""
        fields = self.pattern_fields
        if not self.choices:
            return [self._checked(row, fields, where) for where, row in rows]
        picked = [(where, self._checked(row, fields, where)) for where, row in rows]
        return multiple_choice.with_answers(self.choices, self.answer_key, picked)

    def checked_shots(self, rows: Iterable[tuple[str, Mapping[str, str]]]) -> list[Row]:
        """Does as `checked_rows`, and first derives the fields that a shot does not give itself.

        A shot keeps the columns that they come from, so that it can follow a new expression.
        """
        if not (table := list(rows)) or not self.fields:
            return self.checked_rows(table)
        derived, fields = self.derived(), self.pattern_fields
        whole = [derived.added_to([(at, row)], fields, given=row)[0] for at, row in table]
        sources = derived.columns(fields)
        return [
            {name: untrimmed(row[name]) for name in row if name in sources} | shot
            for (_, row), shot in zip(table, self.checked_rows(whole), strict=True)
        ]

    def underived_examples(self) -> list[Row]:
        """Returns the examples without the values that their own columns give."""
        if not self.fields:
            return self.examples
        derived, shots = self.derived(), []
        for shot in self.examples:
            again: Row = {}
            with suppress(LmtuiError):  # it lacks the columns
                again = derived.added_to([("", shot)], shot)[0][1]
            shots.append(
                {
                    name: value
                    for name, value in shot.items()
                    if name not in self.fields or untrimmed(again.get(name, "\0")) != value
                }
            )
        return shots

    def derived(self) -> "DerivedFields":
        from lmtui.tasks.derived import DerivedFields  # Jinja is slow to import

        return DerivedFields(self.fields)

    def _checked(self, row: Mapping[str, str], fields: list[str], where: str) -> Row:
        result: Row = {}
        answers: list[str] = []
        options = choice_fields(self.choices)
        for field in fields:
            found = look_up(row, field)
            if found is None and field != self.reasoning_key:  # only a shot needs its reasoning
                raise LmtuiError(
                    f"{where} has no '{field}'. It has: {', '.join(row) or 'nothing'}."
                )
            keeps_spaces = field in options or column_of(field) in self.fields
            result[field] = untrimmed(found or "") if keeps_spaces else str(found or "")
            if field == self.answer_key:
                answers = right_answers(found or "")
        value = result[self.answer_key] = answers[0]
        if self.kind == "likelihood" and len(answers) == 1:
            self._restore_spacing(result, row)
        if len(answers) > 1:
            if self.labels or self.choices:
                raise LmtuiError(f"{where} has several answers, and one option must be right.")
            result[self._list_key] = json.dumps(answers, ensure_ascii=False)
        elif self._list_key in row:
            result[self._list_key] = str(row[self._list_key])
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

    def _restore_spacing(self, checked: Row, row: Mapping[str, str]) -> None:
        """Puts back the white space that the data has where the query meets a scored answer.

        Spaces that the example supplies there stand in for the data's, but not for its line ends.
        """
        whole = untrimmed(look_up(row, self.answer_key) or "")
        leading = whole[: len(whole) - len(whole.lstrip())]
        if "\n" in leading or not self.gap:
            checked[self.answer_key] = leading + checked[self.answer_key].lstrip()
        if not self.gap and not self.cue:
            for last in fields_of(self.query_pattern)[-1:]:
                checked[last] = untrimmed(look_up(row, last) or "")

    def row_from(self, text: str) -> Row:
        """Returns a query from typed text. Each field has a line, and the first takes any extra."""
        inputs = self.inputs
        values = text.strip().rsplit("\n", len(inputs) - 1)
        if len(values) < len(inputs):
            raise LmtuiError(f"The template needs a line for each of: {', '.join(inputs)}.")
        return {field: value.strip() for field, value in zip(inputs, values, strict=True)}

    def text_of(self, row: Mapping[str, str]) -> str:
        """Returns a query as it would be typed, which `row_from` reads back."""
        values = {field: row[field] for field in self.inputs}
        if isinstance(self.choices, str) and "|" not in values[plain_key(self.choices)]:
            texts = option_texts(self.choices, row)
            if not any("\n" in text for text in texts):
                values[plain_key(self.choices)] = " | ".join(texts)
        return "\n".join(values.values())

    def with_gap(self, gap: str) -> Self:
        before, old, _ = self._parts
        return structs.replace(self, example=before + gap + self.example[len(before + old) :])

    def with_examples(self, rows: Sequence[Row]) -> Self:
        return structs.replace(self, examples=list(rows))

    def with_checked_examples(self) -> Self:
        """Checks the examples, for a task that a script made: those from files are checked as they
        are read.
        """
        numbered = ((f"Example {at}", row) for at, row in enumerate(self.examples, 1))
        return self.with_examples(self.checked_shots(numbered))

    @property
    def _parts(self) -> tuple[str, str, str]:
        """The pattern before the model's response, the spaces just before it, and what follows."""
        return split_at(self.example, self.reasoning_key or self.answer_key)

    @property
    def _after_answer(self) -> str:
        return split_at(self.example, self.answer_key)[2]

    @property
    def _list_key(self) -> str:
        """Where a checked row keeps all its right answers, if it has several."""
        return f"{self.answer_key}[]"

    def _data_fields(self, pattern: str) -> list[str]:
        if not self.choices:
            return fields_of(pattern)
        shown = [field for field in fields_of(pattern) if field != LISTING]
        return list(dict.fromkeys([*shown, *choice_fields(self.choices)]))

    def _with_listing(self, row: Mapping[str, str]) -> Mapping[str, str]:
        if not self.choices:
            return row
        listing = multiple_choice.listing(option_texts(self.choices, row))
        if isinstance(self.choices, str):
            return {**row, LISTING: listing, plain_key(self.choices): listing}
        return {**row, LISTING: listing}


def _as_choices(value: Any) -> Choices:
    if isinstance(value, str):
        return value.strip("{} ") or ()
    if isinstance(value, Mapping):
        return {str(key): str(pattern) for key, pattern in value.items()} or ()
    if value is not None and not isinstance(value, Iterable):
        raise LmtuiError("Give choices as a list of patterns, or as the field that holds a list.")
    return tuple(map(str, value or ()))


def as_fields(pairs: Iterable[tuple[Any, Any]]) -> dict[str, str]:
    """Returns the expressions of derived fields by their plain names."""
    fields = {}
    for key, source in pairs:
        name = plain_key(str(key))
        if not name.isidentifier() or name in fields:
            raise LmtuiError(f"'{key}' cannot name a field. Use a word that no other field has.")
        if not isinstance(source, str | int | float):
            raise LmtuiError(f"The field '{key}' must be an expression in quotes, not {source!r}.")
        fields[name] = str(source)
    return fields


def _as_stops(value: Any) -> tuple[str, ...]:
    stops = tuple(value) if isinstance(value, list | tuple) else (value,) if value else ()
    if len(stops) > _MOST_STOPS or not all(each and isinstance(each, str) for each in stops):
        raise LmtuiError(f"Give stop as a list of up to {_MOST_STOPS} texts, none of them empty.")
    return stops


def _as_shot(row: Mapping[Any, Any], answer: str) -> Row:
    shot = {}
    for key, value in row.items():
        field = plain_key(str(key))
        if isinstance(value, list | tuple | dict):
            value = right_answers(as_text(value))[0] if field == answer else as_text(value)
        shot[field] = "" if value is None else str(value)
    return shot


def _same(first: str, second: str) -> bool:
    with suppress(InvalidOperation):
        if Decimal(first) == Decimal(second.replace(",", ".")):
            return True
    return plain_label(first) == plain_label(second)


TaskSource = Task | str | Path | Iterable[Mapping[str, Any]]
"""A task, a task file, a template's name, a data file, or rows from memory."""
