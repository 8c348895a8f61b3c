"""An attribution as it fills in, and the sources that it was refined into."""

from collections.abc import Callable
from dataclasses import dataclass

from lmtui.interpret.attribution.attribute import Attribution, AttributionOptions, Source
from lmtui.jobs import Job
from lmtui.ui.context import AppContext
from lmtui.ui.workers import WorkerGroup
from lmtui.util.errors import LmtuiError


@dataclass
class AttributionLevel:
    """One attribution, over the whole prompt or within one source."""

    options: AttributionOptions
    result: Attribution | None = None
    chosen: int = 0

    @property
    def rows(self) -> list[Source]:
        """The sources that matter, then the question, then the sources that do not."""
        if (result := self.result) is None:
            return []
        strong = [each for each in result.sources if result.matters(each)]
        weak = [each for each in result.sources if not result.matters(each)]
        return [*strong, *result.question, *weak]

    @property
    def source(self) -> Source | None:
        rows = self.rows
        return rows[min(self.chosen, len(rows) - 1)] if rows else None

    @property
    def is_final(self) -> bool:
        return self.result is not None and self.result.is_final

    def strengths(self) -> list[tuple[Source, float]]:
        return self.result.strengths() if self.result else []


class AttributionRun:
    """Runs an attribution, and those that refine it, as a stack of levels."""

    def __init__(
        self, context: AppContext, job: Callable[[AttributionOptions], Job[Attribution]]
    ) -> None:
        self._context, self._job = context, job
        self.work = WorkerGroup(context)
        self.levels: list[AttributionLevel] = []
        self.problem = ""

    @property
    def level(self) -> AttributionLevel:
        return self.levels[-1]

    def open(self, options: AttributionOptions) -> None:
        self.levels.append(AttributionLevel(options))
        self._start()

    def refine(self) -> None:
        source = self.level.source
        if source is None:
            return
        if source.unit == "word":
            raise LmtuiError("A word is the smallest source.")
        self.open(AttributionOptions(within=source))

    def back(self) -> None:
        if len(self.levels) > 1:
            self.work.cancel()
            self.levels.pop()
            if not self.level.is_final:
                self._start()

    def _start(self) -> None:
        level, self.problem = self.level, ""

        async def work() -> None:
            try:
                async for result in self._context.engine.run(self._job(level.options)):
                    level.result = result
            except LmtuiError as error:
                self.problem = str(error)
                raise

        self.work.start(work)
