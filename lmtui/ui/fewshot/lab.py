"""Experiments on the workbench's task."""

import asyncio
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import Struct

from lmtui.eval import checkpoint, comparisons, pending
from lmtui.eval.design import Design
from lmtui.eval.jobs import RunExperiment, RunExperimentOn
from lmtui.eval.results import Method, Results, methods_of
from lmtui.eval.significance import Difference
from lmtui.eval.store import SavedExperiment
from lmtui.eval.sweep import Sweep
from lmtui.tasks.task import Task
from lmtui.tasks.task_file import WholeTask
from lmtui.ui.actions import Tab
from lmtui.ui.context import AppContext, WorkerGroup
from lmtui.ui.fewshot.benches import Bench
from lmtui.ui.fewshot.history import ExperimentHistory
from lmtui.ui.fewshot.library import TaskLibrary
from lmtui.ui.fewshot.opening import Opened
from lmtui.ui.fewshot.searcher import Searcher
from lmtui.ui.fewshot.sweep_form import ENTRIES, experiment_of
from lmtui.ui.fewshot.task_vectors import TaskVectors
from lmtui.ui.fewshot.workbench import Workbench
from lmtui.ui.forms import Form
from lmtui.ui.state import Persisted
from lmtui.ui.unfinished import unfinished_experiment
from lmtui.ui.views import FewShotView
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Progress


class Shown(Struct, frozen=True):
    """The experiment in the Results view."""

    design: Design
    results: Results
    id: str = ""


class Lab(Workbench):
    library: TaskLibrary
    searcher: Searcher
    history: ExperimentHistory
    task_vectors: TaskVectors

    def __init__(self, context: AppContext, task: Opened | str | None) -> None:
        super().__init__(context, task)
        self.method: Method = "raw"
        self.library = TaskLibrary(self)
        self.searcher, self.history = Searcher(self), ExperimentHistory(self)
        self.form = Form(context, "sweep", ENTRIES)
        self.task_vectors = TaskVectors(self)
        self._finished: Persisted[Shown | None] = context.store.persist(
            "experiment", Shown | None, None
        )
        self.shown: Shown | None = self._finished.value
        self.comparisons: list[Difference] | None = None
        """Those of the shown experiment, once they are worked out."""
        self.sweep: Sweep | None = None
        """The one that was started last, until it has finished."""
        self._testing = WorkerGroup(context)
        self._experimenting: object = None
        self._unsaved: Sweep | None = None
        self._unfinished = unfinished_experiment(context.store)
        self._interrupted = self._unfinished.value

    @property
    def results(self) -> Results:
        return self.shown.results if self.shown else Results()

    @property
    def is_experimenting(self) -> bool:
        return self.work.is_running and self.work.task is self._experimenting

    @property
    def is_unfinished(self) -> bool:
        return self.sweep is not None

    @property
    def progress(self) -> Progress | None:
        sweep = self.sweep
        if self.is_experimenting and sweep and 0 < sweep.done < sweep.total:
            return sweep.progress
        return None

    def wake(self) -> None:
        if interrupted := self._interrupted:
            self._interrupted = None
            self.app.act(partial(self._offer, interrupted))
        if self.view is FewShotView.HISTORY:
            self.history.refresh()
        elif self.view is FewShotView.RESULTS and self.comparisons is None:
            self._compare()
        super().wake()

    def save(self) -> None:
        """An experiment's checkpoints go only once its results are on disk."""
        if self._unsaved:
            self.context.store.save()
            self._unsaved.discard_checkpoints()
            self._unsaved = None
            self._unfinished.set(None)

    async def run(self) -> None:
        if self.view is FewShotView.SEARCH:
            await self.searcher.optimize()
        elif self.view is FewShotView.TASK_VECTOR:
            await self.task_vectors.run()
        else:
            await self.begin(self._wanted())

    async def tune(self) -> None:
        await (await self.app.go_to(Tab.TRAIN)).tuner.tune()

    async def settings(self) -> None:
        if self.view is FewShotView.SEARCH:
            await self.searcher.settings()
            return
        await self.form.edit(self.task)
        await self.begin(self._wanted())

    async def open(self) -> None:
        if self.view is FewShotView.HISTORY:
            await self.history.open_file()
        else:
            await self.library.open()

    async def begin(self, wanted: pending.Pending) -> None:
        if self.work.is_running and not self.is_experimenting:
            title = "A job is running on this screen"
            await self.context.confirm(title, "Stop it, and run the experiment")
        self.start(partial(self._experiment, wanted), FewShotView.RESULTS)
        self._experimenting = self.work.task

    def next_method(self) -> None:
        if self.shown:
            methods = methods_of(self.shown.design.task)
            self.method = methods[(methods.index(self.method) + 1) % len(methods)]
            self._compare()

    def require_results(self) -> Shown:
        if not self.shown or not self.shown.results.runs:
            raise LmtuiError(f"No experiment has run. Press {self.app.key_of('run')}.")
        return self.shown

    async def show_saved(self, saved: SavedExperiment) -> None:
        if self.is_experimenting:
            await self.context.confirm("An experiment is running", "Stop it, and open this one")
            self.work.cancel()
        self._finished.set(shown := Shown(saved.design, saved.results, saved.id))
        self._show(shown, None)
        self.open_view(FewShotView.RESULTS)

    def forget(self, id: str) -> None:
        """An experiment that was deleted leaves the Results view too."""
        if self._finished.value and self._finished.value.id == id:
            self._finished.set(None)
        if self.shown and self.shown.id == id:
            self._show(None, None)

    def adopt(self, task: Task, chat: bool | None, thinking: bool | None, what: str) -> None:
        """Put a prompt on the workbench, as an edit of the task that it came from."""
        source = Path(task.source or task.test or task.name)
        fresh = Bench.opened(source, WholeTask(task))
        bench = self.benches.with_current(self.bench).find(fresh.source) or fresh
        is_edit = bench.now != WholeTask(task)
        self._keep(chat=chat, thinking=thinking)
        self.form.update({"shots": "", "retrieve": ""})  # the next experiment is of this prompt
        self.resume(bench.changed(WholeTask(task)) if is_edit else bench)
        undo = f" In the task's pane, {self.app.key_of('undo')} undoes that." if is_edit else ""
        self.context.say(f"{what} is on the workbench.{undo}", "good")

    def _wanted(self) -> pending.Pending:
        under = self.context.applied.intervention
        return experiment_of(self.form, self.task, self.benches, self.engine.options, under)

    def _show(self, shown: Shown | None, sweep: Sweep | None) -> None:
        self.shown, self.sweep = shown, sweep
        if shown and self.method not in methods_of(shown.design.task):
            self.method = "raw"
        self._compare()

    def _compare(self) -> None:
        """The tests of a large sweep take too long to be done while drawing."""

        async def work() -> None:
            runs = self.results.runs
            self.comparisons = await asyncio.to_thread(comparisons.within, runs, self.method)

        self.comparisons = None
        self._testing.cancel()
        if self.shown and not self.is_unfinished:
            self._testing.start(work)

    async def _offer(self, interrupted: pending.Pending) -> None:
        title = f"The experiment on '{interrupted.design.task.name}' was interrupted"
        if await self.context.choose(title, {"Go on where it stopped": True, "Forget it": False}):
            await self.begin(interrupted)
        else:
            names = [each.model for each in interrupted.models]
            checkpoint.discard(interrupted.design, lambda model: model.name in names)
            self._unfinished.set(None)

    async def _experiment(self, wanted: pending.Pending) -> None:
        """The last results stay on the screen until this has some, and on disk until it ends."""
        design, sweep = wanted.design, Sweep(wanted.design, wanted.models)
        self._unsaved = None
        for options in wanted.models:
            if options == self.engine.options:
                parts = self.engine.run(RunExperiment(design))
            else:
                parts = self.context.run_standalone(RunExperimentOn(design, options))
            async for part in parts:
                if self.sweep is not sweep:
                    self._unfinished.set(wanted)
                    self._show(Shown(design, sweep.results), sweep)
                sweep.add(part)
                self.app.changed()
        self._finished.set(shown := Shown(design, sweep.results, sweep.finish().id))
        self._show(shown, None)
        self._unsaved = sweep
        self.history.refresh()
        with suppress(LmtuiError):  # the app's next save fails too, and says so
            self.save()
