"""The actions that change the workbench's task."""

import json
import random
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import structs

from lmtui.data.fields import column_of, fields_of
from lmtui.data.roles import Roles, names_in
from lmtui.eval.probe import PromptAnalysis
from lmtui.render.lines import fit
from lmtui.tasks.choices import LISTING, Choices, letter, option_texts
from lmtui.tasks.starter import DataFile
from lmtui.tasks.task import METRICS, Row, Task
from lmtui.tasks.task_file import read_rows
from lmtui.ui.context import AppContext, Choice, Menu
from lmtui.ui.fewshot.columns_dialog import ColumnsDialog
from lmtui.ui.fewshot.document import TaskDocument
from lmtui.util.errors import LmtuiError

_SCORING_LINE = 2
"""The lines above the shots are the instruction, the pattern, the scoring and any fields."""
_NOT_COLUMNS = (
    "name",
    "source",
    "description",
    "instruction",
    "separator",
    "train",
    "train_labels",
    "fields",
    "raw",
)
"""What a task keeps when its columns get other roles. Its shots go, since their fields differ."""


class _Key(NamedTuple):
    """A key of the task file, as the user types it."""

    meaning: str
    hint: str
    show: Callable[[Any], str] = lambda value: value or ""
    parse: Callable[[str], Any] = str


def _show_pairs(values: dict[str, str]) -> str:
    return "\n".join(f"{value} = {word}" for value, word in values.items())


def _parse_pairs(text: str) -> dict[str, str]:
    pairs = {}
    for line in filter(str.strip, text.splitlines()):
        value, _, word = map(str.strip, line.partition("="))
        if value in pairs:
            raise LmtuiError(f"The value '{value}' has two lines. Give it one word.")
        pairs[value] = word or value
    return pairs


def _show_choices(choices: Choices) -> str:
    if isinstance(choices, dict):
        return _show_pairs(choices)
    return choices if isinstance(choices, str) else "\n".join(choices)


def _parse_choices(text: str) -> Choices:
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if lines and all("=" in line.partition("{")[0] for line in lines):
        return _parse_pairs(text)
    if len(lines) == 1:
        lines = [name.strip() for name in names_in(lines[0])]
    if len(lines) == 1:
        return lines[0]
    return tuple(line if fields_of(line) else f"{{{line}}}" for line in lines)


def _show_stops(stops: tuple[str, ...]) -> str:
    return "\n".join(json.dumps(each, ensure_ascii=False) for each in stops)


def _parse_stops(text: str) -> tuple[str, ...]:
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    try:
        return tuple(json.loads(line if line[0] == '"' else f'"{line}"') for line in lines)
    except ValueError:
        raise LmtuiError('Write each text in double quotes, as in "\\n\\n" or "Q:".') from None


_KEYS = {
    "instruction": _Key("", "It stands before the shots."),
    "example": _Key("", "Fields go in braces. The query is this pattern up to the answer's field."),
    "labels": _Key(
        "Fixed words to choose among",
        "One on each line: the stored value, =, and its word. With none, answers are generated.",
        _show_pairs,
        _parse_pairs,
    ),
    "choices": _Key(
        "Each row's own options",
        "A column on each line, or the one column that holds their list. Empty is none.",
        _show_choices,
        _parse_choices,
    ),
    "letters": _Key("Show the options, and score A, B, C", ""),
    "metric": _Key("How a written answer is matched", f"One of: {', '.join(METRICS)}."),
    "extract": _Key("A pattern that finds the answer", "A regular expression, such as #### (.*)"),
    "stop": _Key(
        "What ends a written answer",
        'One on each line, as in "\\n\\n" or "Q:". With none, the prompt\'s form decides.',
        _show_stops,
        _parse_stops,
    ),
    "channel": _Key("Score the text that follows the answer", ""),
    "reasoning": _Key(
        "A field that the model writes first",
        "It stands before the answer in the pattern: {steps} The answer is {answer}.",
    ),
    "extractive": _Key("The answer is meant to be in the query", ""),
}
_SWITCHES = ("letters", "extractive", "channel")


class TaskEditor:
    """Edits the open task. `line` is the one that is chosen in the task's list."""

    def __init__(self, context: AppContext, document: TaskDocument) -> None:
        self._context, self._app, self._document = context, context.app, document

    @property
    def _parts(self) -> int:
        """How many lines stand above the shots."""
        return _SCORING_LINE + 1 + bool(self._document.whole.fields)

    async def edit_row(self, line: int) -> None:
        if line < _SCORING_LINE:
            await self._edit_key(("instruction", "example")[line])
        elif line == _SCORING_LINE:
            await (self._edit_key("labels") if self._document.whole.labels else self.edit_scoring())
        elif line < self._parts:
            await self.edit_fields()
        else:
            at = self._shot(line)
            self._set_shots(at, [await self._ask_shot(self._document.whole.examples[at])])

    def toggle_shot(self, line: int) -> None:
        self._document.edit(self._document.whole, self._document.off ^ {self._shot(line)})

    def relabel(self, line: int) -> None:
        at, task = self._shot(line), self._document.whole
        if not (labels := task.stored_values(task.examples[at])):
            key = self._app.key_of("edit_row")
            raise LmtuiError(f"This task has no labels. Press {key} to edit the answer.")
        following = labels[(labels.index(task.examples[at][task.answer_key]) + 1) % len(labels)]
        self._set_shots(at, [task.examples[at] | {task.answer_key: following}])

    async def add_shot(self) -> None:
        self._set_shots(len(self._document.whole.examples), [await self._ask_shot({})])

    async def draw_shots(self) -> None:
        task = self._document.whole
        pool = read_rows(Path(task.train), task) if task.train else self._document.rows
        if not pool:
            key = self._app.key_of("add_shot")
            raise LmtuiError(f"This task has no data to draw from. Press {key} to type a shot.")
        usual, most = min(4, len(pool)), min(256, len(pool))
        count = await self._context.ask_number("How many shots?", usual, most)
        self._set_shots(len(task.examples), random.sample(pool, count))

    def remove_shot(self, line: int) -> None:
        removed = self._shot(line)
        self._arrange(at for at in range(len(self._document.whole.examples)) if at != removed)

    def move_shot(self, line: int, by: int) -> int:
        """Moves a shot up or down, and returns the line that it is then on."""
        at, order = self._shot(line), list(range(len(self._document.whole.examples)))
        if not 0 <= at + by < len(order):
            return line
        order.insert(at + by, order.pop(at))
        self._arrange(order)
        return line + by

    def fix(self, analysis: PromptAnalysis | None) -> None:
        """Applies the fix that the first warning offers."""
        if not analysis or not analysis.warnings:
            raise LmtuiError("There is no warning to fix.")
        fixed, shots = analysis.warnings[0].fixed, self._document.whole.examples
        # The shots that the fix leaves are some of those that are on, in their order.
        left, off = list(fixed.examples), set(self._document.off)
        for at in reversed(range(len(shots))):
            if at not in off and left[-1:] == [shots[at]]:
                left.pop()
            else:
                off.add(at)
        self._document.edit(fixed.with_examples(shots), frozenset(off))

    async def edit_scoring(self) -> None:
        task, choices = self._document.whole, []
        for name in _scoring_keys(task):
            value = getattr(task, name)
            shown = ("yes" if value else "no") if name in _SWITCHES else _KEYS[name].show(value)
            line = [(f"{name:<11}", ""), (fit(shown or "–", 16) + " ", "accent")]
            choices.append(Choice([*line, (_KEYS[name].meaning, "dim")], name))
        name, _ = await self._app.pick(Menu("How answers are scored", choices, typing=False))
        if name == "channel":
            await self._switch_channel()
        elif name in _SWITCHES:
            self._document.edit(_switched(task, name))
        else:
            await self._edit_key(name)

    async def edit_fields(self) -> None:
        from lmtui.ui.fewshot.fields_dialog import FieldsDialog  # Jinja is slow to import

        task, place = self._document.whole, self._document.draft.place or 0

        def apply(fields: dict[str, str]) -> None:
            changed = structs.replace(task, fields=fields, examples=task.underived_examples())
            self._document.edit(changed.with_checked_examples())

        await self._app.open(FieldsDialog(task, place % (len(self._document.rows) or 1), apply))

    async def edit_columns(self) -> None:
        task = self._document.whole
        if any(column_of(field) in task.fields for field in task.pattern_fields):
            await self.edit_fields()  # the data alone does not have the task's columns
            return
        if not (test := task.test):
            raise LmtuiError(f"This task has no data. Open some with {self._app.key_of('open')}.")
        roles = Roles(answer=task.answer_key, columns=task.columns, labels_file=task.test_labels)
        dialog = ColumnsDialog(Path(test).name, DataFile(test, roles), task)
        if (new := await self._app.open(dialog)) is not task:
            changed = structs.replace(new, **{name: getattr(task, name) for name in _NOT_COLUMNS})
            if changed != task:
                self._document.edit(changed, frozenset())

    async def _switch_channel(self) -> None:
        """Asks for the pattern too, since the answer and the input change places."""
        task = self._document.whole
        lines = task.example.split("\n")
        own = [line for line in lines if task.answer_key in fields_of(line)]
        others = [line for line in lines if line not in own]

        def apply(text: str) -> None:
            changed = structs.replace(task, channel=not task.channel, example=text)
            self._document.edit(changed.with_checked_examples())

        usual = "\n".join(others + own if task.channel else own + others)
        hint = "The answer is scored." if task.channel else "The text after the answer is scored."
        await self._context.ask_until_valid("The new pattern", apply, usual, hint)

    async def _edit_key(self, name: str) -> None:
        task, key = self._document.whole, _KEYS[name]
        await self._context.ask_until_valid(
            name.capitalize(),
            lambda text: self._document.edit(_with_key(task, name, text)),
            key.show(getattr(task, name)),
            key.hint,
        )

    def _shot(self, line: int) -> int:
        if not 0 <= (at := line - self._parts) < len(self._document.whole.examples):
            raise LmtuiError("Choose a shot first: press tab, then down.")
        return at

    async def _ask_shot(self, row: Row) -> Row:
        task, values = self._document.whole, {}
        for field in task.pattern_fields:
            if field == task.answer_key and task.labels:
                start = list(task.labels).index(row[field]) if row else 0
                values[field] = await self._context.choose(field, _label_titles(task), start)
            elif field != task.answer_key or not task.choices:
                values[field] = await self._ask_field(field, row.get(field, ""))
        if task.choices:
            values[task.answer_key] = await self._ask_option(values, row)
        return task.checked_shots([("The shot", row | values)])[0]

    async def _ask_option(self, values: Row, before: Row) -> str:
        task = self._document.whole
        texts = option_texts(task.choices, values)
        if len(texts) < 2:
            raise LmtuiError("A shot needs two options or more. In a list, put | between them.")
        titles = [f"{letter(at)}. {text}" for at, text in enumerate(texts)]
        options = dict(zip(titles, task.stored_values(values), strict=True))
        start = task.gold_place(before) if before else 0
        value: str = await self._context.choose("Which option is right?", options, start)
        return value

    async def _ask_field(self, field: str, text: str) -> str:
        def check(typed: str) -> str:
            if not typed.strip() and field == self._document.whole.answer_key:
                raise LmtuiError("A shot needs its answer.")
            return typed.strip()

        return await self._context.ask_until_valid(field, check, text)

    def _set_shots(self, at: int, rows: list[Row]) -> None:
        """Puts `rows` in place of the shot at `at`, or after the last."""
        task = self._document.whole
        self._document.edit(
            task.with_examples([*task.examples[:at], *rows, *task.examples[at + 1 :]])
        )

    def _arrange(self, places: Iterable[int]) -> None:
        """Keeps these shots, in this order, each still on or off."""
        task, order = self._document.whole, list(places)
        off = frozenset(new for new, old in enumerate(order) if old in self._document.off)
        self._document.edit(task.with_examples([task.examples[old] for old in order]), off)


def _label_titles(task: Task) -> dict[str, str]:
    """Returns the labels by title. Two may have one word, until the user fixes that."""
    if len(set(task.labels.values())) == len(task.labels):
        return {word: value for value, word in task.labels.items()}
    return {f"{word} ({value})": value for value, word in task.labels.items()}


def _scoring_keys(task: Task) -> list[str]:
    """Returns the keys that mean something for this kind of task."""
    if task.choices:
        return ["choices", "letters", "reasoning", "extractive", "channel"]
    if task.labels:
        return ["labels", "choices", "reasoning", "extractive", "channel"]
    return ["metric", "extract", "reasoning", "extractive", "labels", "choices", "stop"]


def _with_key(task: Task, name: str, text: str) -> Task:
    value = _KEYS[name].parse(text if name in ("instruction", "example") else text.strip())
    changes: dict[str, Any] = {}
    if name in ("labels", "choices") and value:  # it takes the place of any other way to score
        changes = {"labels": {}, "choices": (), "metric": None, "extract": None, "stop": ()}
    if name in ("labels", "choices") and not (name == "choices" and value):
        changes["letters"] = False
    if name == "metric" and value == "likelihood":
        changes["stop"] = ()
    return structs.replace(task, **changes | {name: value}).with_checked_examples()


def _switched(task: Task, name: str) -> Task:
    """Flips a switch. Letters need the options in the prompt, so those are put in too."""
    changes: dict[str, Any] = {name: not getattr(task, name)}
    if changes.get("letters") and not task.can_rotate and LISTING not in fields_of(task.example):
        start = task.example.rfind("\n", 0, len(task.query_pattern))
        if start > 0:
            changes["example"] = f"{task.example[:start]}\n{{{LISTING}}}{task.example[start:]}"
    return structs.replace(task, **changes)
