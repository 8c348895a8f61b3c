"""The workbench: one task, one query, and a fresh analysis of the prompt after each edit."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import structs

from lmtui.data.reading import read_rows
from lmtui.eval.jobs import Probe
from lmtui.eval.prompt_analysis import PromptAnalysis
from lmtui.render.documents import exact_tokens
from lmtui.tasks.starter import is_data_file
from lmtui.tasks.task import Row, Task
from lmtui.tasks.task_file import BUILT_IN, WholeTask, load_whole
from lmtui.ui.actions import Tab
from lmtui.ui.context import AppContext, Work, WorkerGroup
from lmtui.ui.controller import Controller
from lmtui.ui.fewshot.benches import Bench, Benches
from lmtui.ui.fewshot.opening import Opened, read_asking, read_source
from lmtui.ui.views import FewShotView
from lmtui.util.errors import LmtuiError
from lmtui.util.files import user_path

_FIRST_TASK = BUILT_IN / "sentiment.toml"
_THINKING = {None: "as an experiment has it by default", True: "on", False: "off"}


class Workbench(Controller[FewShotView]):
    VIEWS = tuple(FewShotView)

    def __init__(self, context: AppContext, task: Opened | str | None) -> None:
        """`task` is a string for a data file whose columns have to be asked about."""
        super().__init__(context)
        self.probing = WorkerGroup(context)
        self.analysis: PromptAnalysis | None = None
        self._stale: PromptAnalysis | None = None
        """The bars of the prompt before, which stay only while the next are on their way."""
        self.query: Row | None = None
        self.rows: list[Row] = []
        self.problem = ""
        """Why the task's test rows could not be read."""
        self.line: int | None = None
        """A line for the list to choose."""
        self._kept = context.store.persist("workbench", Benches, Benches())
        self._to_open = task if isinstance(task, str) else None
        self.bench = Bench.opened(_FIRST_TASK, load_whole(_FIRST_TASK))
        last = self.benches.current
        if isinstance(task, Opened):
            self._put(self._bench_for(task))
        elif task and (known := self.benches.find(str(user_path(task).resolve()))):
            self._put(known)
            self._to_open = None
        elif last and (last.is_edited or last.has_file):
            self._put(self.refreshed(last))
        self._read_rows()
        self._show_query()
        context.applied.listen(self._on_applied)
        self.engine.listen(self._on_switch)

    @property
    def benches(self) -> Benches:
        return self._kept.value

    @property
    def whole(self) -> Task:
        """With all of its shots."""
        return self.bench.now.task

    @property
    def off(self) -> frozenset[int]:
        return self.bench.now.off

    @property
    def task(self) -> Task:
        """With only the shots that are on."""
        return self.bench.now.in_use

    @property
    def place(self) -> int | None:
        """Which test row the query is, if it is one."""
        if self.bench.place is None or not self.rows:
            return None
        return self.bench.place % len(self.rows)

    @property
    def max_tokens(self) -> int | None:
        """The room for an answer, if the user has set it."""
        return None

    @property
    def state(self) -> str:
        return "Measuring each shot…" if self.probing.is_running else super().state

    def wake(self) -> None:
        if source := self._to_open:
            self._to_open = None
            self.app.act(partial(self.open_source, source))
        if self.view is FewShotView.WORKBENCH:
            self._probe()

    def leave(self) -> None:
        self.probing.cancel()

    def stop(self) -> None:
        self._drop_stale_bars()
        super().stop()
        self.probing.cancel()

    def edited(self, text: str) -> None:
        self._put(structs.replace(self.bench, place=None, typed=text))
        self._take_typed_query()
        self._forget(delay=0.15)

    def start(self, work: Work, view: FewShotView) -> None:
        """A long job, in the view that shows it. The workbench's bars wait until it has ended."""

        def ended(_: object) -> None:
            if self.view is FewShotView.WORKBENCH and self.app.has_focus_in(
                Tab.FEWSHOT, "field", "prompt"
            ):
                self._probe()

        self.probing.cancel()
        self.work.start(work)
        assert self.work.task is not None
        self.work.task.add_done_callback(ended)
        self.open_view(view)

    async def open_source(self, source: str) -> None:
        self.take_up(await read_asking(self.context, source))

    def take_up(self, opened: Opened) -> None:
        """If its test rows cannot be read, this refuses, and the present task stays."""
        bench = self._bench_for(opened)
        self.resume(bench, _rows_of(bench.now.task))

    def refreshed(self, bench: Bench) -> Bench:
        """Its task file may have been changed since it was last on the workbench."""
        if bench.has_file and not is_data_file(bench.source):
            try:
                return self._bench_for(read_source(bench.source))
            except LmtuiError as error:
                self.context.warn(f"{error} The workbench has the task as it was before.")
        return bench

    def resume(self, bench: Bench, rows: list[Row] | None = None) -> None:
        self._put(bench)
        if rows is None:
            self._read_rows()
        else:
            self.rows, self.problem = rows, ""
        self.analysis, self.line = None, 0
        self._show_query()
        self.open_view(FewShotView.WORKBENCH)

    def change(self, task: Task, off: frozenset[int] | None = None) -> None:
        """If the test rows do not fit the changed task, this refuses."""
        whole = WholeTask(task, self.off if off is None else off)
        if whole == self.bench.now:
            return
        has_other_rows = _data_key(task) != _data_key(self.whole)
        if has_other_rows:
            self.rows, self.problem = _rows_of(task), ""
        self._put(self.bench.changed(whole))
        if has_other_rows:
            self._show_query()
        self._forget()

    def undo(self) -> None:
        if len(self.bench.history) == 1:
            raise LmtuiError("This task has no change to undo.")
        before = _data_key(self.whole)
        self._put(self.bench.undone())
        if _data_key(self.whole) != before:
            self._read_rows()
            self._show_query()
        self._forget()

    def mark_saved(self, path: Path) -> None:
        """The edits now belong to that file, and no longer to the one that they were made on."""
        self.bench = self.bench.saved_as(path, load_whole(path))
        others = [each for each in self.benches.others if each.source != self.bench.source]
        self._keep(current=self.bench, others=others)

    def step(self, by: int = 1) -> None:
        if not self.rows:
            key = self.app.key_of("open")
            raise LmtuiError(
                f"This task has no test rows. Type a query, or open a data file with {key}."
            )
        place = 0 if self.place is None else (self.place + by) % len(self.rows)
        self._put(structs.replace(self.bench, place=place, typed=""))
        self._show_query()
        self.analysis = None
        self.open_view(FewShotView.WORKBENCH)

    def step_back(self) -> None:
        self.step(-1)

    def exact(self) -> None:
        if not (analysis := self.analysis):
            raise LmtuiError("No prompt has been sent yet. Type a query.")
        labels = [piece for each in analysis.label_pieces for piece in (b"\n", *each)]
        title = f"{len(analysis.pieces):,} tokens sent"
        if labels:
            title += ", then each label's"
        self.app.show(
            title, lambda width: exact_tokens(analysis.pieces, width) + exact_tokens(labels, width)
        )

    async def toggle_chat(self) -> None:
        if self.benches.chat is not False and not (await self.engine.ready()).has_chat_template:
            raise LmtuiError("This model has no chat template, so its prompts are always raw.")
        self._keep(chat=None if self.benches.chat is False else False)
        self._forget()

    def toggle_thinking(self) -> None:
        thinking = {None: True, True: False, False: None}[self.benches.thinking]
        self._keep(thinking=thinking)
        self.context.say(f"A reasoning model's thinking is {_THINKING[thinking]}.")
        self._forget()

    async def use_in_write(self) -> None:
        writer = await self.app.go_to(Tab.WRITE)
        writer.open_item(self.task, "", self.benches.chat, self.benches.thinking)

    def _bench_for(self, opened: Opened) -> Bench:
        fresh = Bench.opened(*opened)
        if (known := self.benches.find(fresh.source)) is None:
            return fresh
        if known.is_edited and known.saved != opened.whole:
            self.context.warn(
                f"{opened.path.name} now gives another task than the one that you edited here. "
                "This is the new one; undo brings back yours."
            )
        return known.reopened(opened.whole)

    def _put(self, bench: Bench) -> None:
        self.bench = bench
        self._kept.set(self.benches.with_current(bench))

    def _keep(self, **changes: Any) -> None:
        self._kept.set(structs.replace(self.benches, **changes))

    def _read_rows(self) -> None:
        """The edits are worth having even if the data has gone."""
        try:
            self.rows, self.problem = _rows_of(self.whole), ""
        except LmtuiError as error:
            self.rows, self.problem = [], str(error)

    def _show_query(self) -> None:
        if self.place is None:
            self.offered = self.bench.typed
            self._take_typed_query()
        else:
            self.query = self.rows[self.place]
            self.offered = self.whole.text_of(self.query)

    def _take_typed_query(self) -> None:
        self.query = None
        if self.bench.typed.strip():
            try:
                self.query = self.whole.row_from(self.bench.typed)
            except LmtuiError as error:
                self.context.say(str(error), "dim")

    def _forget(self, delay: float = 0.0) -> None:
        """The bars stay until the new ones come, but what was measured for each shot is stale."""
        if self.analysis:
            self.analysis = structs.replace(self.analysis, without=[], orders=[], warnings=[])
        self._stale = self.analysis
        self._probe(delay)

    def _on_switch(self) -> None:
        """The bars are the old model's. Waking measures them again."""
        self.probing.cancel()
        self.analysis = None

    def _on_applied(self) -> None:
        self.analysis = None
        if self.app.is_on(Tab.FEWSHOT) and self.view is FewShotView.WORKBENCH:
            self._probe()

    def _probe(self, delay: float = 0.0) -> None:
        self.probing.cancel()
        if self.query is None or self.work.is_running:
            self.analysis = None
        else:
            self.probing.start(partial(self._analyse, self.query), delay)
        self.app.changed()

    async def _analyse(self, query: Row) -> None:
        task = self.task
        row = {field: query[field] for field in task.inputs}
        with suppress(LmtuiError):  # a typed query has no answer
            row = task.checked(query, "The query")
        benches, under = self.benches, self.context.applied.intervention
        job = Probe(task, row, benches.chat, benches.thinking, self.max_tokens, intervention=under)
        try:
            async for analysis in self.engine.run(job):
                self.analysis = analysis
                self.app.changed()
        except LmtuiError:
            self._drop_stale_bars()
            raise

    def _drop_stale_bars(self) -> None:
        if self.analysis is self._stale:
            self.analysis = None


def _rows_of(task: Task) -> list[Row]:
    return read_rows(Path(task.test), task) if task.test else []


def _data_key(task: Task) -> tuple[object, ...]:
    """All that decides how a task's test rows are read, and which of their fields are the query."""
    files = (task.test, task.test_labels, task.columns)
    return *files, task.fields, task.inputs, task.answer_key, task.labels, task.choices
