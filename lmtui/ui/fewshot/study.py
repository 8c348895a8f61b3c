"""The Study page: a study's grid, which fills in as its folder does, whoever runs the cells."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from lmtui.eval.study.cost import StudyCost, cost_of
from lmtui.eval.study.grid import StudyGrid
from lmtui.eval.study.jobs import PlanStudy, RunStudy
from lmtui.eval.study.plan import MachineOptions, StudyCell, StudyPlan
from lmtui.eval.study.results import as_experiment
from lmtui.render import study as views
from lmtui.render.display import Contents, Display
from lmtui.render.lines import paragraph
from lmtui.ui.context import AppContext
from lmtui.ui.fewshot.results import ResultsController
from lmtui.ui.state import Persisted
from lmtui.ui.views import FewShotView
from lmtui.ui.workers import WorkerGroup
from lmtui.util.errors import LmtuiError
from lmtui.util.files import check_not_a_stream, user_path

_CELLS_PER_LOOK = 50


class StudyController:
    def __init__(
        self,
        context: AppContext,
        results: ResultsController,
        jobs: WorkerGroup,
        open_view: Callable[[FewShotView], None],
    ) -> None:
        self._context, self._app = context, context.app
        self._results, self._jobs, self._open_view = results, jobs, open_view
        self._last: Persisted[str] = context.store.persist("study", str, "")
        self._file = ""
        self._reading = WorkerGroup(context)
        self._is_new = True
        self._cost: StudyCost | None = None
        self.grid: StudyGrid | None = None
        self.cursor = (0, 0)
        self._shown: object = None
        """The experiment that it put in Results."""

    @property
    def is_running(self) -> bool:
        return self._jobs.label is FewShotView.STUDY

    @property
    def is_in_results(self) -> bool:
        return self._shown is not None and self._shown is self._results.experiment

    def wake(self) -> None:
        """Opens the study that the app had last, the first time that the page is shown."""
        if self._is_new and (file := self._last.value) and user_path(file).exists():
            self._reading.start(partial(self._plan, file))
        self._is_new = False
        self.look()

    def look(self) -> None:
        """Reads what is new in the folder."""
        if self.grid and not self._reading.is_running:
            self._reading.start(partial(self._look, self.grid))

    async def ask_to_open(self) -> None:
        hint = "A study file, or the folder of its results."
        await self._context.ask_until_valid("Open a study", self.open, hint=hint)

    async def open(self, source: str) -> None:
        check_not_a_stream(source := source.strip())
        if self.is_running:
            await self._jobs.make_way("Stop it, and open this study")
            self._jobs.cancel()
        self._is_new = False
        self._reading.cancel()
        self._app.release_input()
        await self._plan(str(user_path(source).absolute()))
        self._open_view(FewShotView.STUDY)

    async def run(self) -> None:
        if not self.grid:
            await self.ask_to_open()
        elif not self.is_running:
            await self._jobs.make_way("Stop it, and run the study")
            self._jobs.start(self._run, label=FewShotView.STUDY)

    def move(self, down: int, right: int) -> None:
        self.choose(self.cursor[0] + down, self.cursor[1] + right)

    def choose(self, row: int, column: int) -> None:
        if grid := self.grid:
            last_row, last_column = len(grid.rows) - 1, len(grid.shots) - 1
            self.cursor = (min(max(row, 0), last_row), min(max(column, 0), last_column))
            self._app.changed()

    async def show_square(self) -> None:
        """Opens the runs under the cursor in Results."""
        if not self.grid:
            await self.ask_to_open()
        else:
            await self._show(self.grid.plan, self.grid.cells_at(*self.cursor))

    async def show_task(self) -> None:
        """Opens all the runs of the cursor's task in Results, which tests them."""
        if not (grid := self.grid):
            raise LmtuiError(f"No study is open. Press {self._app.key_of('open')}.")
        name, plan = grid.rows[self.cursor[0]].task, grid.plan
        await self._show(
            plan, [c for c in plan.cells if plan.study.designs[c.task].task.name == name]
        )

    def contents(self) -> Contents:
        grid = self.grid
        title = (
            f"{user_path(self._file).stem}: {grid.plan.study.method} scores, %" if grid else "Study"
        )
        key = (id(grid), grid and grid.state, self.cursor, self._cost, self.is_running)
        return Contents(
            title, user_path(grid.plan.folder).name if grid else "", self._file, key, self._display
        )

    def _display(self, width: int, height: int) -> Display:
        key_of = self._app.key_of
        if not self.grid or not self._cost:
            told = "A study runs many tasks on many models from one file."
            return Display(paragraph(f"{told} Press {key_of('open')} to open one.", width, ""))
        told = views.cost_summary(self._cost)
        if self._cost.to_run and not self.is_running:
            told += f" {key_of('run')} runs them."
        head = [*paragraph(told, width, ""), []]
        size = (width, height - len(head))
        return views.study_grid(self.grid, self.cursor, size, self.choose).under(head)

    @property
    def _machine(self) -> MachineOptions:
        options = self._context.engine.options
        return MachineOptions(device=options.device, threads=options.threads, url=options.url)

    async def _plan(self, file: str) -> None:
        plan = await self._context.pool.ask(PlanStudy(file, self._machine))
        if file != self._file:
            self.cursor = (0, 0)
        self._file = file
        self._last.set(file)
        await self._take(plan)

    async def _take(self, plan: StudyPlan) -> None:
        grid = StudyGrid(plan)
        cost = await asyncio.to_thread(cost_of, plan)
        if self.grid and self.grid.plan.study.method == plan.study.method:
            grid.state = self.grid.state
        self.grid, self._cost = grid, cost
        self.choose(*self.cursor)
        await self._look(grid)

    async def _look(self, grid: StudyGrid) -> None:
        before = grid.state
        while (state := await asyncio.to_thread(grid.look, _CELLS_PER_LOOK)) != grid.state:
            grid.state = state
            self._app.changed()
        if grid.state.scores != before.scores:
            cost = await asyncio.to_thread(cost_of, grid.plan)
            self._cost = cost if grid is self.grid else self._cost

    async def _run(self) -> None:
        """Runs the file as it is now, which may have been edited since it was opened."""
        async for plan in self._context.run_standalone(RunStudy(self._file, self._machine)):
            await self._take(plan)
        assert self.grid
        await self._look(self.grid)
        if failed := len(self.grid.state.causes):
            self._context.say(f"The study has ended, and {failed:,} of its cells failed.", "bad")
        else:
            self._context.say(f"The tables and figures are in {self.grid.plan.folder}.", "good")

    async def _show(self, plan: StudyPlan, cells: Sequence[StudyCell]) -> None:
        if not cells:
            raise LmtuiError("The study has no run here.")
        saved = await asyncio.to_thread(as_experiment, plan, cells)
        self._results.method = plan.study.method
        await self._results.open(saved)
        self._shown = self._results.experiment
        self._open_view(FewShotView.RESULTS)
