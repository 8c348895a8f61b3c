"""The workbench: one task, one query, and a fresh reading after each edit."""

import random
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import structs

from lmtui import paths
from lmtui.errors import LmtuiError
from lmtui.fewshot.data import read_rows
from lmtui.fewshot.prompt_analysis import PromptAnalysis
from lmtui.fewshot.starter import open_task
from lmtui.fewshot.task_file import WholeTask, library, load_task
from lmtui.fewshot.task_saving import save_task
from lmtui.host import jobs
from lmtui.prompts.task import Row, Task
from lmtui.ui.controller import Controller
from lmtui.ui.shared import Activity, Shared, Work
from lmtui.views.documents import exact_tokens

PARTS = ("instruction", "example", "labels")
"""The lines above the shots."""
_HINTS = {
    "instruction": "It stands before the shots.",
    "example": "Fields go in braces. The query is this pattern up to the answer's field.",
    "labels": (
        "One on each line: the stored value, =, and its word. With none, answers are generated."
    ),
}


class Bench(NamedTuple):
    """A state of the task, which undo can bring back."""

    task: Task
    off: frozenset[int] = frozenset()


class Workbench(Controller):
    VIEWS = ("Workbench", "Results", "Tuning")

    def __init__(self, shared: Shared, task: Task | None) -> None:
        super().__init__(shared)
        self.chat: bool | None = None
        self.probing = Activity(shared)
        self.history: list[Bench] = []
        self._take_up(task or load_task("sentiment"))

    def _take_up(self, task: Task) -> None:
        self.rows = read_rows(Path(task.test), task) if task.test else []
        self.history.append(Bench(task))
        self.reading: PromptAnalysis | None = None
        self.query: Row | None = None
        self.place: int | None = None
        """Which test row the query is, if it is one."""
        self.line: int | None = None
        """A line for the list to choose."""
        self.offered = ""
        if self.rows:
            self._show_row(0)

    @property
    def whole(self) -> Task:
        return self.history[-1].task

    @property
    def off(self) -> frozenset[int]:
        return self.history[-1].off

    @property
    def task(self) -> Task:
        """With only the shots that are on."""
        return self.whole.with_examples(
            [row for at, row in enumerate(self.whole.examples) if at not in self.off]
        )

    @property
    def state(self) -> str:
        return "Measuring each shot…" if self.probing.is_running else super().state

    def wake(self) -> None:
        if self.view == "Workbench":
            self._probe()

    def leave(self) -> None:
        self.probing.cancel()

    def edited(self, text: str) -> None:
        self.place = None
        try:
            self.query = self.task.row_from(text) if text.strip() else None
        except LmtuiError as error:
            self.query = None
            self.shared.say(str(error), "dim")
        self._probe(delay=0.15)

    def start(self, work: Work, view: str) -> None:
        """A long job, in the view that shows it. The bars would only hold it up."""
        self.probing.cancel()
        self.work.start(work)
        self.open_view(view)

    def stop(self) -> None:
        super().stop()
        self.probing.cancel()

    def step(self, by: int = 1) -> None:
        if not self.rows:
            raise LmtuiError(
                "This task has no test rows. Type a query, or open a data file with ^k."
            )
        self._show_row(0 if self.place is None else (self.place + by) % len(self.rows))
        self.open_view("Workbench")

    def step_back(self) -> None:
        self.step(-1)

    async def edit_row(self, line: int) -> None:
        if line >= len(PARTS):
            at = line - len(PARTS)
            self._set_shot(at, [await self._ask_shot(self.whole.examples[at])])
            return
        name, task = PARTS[line], self.whole
        text = (
            "\n".join(f"{k} = {v}" for k, v in task.labels.items())
            if name == "labels"
            else getattr(task, name)
        )
        hint = _HINTS[name]
        while True:
            text = await self.front.ask(name.capitalize(), text, hint)
            try:
                changed = structs.replace(
                    task, **{name: _labels(text) if name == "labels" else text}
                )
                self._change(
                    changed.with_examples([changed.checked(row, "A shot") for row in task.examples])
                )
                return
            except LmtuiError as error:
                hint = str(error)

    def toggle_shot(self, line: int) -> None:
        self._change(self.whole, self.off ^ {self._shot(line)})

    def relabel(self, line: int) -> None:
        at, task = self._shot(line), self.whole
        if not (labels := list(task.labels)):
            raise LmtuiError("This task has no labels. Press enter to edit the answer.")
        following = labels[(labels.index(task.examples[at][task.answer_key]) + 1) % len(labels)]
        self._set_shot(at, [task.examples[at] | {task.answer_key: following}])

    async def add_shot(self) -> None:
        self._set_shot(len(self.whole.examples), [await self._ask_shot({})])

    async def draw_shots(self) -> None:
        task = self.whole
        if not (pool := read_rows(Path(task.train), task) if task.train else self.rows):
            raise LmtuiError("This task has no data to draw from. Press a to type a shot.")
        count = await self.shared.ask_number(
            "How many shots?", min(4, len(pool)), min(len(pool), 256)
        )
        self._set_shot(len(task.examples), random.sample(pool, count))

    def remove_shot(self, line: int) -> None:
        at, shots = self._shot(line), self.whole.examples
        off = frozenset(each - (each > at) for each in self.off - {at})
        self._change(self.whole.with_examples(shots[:at] + shots[at + 1 :]), off)

    def move_down(self, line: int, by: int = 1) -> None:
        at, shots = self._shot(line), list(self.whole.examples)
        if 0 <= (other := at + by) < len(shots):
            shots[at], shots[other] = shots[other], shots[at]
            swapped = {at: other, other: at}
            self._change(
                self.whole.with_examples(shots), frozenset(swapped.get(n, n) for n in self.off)
            )
            self.line = line + by

    def move_up(self, line: int) -> None:
        self.move_down(line, -1)

    def undo(self) -> None:
        if len(self.history) > 1:
            self.history.pop()
            self._forget()

    def fix(self) -> None:
        if not self.reading or not self.reading.warnings:
            raise LmtuiError("There is no warning to fix.")
        fixed, shots = self.reading.warnings[0].fixed, self.whole.examples
        dropped = {at for at, row in enumerate(shots) if row not in fixed.examples}
        self._change(fixed.with_examples(shots), self.off | dropped)

    async def template(self) -> None:
        self._take_up(
            load_task(await self.shared.choose("Task", {name: name for name in library()}))
        )
        self.open_view("Workbench")

    async def open(self) -> None:
        hint = "A task file, or CSV, TSV or JSON data, whose columns start a new task."
        self._take_up(open_task((await self.front.ask("Open", "", hint)).strip()))
        self.open_view("Workbench")

    async def save_task(self) -> None:
        suggestion, hint = (
            paths.templates_dir() / f"{self.whole.name}.toml",
            "In this folder, Write lists it as a template.",
        )
        save_task(
            WholeTask(self.whole, self.off),
            path := await self.shared.ask_new_path("Save the task as", str(suggestion), hint),
        )
        self.shared.say(f"Saved {path}.", "good")

    def exact(self) -> None:
        if not (reading := self.reading):
            raise LmtuiError("No prompt has been sent yet. Type a query.")
        labels = [piece for each in reading.label_pieces for piece in (b"\n", *each)]
        title = f"{len(reading.pieces):,} tokens sent" + ", then each label's" * bool(labels)
        self.front.show(
            title, lambda width: exact_tokens(reading.pieces, width) + exact_tokens(labels, width)
        )

    async def toggle_chat(self) -> None:
        if not (await self.engine.ready()).has_chat_template:
            raise LmtuiError("This model has no chat template, so its prompts are always raw.")
        self.chat = None if self.chat is False else False
        self._forget()

    async def use_in_write(self) -> None:
        (await self.front.go_to("write")).open_item(self.task, "", self.chat)

    def _show_row(self, place: int) -> None:
        self.place, self.query = place, self.rows[place]
        self.offered = "\n".join(self.query.get(field, "") for field in self.task.inputs)

    def _shot(self, line: int) -> int:
        if line < len(PARTS):
            raise LmtuiError("Choose a shot first: press tab, then down.")
        return line - len(PARTS)

    async def _ask_shot(self, row: Row) -> Row:
        task, values = self.whole, {}
        for field in task.fields:
            if field == task.answer_key and task.labels:
                start = list(task.labels).index(row[field]) if row else 0
                values[field] = await self.shared.choose(
                    field, {w: k for k, w in task.labels.items()}, start
                )
            else:
                values[field] = (await self.front.ask(field, row.get(field, ""))).strip()
        return task.checked(values, "The shot")

    def _set_shot(self, at: int, rows: list[Row]) -> None:
        shots = self.whole.examples
        self._change(self.whole.with_examples([*shots[:at], *rows, *shots[at + 1 :]]))

    def _change(self, task: Task, off: frozenset[int] | None = None) -> None:
        before = self.whole
        if task.test and (task.fields, list(task.labels)) != (before.fields, list(before.labels)):
            self.rows = read_rows(Path(task.test), task)
        self.history.append(Bench(task, self.off if off is None else off))
        self._forget()

    def _forget(self) -> None:
        """The bars stay until the new ones come, but what was measured for each shot is stale."""
        if self.reading:
            self.reading = structs.replace(self.reading, without=[], orders=[], warnings=[])
        self._probe()

    def _probe(self, delay: float = 0.0) -> None:
        self.probing.cancel()
        if self.query is None:
            self.reading = None
        elif not self.work.is_running:
            self.probing.start(partial(self._read, self.query), delay)
        self.front.changed()

    async def _read(self, query: Row) -> None:
        task = self.task
        row: dict[str, Any] = {field: query.get(field, "") for field in task.inputs}
        with suppress(LmtuiError):  # a typed query has no answer
            row = task.checked(query, "The query")
        async for reading in self.engine.run(jobs.Probe(task, row, self.chat)):
            if reading.target is not None:
                self.reading = reading
                self.front.changed()


def _labels(text: str) -> dict[str, str]:
    pairs = (line.partition("=") for line in text.splitlines() if line.strip())
    return {value.strip(): (word or value).strip() for value, _, word in pairs}
