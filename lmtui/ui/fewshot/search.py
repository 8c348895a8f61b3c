"""The Search view: looking for a better prompt, from the workbench's task."""

from functools import partial
from typing import Any

from msgspec import Struct, structs

from lmtui.eval.search import BUDGET, PARTS, REPORT_ROWS, Found, Search, Trial
from lmtui.render import experiments as views
from lmtui.render.display import Contents, Display
from lmtui.render.lines import paragraph
from lmtui.ui import forms
from lmtui.ui.context import AppContext
from lmtui.ui.fewshot.document import TaskDocument
from lmtui.ui.fewshot.runs import WorkbenchPrompt
from lmtui.ui.forms import Form, FormEntry, number
from lmtui.ui.state import Persisted
from lmtui.ui.views import FewShotView
from lmtui.ui.workers import WorkerGroup
from lmtui.util.errors import LmtuiError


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


class SearchProgress(Struct, frozen=True):
    """A search, as far as it has come."""

    search: Search
    trials: list[Trial] = []
    found: Found | None = None


class SearchController:
    def __init__(self, context: AppContext, document: TaskDocument, jobs: WorkerGroup) -> None:
        self._context, self._document, self._jobs = context, document, jobs
        self.form = Form(context, "search", _ENTRIES)
        self._last: Persisted[SearchProgress | None] = context.store.persist(
            "found", SearchProgress | None, None
        )
        self._has_news = False

    @property
    def last(self) -> SearchProgress | None:
        return self._last.value

    @property
    def is_running(self) -> bool:
        return self._jobs.label is FewShotView.SEARCH

    async def edit_search(self) -> None:
        await self.form.edit(self._document.task)
        await self.run()

    async def run(self) -> None:
        document, task = self._document, self._document.task
        fields: dict[str, Any] = self.form.values(task)
        search = Search(task=task, chat=document.chat, thinking=document.thinking, **fields)
        await self._jobs.make_way("Stop it, and search")
        self._has_news = False
        self._jobs.start(partial(self._run, search), label=FewShotView.SEARCH)

    def winner(self) -> WorkbenchPrompt:
        if not self.last or not self.last.found:
            key = self._context.app.key_of("optimize")
            raise LmtuiError(f"No search has finished. Press {key}.")
        search = self.last.search
        return WorkbenchPrompt(self.last.found.task, search.chat, search.thinking, "The winner")

    def contents(self) -> Contents:
        last = self.last
        title = f"A better prompt for {(last.search.task if last else self._document.whole).name}"
        key = (len(last.trials) if last else 0, self.is_running, self._has_news)
        return Contents(title, "", id(last), key, self._display)

    def _display(self, width: int, height: int) -> Display:
        last, key_of = self.last, self._context.app.key_of
        if self.is_running and not self._has_news:
            return Display(paragraph("Scoring the first prompt…", width))
        if last is None:
            told = (
                f"Press {key_of('run_empty')} to search for better shots, order, label words and "
                "format. The winner is then tested on rows that the search never saw."
            )
            more = f"{key_of('settings')} sets the budget."
            return Display([*paragraph(told, width, ""), [], *paragraph(more, width)])
        if found := last.found:
            text = views.search_outcome(found, width)
            for each in found.warnings:
                text += paragraph(f"! {each}", width, "warn")
        elif self.is_running:
            trial = last.trials[-1]
            told = f"Round {trial.round}: each prompt that is left is scored on {trial.rows} rows."
            text = paragraph(told, width, "")
        else:
            text = paragraph("! The search was stopped before it had a winner.", width, "warn")
        plot = views.search_plot(last.trials, (width, min(max(height - len(text) - 3, 5), 15)))
        return Display([*text, [], *plot])

    async def _run(self, search: Search) -> None:
        """Runs it. The last search stays on the screen until this one has scored a prompt."""
        progress = SearchProgress(search)
        job = structs.replace(search, intervention=self._context.applied.intervention)
        async for event in self._context.engine.run(job):
            if isinstance(event, Trial):
                progress.trials.append(event)
            else:
                progress = structs.replace(progress, found=event)
            self._last.set(progress)
            self._has_news = True
