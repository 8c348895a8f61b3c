"""The search for a better prompt, from the workbench's task."""

from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import Struct, structs

from lmtui.eval.jobs import Optimize
from lmtui.eval.search.plan import BUDGET, PARTS, REPORT_ROWS, Found, Search, Trial
from lmtui.ui import forms
from lmtui.ui.forms import Form, FormEntry, number
from lmtui.ui.state import Persisted
from lmtui.ui.views import FewShotView
from lmtui.util.errors import LmtuiError

if TYPE_CHECKING:
    from lmtui.ui.fewshot.lab import Lab


def _word_sets(text: str) -> list[list[str]]:
    return [[word.strip() for word in line.split(",")] for line in forms.lines(text)]


_ENTRIES = {
    "shots": FormEntry("", "How many. Empty: as many as now, or 4.", number),
    "budget": FormEntry(str(BUDGET), "How many items to score while choosing.", number),
    "limit": FormEntry(str(REPORT_ROWS), "How many unseen rows test the winner.", number),
    "seed": FormEntry("0", "For the split and the candidates.", number),
    "vary": FormEntry(" ".join(PARTS), f"Any of {' '.join(PARTS)}.", forms.any_of(*PARTS)),
    "words": FormEntry(
        "", "More label words, a set on each line: bad, good", _word_sets, lambda t: bool(t.labels)
    ),
}


class Searching(Struct, frozen=True):
    """A search, as far as it has come."""

    search: Search
    trials: list[Trial] = []
    found: Found | None = None


class Searcher:
    def __init__(self, lab: "Lab") -> None:
        self._lab, self._app = lab, lab.app
        self.form = Form(lab.context, "search", _ENTRIES)
        self._kept: Persisted[Searching | None] = lab.context.store.persist(
            "found", Searching | None, None
        )
        self._task: object = None
        self._has_news = False

    @property
    def last(self) -> Searching | None:
        return self._kept.value

    @property
    def is_running(self) -> bool:
        return self._lab.work.is_running and self._lab.work.task is self._task

    @property
    def is_starting(self) -> bool:
        return self.is_running and not self._has_news

    async def settings(self) -> None:
        await self.form.edit(self._lab.task)
        await self.optimize()

    async def optimize(self) -> None:
        lab, benches = self._lab, self._lab.benches
        fields: dict[str, Any] = self.form.values(lab.task)
        search = Search(task=lab.task, chat=benches.chat, thinking=benches.thinking, **fields)
        if lab.work.is_running:
            await lab.context.confirm("A job is running on this screen", "Stop it, and search")
        lab.start(partial(self._run, search), FewShotView.SEARCH)
        self._task, self._has_news = lab.work.task, False

    def open_winner(self) -> None:
        if not self.last or not self.last.found:
            raise LmtuiError(f"No search has finished. Press {self._app.key_of('optimize')}.")
        search = self.last.search
        self._lab.adopt(self.last.found.task, search.chat, search.thinking, "The winner")

    async def _run(self, search: Search) -> None:
        """The last search stays until this one has scored a prompt."""
        now = Searching(search)
        job = Optimize(search, intervention=self._lab.context.applied.intervention)
        async for event in self._lab.engine.run(job):
            if isinstance(event, Trial):
                now.trials.append(event)
            else:
                now = structs.replace(now, found=event)
            self._kept.set(now)
            self._has_news = True
            self._app.changed()
