"""The Task vector view: the workbench's shots as one hidden state, tried after each layer."""

from functools import partial

from lmtui.interpret.steering.jobs import TryTaskVector
from lmtui.interpret.steering.results import USUAL_ROWS, TaskVectorPlan, TaskVectorResult
from lmtui.models.capabilities import NEEDS_WEIGHTS
from lmtui.ui.fewshot.workbench import Workbench
from lmtui.ui.state import Persisted
from lmtui.ui.views import FewShotView
from lmtui.util.errors import LmtuiError

_MOST_ROWS = 10_000


class TaskVectors:
    def __init__(self, bench: Workbench) -> None:
        self._bench, self._context = bench, bench.context
        self._kept: Persisted[TaskVectorResult | None] = bench.context.store.persist(
            "task-vector", TaskVectorResult | None, None
        )

    @property
    def last(self) -> TaskVectorResult | None:
        return self._kept.value

    async def run(self) -> None:
        bench = self._bench
        if not bench.engine.options.capabilities.inspects:
            raise LmtuiError(NEEDS_WEIGHTS)
        if bench.work.is_running:
            await self._context.confirm("A job is running on this screen", "Stop it, and go on")
        limit = await self._context.ask_number("How many test rows?", USUAL_ROWS, _MOST_ROWS)
        plan = TaskVectorPlan(task=bench.task, limit=limit, chat=bench.benches.chat)
        bench.start(partial(self._run, plan), FewShotView.TASK_VECTOR)

    async def _run(self, plan: TaskVectorPlan) -> None:
        async for result in self._bench.engine.run(TryTaskVector(plan)):
            self._kept.set(result)
            self._bench.app.changed()
