"""Saving the experiment on the screen: its items, its figure or its table."""

from lmtui.eval import export
from lmtui.eval.jobs import SaveReport
from lmtui.eval.reports import saving
from lmtui.ui.fewshot.lab import Lab
from lmtui.ui.views import FewShotView
from lmtui.util.errors import LmtuiError


class Exporting:
    def __init__(self, lab: Lab) -> None:
        self._lab, self._context, self._app = lab, lab.context, lab.app

    async def export(self) -> None:
        if self._lab.view is not FewShotView.RESULTS:
            await self._lab.library.save_task()
            return
        shown = self._lab.require_results()
        reads = [*export.inputs(shown.design), *{run.model.name for run in shown.results.runs}]
        suggestion = f"{shown.design.task.name}-results.json"
        path = await self._context.ask_new_path(
            "Export to", suggestion, "End it in .json or .csv.", "experiment", reads
        )
        export.save_results(shown.design, shown.results, path)
        self._context.say(f"Saved {path}.", "good")

    async def save_figure(self) -> None:
        await self._save_report("figure", saving.FIGURES)

    async def save_table(self) -> None:
        await self._save_report("table", tuple(saving.TABLES))

    async def _save_report(self, kind: str, suffixes: tuple[str, ...]) -> None:
        shown = self._lab.require_results()
        if self._lab.is_unfinished:
            raise LmtuiError(f"The experiment is unfinished, so its {kind} would mislead.")
        text = f"{shown.design.task.name}-{kind}{suffixes[0]}"
        hint = f"End it in one of {', '.join(suffixes)}."
        while True:
            text = (await self._app.ask(f"Save the {kind} as", text, hint)).strip()
            try:
                path = saving.check_report_path(text, suffixes)
                break
            except LmtuiError as error:
                hint = str(error)
        if path.is_file():
            await self._context.confirm(f"{path} exists", "Replace it")
        self._app.release_input()
        job = SaveReport(shown.results.runs, self._lab.method, str(path.absolute()))
        await self._context.pool.ask(job)
        self._context.say(f"Saved {path}.", "good")
