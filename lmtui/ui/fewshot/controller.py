"""The Few-shot screen's controller, which passes each action to the controller of its view."""

from functools import partial
from typing import Any

from msgspec import structs

from lmtui.eval.harness.plan import HarnessPlan, check_installed
from lmtui.render.display import Contents
from lmtui.render.experiments import kept_result
from lmtui.ui.actions import Tab
from lmtui.ui.context import AppContext
from lmtui.ui.controller import Controller
from lmtui.ui.fewshot.document import LoadedTask, TaskChange, TaskDocument
from lmtui.ui.fewshot.editing import TaskEditor
from lmtui.ui.fewshot.history import HistoryController
from lmtui.ui.fewshot.results import ResultsController
from lmtui.ui.fewshot.runs import WorkbenchPrompt
from lmtui.ui.fewshot.search import SearchController
from lmtui.ui.fewshot.study import StudyController
from lmtui.ui.fewshot.task_files import TaskFiles
from lmtui.ui.fewshot.task_vectors import TaskVectorController
from lmtui.ui.fewshot.workbench import Workbench
from lmtui.ui.messages import CurrentSwitches, CurrentTask, ScreenQuery
from lmtui.ui.views import FewShotView, tabs
from lmtui.util.progress import Progress

_MOST_HARNESS_ROWS = 1_000_000


class FewShotController(Controller[FewShotView]):
    """Holds the views' controllers. They share the open task, and `work` for their long jobs."""

    VIEWS = tabs(FewShotView)

    def __init__(self, context: AppContext, task: LoadedTask | str | None) -> None:
        super().__init__(context)
        self.document = document = TaskDocument(context, task)
        self.results = ResultsController(context, document, self.work)
        self.study = StudyController(context, self.results, self.work, self.open_view)
        self.editor = TaskEditor(context, document)
        self.files = TaskFiles(context, document, self.study.open)
        self.workbench = Workbench(context, document, self.work, self.results.max_tokens)
        self.search = SearchController(context, document, self.work)
        self.task_vectors = TaskVectorController(context, document, self.work)
        show_results = partial(self.open_view, FewShotView.RESULTS)
        self.history = HistoryController(context, self.results, show_results)
        self.opened: FewShotView | None = None
        """The view or page that was asked for, until the screen has put the focus on it."""
        document.listen(self._on_task_change)
        context.applied.listen(self._on_intervention)
        self.work.on_start, self.work.on_end = self._on_job_start, self._refresh_if_shown

    @property
    def state(self) -> str:
        return "Measuring each shot…" if self.workbench.work.is_running else super().state

    @property
    def progress(self) -> Progress | None:
        return self.results.progress

    def contents(self) -> Contents:
        """Returns what the open view shows on its board. The workbench has panes instead."""
        return {
            FewShotView.RESULTS: self.results.contents,
            FewShotView.STUDY: self.study.contents,
            FewShotView.SEARCH: self.search.contents,
            FewShotView.TASK_VECTOR: self.task_vectors.contents,
        }[self.view]()

    @property
    def is_empty(self) -> bool:
        """Whether the open view has nothing to show, and nothing on its way."""
        shown = {
            FewShotView.RESULTS: self.results.runs,
            FewShotView.SEARCH: self.search.last,
            FewShotView.TASK_VECTOR: self.task_vectors.last,
        }
        return not shown.get(self.view, True) and not self.work.is_running

    def open_view(self, view: FewShotView) -> None:
        """Opens a view. The history is the list under the results."""
        self.opened = view
        super().open_view(FewShotView.RESULTS if view is FewShotView.HISTORY else view)

    def reply(self, query: ScreenQuery[Any]) -> object:
        if isinstance(query, CurrentSwitches):
            return self.document.chat, self.document.thinking
        return self.document.task if isinstance(query, CurrentTask) else super().reply(query)

    def take_offer(self, typed: str) -> str | None:
        offered, self.workbench.offered = self.workbench.offered, None
        return offered

    def wake(self) -> None:
        if interrupted := self.results.interrupted:
            self.results.interrupted = None
            self.app.act(partial(self.results.offer_to_resume, interrupted))
        if source := self.document.unopened:
            self.document.unopened = None
            self.app.act(partial(self.files.open, source))
        self._refresh()

    def leave(self) -> None:
        self.workbench.work.cancel()

    def stop(self) -> None:
        super().stop()
        self.workbench.stop()

    def save(self) -> None:
        self.results.save()

    def edited(self, text: str) -> None:
        self.workbench.type_query(text)

    async def run(self) -> None:
        if self.view is FewShotView.SEARCH:
            await self.search.run()
        elif self.view is FewShotView.TASK_VECTOR:
            await self.task_vectors.run()
        elif self.view is FewShotView.STUDY:
            await self.study.run()
        else:
            await self.results.run()

    async def settings(self) -> None:
        is_search = self.view is FewShotView.SEARCH
        await (self.search.edit_search() if is_search else self.results.edit_sweep())

    async def open(self) -> None:
        ways = {
            FewShotView.RESULTS: self.history.open_file,
            FewShotView.STUDY: self.study.ask_to_open,
        }
        await ways.get(self.view, self.files.ask_to_open)()

    async def export(self) -> None:
        await (self.results.export() if self.view is FewShotView.RESULTS else self.files.save())

    def step(self, by: int) -> None:
        self.workbench.step(by)
        self.open_view(FewShotView.WORKBENCH)

    async def open_run(self) -> None:
        self.adopt(await self.results.browse().pick_prompt())

    def adopt(self, prompt: WorkbenchPrompt) -> None:
        """Puts a prompt on the workbench, and sets the sweep to run it as it is."""
        self.results.form.update(dict.fromkeys(("shots", "retrieve", "patterns", "shot_rows"), ""))
        is_edit = self.document.adopt(prompt.task, prompt.chat, prompt.thinking)
        undo = f" In the task's pane, {self.app.key_of('undo')} undoes that." if is_edit else ""
        self.context.say(f"{prompt.title} is on the workbench.{undo}", "good")

    async def run_harness(self, names: str = "") -> None:
        """Runs lm-eval's own tasks on the loaded model, and shows their table in a dialog."""
        check_installed()
        hint = (
            "Names such as piqa, or YAML files, between commas. Each has its own number of shots."
        )
        names = names or await self.app.ask("lm-eval's tasks", "", hint)
        tasks = HarnessPlan(tasks=(names,)).tasks
        title = "The first how many rows of each?"
        limit = await self.context.ask_number(title, 200, _MOST_HARNESS_ROWS)
        await self.work.make_way("Stop it, and run the tasks")
        self.work.start(partial(self._run_harness, HarnessPlan(tasks=tasks, limit=limit)))

    async def _run_harness(self, plan: HarnessPlan) -> None:
        job = structs.replace(plan, intervention=self.context.applied.intervention)
        async for results in self.engine.run(job):
            title = f"lm-eval on {results.model.short_name}"
            self.app.show(title, partial(kept_result, results.kept()))

    def _refresh(self) -> None:
        if self.view is FewShotView.WORKBENCH:
            self.workbench.analyse()
        elif self.view is FewShotView.RESULTS:
            self.results.wake()
            self.history.refresh()
        elif self.view is FewShotView.STUDY:
            self.study.wake()

    def _refresh_if_shown(self) -> None:
        if self.app.is_on(Tab.FEWSHOT):
            self.app.act(self._refresh)

    def _on_job_start(self) -> None:
        """Opens the view that shows the job. The workbench's bars wait until it has ended."""
        self.workbench.reset()
        if isinstance(view := self.work.label, FewShotView):
            self.open_view(view)

    def _on_task_change(self, change: TaskChange) -> None:
        if change is TaskChange.TASK:
            self.open_view(FewShotView.WORKBENCH)

    def _on_intervention(self) -> None:
        self.workbench.reset()
        self._refresh_if_shown()
