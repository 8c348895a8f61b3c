"""The actions that change the workbench's task. `line` is the one that is chosen in its list."""

import random
from collections.abc import Iterable
from pathlib import Path

from lmtui.data.reading import read_rows
from lmtui.render.lines import fit
from lmtui.tasks.choices import letter, option_texts
from lmtui.tasks.task import Row, Task
from lmtui.ui.context import Choice, Menu
from lmtui.ui.fewshot.opening import ask_columns
from lmtui.ui.fewshot.task_keys import KEYS, SWITCHES, scoring_keys, switched, with_key
from lmtui.ui.fewshot.workbench import Workbench
from lmtui.util.errors import LmtuiError

_PARTS = 3
"""The lines above the shots: the instruction, the pattern, and how answers are scored."""


class Editing:
    def __init__(self, bench: Workbench) -> None:
        self._bench, self._context, self._app = bench, bench.context, bench.app

    async def edit_row(self, line: int) -> None:
        if line < _PARTS - 1:
            await self._edit_key(("instruction", "example")[line])
        elif line < _PARTS:
            await (self._edit_key("labels") if self._bench.whole.labels else self.edit_scoring())
        else:
            at = self._shot(line)
            self._set_shots(at, [await self._ask_shot(self._bench.whole.examples[at])])

    def toggle_shot(self, line: int) -> None:
        self._bench.change(self._bench.whole, self._bench.off ^ {self._shot(line)})

    def relabel(self, line: int) -> None:
        at, task = self._shot(line), self._bench.whole
        if not (labels := task.stored_values(task.examples[at])):
            key = self._app.key_of("edit_row")
            raise LmtuiError(f"This task has no labels. Press {key} to edit the answer.")
        following = labels[(labels.index(task.examples[at][task.answer_key]) + 1) % len(labels)]
        self._set_shots(at, [task.examples[at] | {task.answer_key: following}])

    async def add_shot(self) -> None:
        self._set_shots(len(self._bench.whole.examples), [await self._ask_shot({})])

    async def draw_shots(self) -> None:
        task = self._bench.whole
        pool = read_rows(Path(task.train), task) if task.train else self._bench.rows
        if not pool:
            key = self._app.key_of("add_shot")
            raise LmtuiError(f"This task has no data to draw from. Press {key} to type a shot.")
        usual, most = min(4, len(pool)), min(256, len(pool))
        count = await self._context.ask_number("How many shots?", usual, most)
        self._set_shots(len(task.examples), random.sample(pool, count))

    def remove_shot(self, line: int) -> None:
        removed = self._shot(line)
        self._arrange(at for at in range(len(self._bench.whole.examples)) if at != removed)

    def move_down(self, line: int, by: int = 1) -> None:
        at, order = self._shot(line), list(range(len(self._bench.whole.examples)))
        if 0 <= at + by < len(order):
            order.insert(at + by, order.pop(at))
            self._arrange(order)
            self._bench.line = line + by

    def move_up(self, line: int) -> None:
        self.move_down(line, -1)

    def fix(self) -> None:
        bench = self._bench
        if not bench.analysis or not bench.analysis.warnings:
            raise LmtuiError("There is no warning to fix.")
        fixed, shots = bench.analysis.warnings[0].fixed, bench.whole.examples
        # The shots that the fix leaves are some of those that are on, in their order.
        left, off = list(fixed.examples), set(bench.off)
        for at in reversed(range(len(shots))):
            if at not in off and left[-1:] == [shots[at]]:
                left.pop()
            else:
                off.add(at)
        bench.change(fixed.with_examples(shots), frozenset(off))

    async def edit_scoring(self) -> None:
        task, choices = self._bench.whole, []
        for name in scoring_keys(task):
            value = getattr(task, name)
            shown = ("yes" if value else "no") if name in SWITCHES else KEYS[name].show(value)
            line = [(f"{name:<11}", ""), (fit(shown or "–", 16) + " ", "accent")]
            choices.append(Choice([*line, (KEYS[name].meaning, "dim")], name))
        name, _ = await self._app.pick(Menu("How answers are scored", choices, typing=False))
        if name in SWITCHES:
            self._bench.change(switched(task, name))
        else:
            await self._edit_key(name)

    async def edit_columns(self) -> None:
        if not (task := self._bench.whole).test:
            raise LmtuiError(f"This task has no data. Open some with {self._app.key_of('open')}.")
        if (changed := await ask_columns(self._context, task)) != task:
            self._bench.change(changed, frozenset())

    async def _edit_key(self, name: str) -> None:
        task, hint = self._bench.whole, KEYS[name].hint
        text = KEYS[name].show(getattr(task, name))
        while True:
            text = await self._app.ask(name.capitalize(), text, hint)
            try:
                self._bench.change(with_key(task, name, text))
                return
            except LmtuiError as error:
                hint = str(error)

    def _shot(self, line: int) -> int:
        if not 0 <= (at := line - _PARTS) < len(self._bench.whole.examples):
            raise LmtuiError("Choose a shot first: press tab, then down.")
        return at

    async def _ask_shot(self, row: Row) -> Row:
        task, values = self._bench.whole, {}
        for field in task.fields:
            if field == task.answer_key and task.labels:
                start = list(task.labels).index(row[field]) if row else 0
                values[field] = await self._context.choose(field, _label_titles(task), start)
            elif field != task.answer_key or not task.choices:
                values[field] = await self._ask_field(field, row.get(field, ""))
        if task.choices:
            values[task.answer_key] = await self._ask_option(values, row)
        return task.checked(row | values, "The shot")

    async def _ask_option(self, values: Row, before: Row) -> str:
        task = self._bench.whole
        texts = option_texts(task.choices, values)
        if len(texts) < 2:
            raise LmtuiError("A shot needs two options or more. In a list, put | between them.")
        titles = [f"{letter(at)}. {text}" for at, text in enumerate(texts)]
        options = dict(zip(titles, task.stored_values(values), strict=True))
        start = task.gold_place(before) if before else 0
        value: str = await self._context.choose("Which option is right?", options, start)
        return value

    async def _ask_field(self, field: str, text: str) -> str:
        """An empty answer is asked for again, or else the fields typed before it would be lost."""
        text = (await self._app.ask(field, text)).strip()
        while not text and field == self._bench.whole.answer_key:
            text = (await self._app.ask(field, "", "A shot needs its answer.")).strip()
        return text

    def _set_shots(self, at: int, rows: list[Row]) -> None:
        """In place of the shot at `at`, or after the last."""
        task = self._bench.whole
        self._bench.change(
            task.with_examples([*task.examples[:at], *rows, *task.examples[at + 1 :]])
        )

    def _arrange(self, places: Iterable[int]) -> None:
        """Keep these shots, in this order, each still on or off."""
        task, order = self._bench.whole, list(places)
        off = frozenset(new for new, old in enumerate(order) if old in self._bench.off)
        self._bench.change(task.with_examples([task.examples[old] for old in order]), off)


def _label_titles(task: Task) -> dict[str, str]:
    """Two labels may have one word, until the user fixes that."""
    if len(set(task.labels.values())) == len(task.labels):
        return {word: value for value, word in task.labels.items()}
    return {f"{word} ({value})": value for value, word in task.labels.items()}
