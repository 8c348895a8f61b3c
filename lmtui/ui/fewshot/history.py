"""The history under the results: reopening, comparing, rescoring, rerunning and deleting."""

import asyncio
from collections.abc import Callable
from functools import partial

from lmtui.api.history import read_other
from lmtui.eval import store
from lmtui.eval.design import Pending
from lmtui.eval.rescoring import Rescore
from lmtui.eval.results import as_run
from lmtui.render import experiments as views
from lmtui.render.display import Contents, Display, Table
from lmtui.tasks.task import METRICS
from lmtui.text.figures import count
from lmtui.ui.context import AppContext, Choice, Menu
from lmtui.ui.fewshot.results import ResultsController
from lmtui.ui.fewshot.runs import show_paired_tests
from lmtui.util.errors import LmtuiError
from lmtui.util.files import check_not_a_stream


class HistoryController:
    """Acts on the chosen experiment, whose `id` is None if the list is empty."""

    def __init__(
        self, context: AppContext, results: ResultsController, show_results: Callable[[], None]
    ) -> None:
        self._context, self._app = context, context.app
        self._results, self._show_results = results, show_results
        self.entries: list[store.HistoryEntry] = []

    def refresh(self) -> None:
        self.entries = store.entries()

    def contents(self) -> Contents:
        # With another list, a cursor that stayed on its row would be on another experiment.
        ids = [entry.id for entry in self.entries]
        title = f"History: {count(len(ids), 'experiment')}"
        return Contents(title, "", (ids, self._open_id), None, self._display)

    @property
    def _open_id(self) -> str:
        return self._results.experiment.id if self._results.experiment else ""

    async def reopen(self, source: str | None) -> None:
        if other := await asyncio.to_thread(read_other, self._chosen(source)):
            self._app.show(f"Results {other.id}", partial(views.kept_result, other))
            return
        await self._results.open(await self._read(source))
        self._show_results()

    async def open_file(self) -> None:
        async def read(name: str) -> None:
            check_not_a_stream(name.strip())
            await self.reopen(name.strip())

        await self._context.ask_until_valid("Open results", read, hint="A file exported as JSON.")

    async def compare(self, id: str | None) -> None:
        second = await self._read(id)
        choices = [
            Choice([("  ".join(views.entry_cells(entry)), "")], entry.id)
            for entry in self.entries
            if entry.id != id and entry.kind == "experiment"
        ]
        if not choices:
            raise LmtuiError("There is no other experiment to compare it with.")
        first = await self._read((await self._app.pick(Menu(f"Test {id} against", choices)))[0])
        names, method = (first.id, second.id), self._results.method
        await show_paired_tests(self._context, names, first.runs, second.runs, method)

    async def rescore(self, id: str | None) -> None:
        saved = await self._read(id)
        if (task := saved.design.task).kind != "text":
            raise LmtuiError(
                "Only generated answers can be rescored. These were scored by probability: open "
                f"them, and {self._app.key_of('next_method')} changes the method."
            )
        known: list[str] = [name for name in METRICS if name != "likelihood"]
        start = known.index(task.metric or "exact")
        metric = await self._context.choose("The metric", {name: name for name in known}, start)
        hint = "A regular expression that finds the answer. Empty takes the whole text."

        async def grade(extract: str) -> str:
            self._app.release_input()
            return await self._context.pool.ask(Rescore(saved.id, metric, extract))

        usual = task.extract or ""
        await self.reopen(await self._context.ask_until_valid("The pattern", grade, usual, hint))

    async def rerun(self, id: str | None) -> None:
        saved = await self._read(id)
        await self._results.start(Pending(as_run(saved.design, saved.runs), saved.options))

    async def delete(self, id: str | None) -> None:
        id = self._chosen(id)
        await self._context.confirm(f"Delete the experiment {id} for good?", "Delete it")
        store.delete(id)
        self._results.forget(id)
        self.refresh()

    def _display(self, width: int, height: int) -> Display:
        ids = [entry.id for entry in self.entries]
        rows = [
            [("▸" if id == self._open_id else " ", "accent"), *cells]
            for id, cells in zip(ids, views.entry_rows(self.entries, width - 3), strict=True)
        ]
        start = ids.index(self._open_id) if self._open_id in ids else 0
        return Display(table=Table(("", *views.ENTRY_COLUMNS), rows, start))

    async def _read(self, source: str | None) -> store.SavedExperiment:
        return await asyncio.to_thread(store.read, self._chosen(source))

    def _chosen(self, source: str | None) -> str:
        if source is None:
            raise LmtuiError(f"No experiment is kept yet. Press {self._app.key_of('run')}.")
        return source
