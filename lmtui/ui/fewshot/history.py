"""The experiments that are kept: reopening, comparing, rescoring, rerunning and deleting them."""

import asyncio
from functools import partial
from typing import TYPE_CHECKING

from lmtui.eval import comparisons, store
from lmtui.eval.jobs import Rescore
from lmtui.eval.pending import Pending
from lmtui.eval.results import Run, as_run, methods_of
from lmtui.eval.summary import warnings_of_sides
from lmtui.render import experiments as views
from lmtui.tasks.task import METRICS
from lmtui.ui.context import Choice, Menu
from lmtui.util.errors import LmtuiError
from lmtui.util.files import check_not_a_stream

if TYPE_CHECKING:
    from lmtui.ui.fewshot.lab import Lab


class ExperimentHistory:
    def __init__(self, lab: "Lab") -> None:
        self._lab, self._context, self._app = lab, lab.context, lab.app
        self.entries: list[store.HistoryEntry] = []

    def refresh(self) -> None:
        self.entries = store.entries()
        self._app.changed()

    async def reopen(self, source: str | None) -> None:
        saved = await self._read(source)
        await self._lab.show_saved(saved)

    async def open_file(self) -> None:
        name = (await self._app.ask("Open results", "", "A file exported as JSON.")).strip()
        check_not_a_stream(name)
        await self.reopen(name)

    async def compare(self, id: str | None) -> None:
        second = await self._read(id)
        choices = [
            Choice([("  ".join(views.entry_cells(entry)), "")], entry.id)
            for entry in self.entries
            if entry.id != id
        ]
        if not choices:
            raise LmtuiError("There is no other experiment to compare it with.")
        first = await self._read((await self._app.pick(Menu(f"Test {id} against", choices)))[0])
        await self.show_tests((first.id, second.id), first.runs, second.runs)

    async def show_tests(self, names: tuple[str, str], first: list[Run], second: list[Run]) -> None:
        method = self._lab.method
        if any(method not in methods_of(runs[0].template) for runs in (first, second)):
            method = "raw"
        tests = await asyncio.to_thread(comparisons.between, names, first, second, method)
        warned = warnings_of_sides(names, first, second, method)
        page = partial(views.comparison_page, tests, [*first, *second], warned)
        self._app.show(f"Paired tests, {method}", page)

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
        extract = await self._app.ask("The pattern", task.extract or "", hint)
        self._app.release_input()
        await self.reopen(await self._context.pool.ask(Rescore(saved.id, metric, extract)))

    async def rerun(self, id: str | None) -> None:
        saved = await self._read(id)
        await self._lab.begin(Pending(as_run(saved.design, saved.runs), saved.options))

    async def delete(self, id: str | None) -> None:
        id = self._chosen(id)
        await self._context.confirm(f"Delete the experiment {id} for good?", "Delete it")
        store.delete(id)
        self._lab.forget(id)
        self.refresh()

    async def _read(self, source: str | None) -> store.SavedExperiment:
        return await asyncio.to_thread(store.read, self._chosen(source))

    def _chosen(self, source: str | None) -> str:
        if source is None:
            raise LmtuiError(f"No experiment is kept yet. Press {self._app.key_of('run')}.")
        return source
