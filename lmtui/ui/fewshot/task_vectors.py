"""The workbench's Task vector page: the shots as one hidden state, tried after each layer."""

from functools import partial

from lmtui.interpret.steering.task_vectors import USUAL_ROWS, TaskVectorResult, TryTaskVector
from lmtui.models.capabilities import NEEDS_WEIGHTS
from lmtui.render.display import Contents, Display
from lmtui.render.lines import paragraph
from lmtui.render.task_vectors import task_vector
from lmtui.ui.context import AppContext
from lmtui.ui.fewshot.document import TaskDocument
from lmtui.ui.state import Persisted
from lmtui.ui.views import FewShotView
from lmtui.ui.workers import WorkerGroup
from lmtui.util.errors import LmtuiError

_MOST_ROWS = 10_000


class TaskVectorController:
    def __init__(self, context: AppContext, document: TaskDocument, jobs: WorkerGroup) -> None:
        self._context, self._document, self._jobs = context, document, jobs
        self._last: Persisted[TaskVectorResult | None] = context.store.persist(
            "task-vector", TaskVectorResult | None, None
        )

    @property
    def last(self) -> TaskVectorResult | None:
        return self._last.value

    async def run(self) -> None:
        if not self._context.engine.options.capabilities.inspects:
            raise LmtuiError(NEEDS_WEIGHTS)
        await self._jobs.make_way("Stop it, and go on")
        limit = await self._context.ask_number("How many test rows?", USUAL_ROWS, _MOST_ROWS)
        plan = TryTaskVector(
            task=self._document.task,
            limit=limit,
            chat=self._document.chat,
            intervention=self._context.applied.intervention,
        )
        self._jobs.start(partial(self._run, plan), label=FewShotView.TASK_VECTOR)

    def contents(self) -> Contents:
        if (last := self.last) is None:
            return Contents(
                f"Task vector of {self._document.whole.name}", "", None, None, self._display
            )
        facts = [last.model.short_name, "chat prompts" if last.chat else "raw prompts"]
        title = f"Task vector of {last.task}: accuracy by layer"
        return Contents(title, " · ".join(facts), last.task, last, self._display)

    def _display(self, width: int, height: int) -> Display:
        if self.last:
            return Display(task_vector(self.last, width, height))
        told = (
            f"Press {self._context.app.key_of('run_empty')} to take the effect of this task's "
            "shots as one hidden state, and put it into a prompt with no shots. The plot shows in "
            "which layers that does the shots' work."
        )
        return Display(paragraph(told, width, ""))

    async def _run(self, plan: TryTaskVector) -> None:
        async for result in self._context.engine.run(plan):
            self._last.set(result)
