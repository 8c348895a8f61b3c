"""The Workbench view: one query, and a fresh analysis of the prompt after each edit."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec import structs

from lmtui.eval.probe import Probe, PromptAnalysis
from lmtui.render.documents import exact_tokens
from lmtui.tasks.task import Row
from lmtui.ui.context import AppContext
from lmtui.ui.fewshot.document import TaskChange, TaskDocument
from lmtui.ui.messages import OpenItem
from lmtui.ui.workers import WorkerGroup
from lmtui.util.errors import LmtuiError

_THINKING = {None: "as an experiment has it by default", True: "on", False: "off"}


class Workbench:
    def __init__(
        self,
        context: AppContext,
        document: TaskDocument,
        jobs: WorkerGroup,
        max_tokens: Callable[[], int | None],
    ) -> None:
        """The analysis waits while `jobs` runs. `max_tokens` gives the room for an answer."""
        self._context, self._document = context, document
        self._jobs, self._max_tokens = jobs, max_tokens
        self.work = WorkerGroup(context)
        self.query: Row | None = None
        self.offered: str | None = None
        """The query's text, until the field has taken it."""
        self.analysis: PromptAnalysis | None = None
        self._stale: PromptAnalysis | None = None
        """The bars of the prompt before, which stay only while the next are on their way."""
        self._show_query()
        document.listen(self._on_change)
        context.engine.listen(self.reset)

    @property
    def place(self) -> int | None:
        """Which test row the query is, if it is one."""
        place, rows = self._document.draft.place, self._document.rows
        return None if place is None or not rows else place % len(rows)

    @property
    def is_raw(self) -> bool:
        """Whether the user or the task has switched the chat template off."""
        task, chat = self._document.whole, self._document.chat
        return chat is False or (chat is None and (task.raw or not task.has_question))

    @property
    def is_waiting(self) -> bool:
        """Whether a long job keeps the query from being analysed."""
        return self.query is not None and self._jobs.is_running

    def analyse(self, delay: float = 0.0) -> None:
        if self.query is None or self.is_waiting:
            self.reset()
        else:
            self.work.start(partial(self._analyse, self.query), delay)

    def reset(self) -> None:
        """Drops the analysis, which is of another prompt or another model."""
        self.work.cancel()
        self.analysis = None

    def stop(self) -> None:
        self._drop_stale_bars()
        self.work.cancel()

    def type_query(self, text: str) -> None:
        self._document.set_query(None, text)
        self._take_typed_query()
        self._analyse_again(delay=0.15)

    def step(self, by: int) -> None:
        """Takes another test row as the query."""
        if not (rows := self._document.rows):
            key = self._context.app.key_of("open")
            raise LmtuiError(
                f"This task has no test rows. Type a query, or open a data file with {key}."
            )
        self._document.set_query(0 if self.place is None else (self.place + by) % len(rows))
        self._show_query()
        self.reset()

    def show_tokens(self) -> None:
        if not (analysis := self.analysis):
            raise LmtuiError("No prompt has been sent yet. Type a query.")
        labels = [piece for each in analysis.label_pieces for piece in (b"\n", *each)]
        title = f"{len(analysis.pieces):,} tokens sent"
        if labels:
            title += ", then each label's"
        self._context.app.show(
            title, lambda width: exact_tokens(analysis.pieces, width) + exact_tokens(labels, width)
        )

    async def toggle_chat(self) -> None:
        task, wanted = self._document.whole, self.is_raw
        if self._document.chat:
            self._document.set_switches(None if task.raw else False, self._document.thinking)
            return
        if not task.has_question:
            raise LmtuiError("This task scores running text, so its prompts are always raw.")
        chat = None if wanted != task.raw else wanted  # back to the task's own way, or away from it
        if chat is not None and not (await self._context.engine.ready()).has_chat_template:
            raise LmtuiError("This model has no chat template, so its prompts are always raw.")
        self._document.set_switches(chat, self._document.thinking)

    def toggle_thinking(self) -> None:
        thinking = {None: True, True: False, False: None}[self._document.thinking]
        self._document.set_switches(self._document.chat, thinking)
        self._context.say(f"A reasoning model's thinking is {_THINKING[thinking]}.")

    async def use_in_write(self) -> None:
        document = self._document
        await self._context.app.send(OpenItem(document.task, "", document.chat, document.thinking))

    def _on_change(self, change: TaskChange) -> None:
        if change is not TaskChange.PROMPT:
            self._show_query()
        if change is TaskChange.TASK:
            self.reset()
        else:
            self._analyse_again()

    def _show_query(self) -> None:
        if self.place is None:
            self.offered = self._document.draft.typed
            self._take_typed_query()
        else:
            self.query = self._document.rows[self.place]
            self.offered = self._document.whole.text_of(self.query)

    def _take_typed_query(self) -> None:
        self.query, typed = None, self._document.draft.typed
        if typed.strip():
            try:
                self.query = self._document.whole.row_from(typed)
            except LmtuiError as error:
                self._context.say(str(error), "dim")

    def _analyse_again(self, delay: float = 0.0) -> None:
        """Keeps the bars until new ones come, but drops what was measured for each shot."""
        if self.analysis:
            self.analysis = structs.replace(self.analysis, without=[], orders=[], warnings=[])
        self._stale = self.analysis
        self.analyse(delay)

    async def _analyse(self, query: Row) -> None:
        document, task = self._document, self._document.task
        row = {field: query[field] for field in task.inputs}
        with suppress(LmtuiError):  # a typed query has no answer
            row = task.checked(query, "The query")
        intervention, room = self._context.applied.intervention, self._max_tokens()
        job = Probe(task, row, document.chat, document.thinking, room, intervention=intervention)
        try:
            async for analysis in self._context.engine.run(job):
                self.analysis = analysis
        except LmtuiError:
            self._drop_stale_bars()
            raise

    def _drop_stale_bars(self) -> None:
        if self.analysis is self._stale:
            self.analysis = None
