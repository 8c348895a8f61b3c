"""The Results view: running an experiment on the workbench's task, showing it and exporting it."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from lmtui.eval import checkpoint, comparisons, export, reports
from lmtui.eval.axes import ReportLayout
from lmtui.eval.design import RETRIEVALS, VARIANTS, Design, Pending, parse_shares
from lmtui.eval.pivot import pivot
from lmtui.eval.reports import SaveReport
from lmtui.eval.results import Method, Run, methods_of
from lmtui.eval.significance import Difference
from lmtui.eval.store import SavedExperiment
from lmtui.eval.summary import grouped, notes, run_titles, score_name, score_title, warnings
from lmtui.eval.sweep import RunExperiment, RunExperimentOn, Sweep
from lmtui.render import experiments as views
from lmtui.render.display import Contents, Display
from lmtui.render.lines import Line, paragraph
from lmtui.tasks.task import METRICS, Task
from lmtui.tasks.task_file import load_task
from lmtui.ui import forms
from lmtui.ui.context import AppContext
from lmtui.ui.fewshot.document import TaskDocument
from lmtui.ui.fewshot.runs import OpenExperiment, RunBrowser
from lmtui.ui.forms import Form, FormEntry, number, yes_or_no
from lmtui.ui.state import Persisted
from lmtui.ui.unfinished import unfinished_experiment
from lmtui.ui.views import FewShotView
from lmtui.ui.workers import WorkerGroup
from lmtui.util.errors import LmtuiError
from lmtui.util.files import check_not_a_stream
from lmtui.util.progress import Progress


def _seeds(text: str) -> int | tuple[int, ...] | None:
    """Reads a list of seeds. One number is their count, as on the command line."""
    found = forms.numbers(text)
    return found[0] if found and len(found) == 1 and "," not in text else found


def _templates(text: str) -> list[Task]:
    for name in (names := forms.lines(text)):
        check_not_a_stream(name)
    return list(map(load_task, names))


def _patterns(text: str) -> list[list[str]] | None:
    return [[each] for each in _sets(text)] or None


def _shot_rows(text: str) -> list[tuple[int, ...] | None] | None:
    return list(map(forms.numbers, _sets(text))) or None


def _sets(text: str) -> list[str]:
    return forms.lines(text.replace(";", "\n"))


def _is_open(task: Task) -> bool:
    return not task.labels and not task.choices


def _is_text(task: Task) -> bool:
    return task.kind == "text"


def _writes(task: Task) -> bool:
    return task.kind == "text" or bool(task.reasoning)


_SWEEP = {
    "shots": FormEntry("", "Empty: your own shots. 0 4 8 sweeps those sizes.", forms.numbers),
    "seeds": FormEntry("3", "How many draws of each size; or seeds: 1 2 3.", _seeds),
    "retrieve": FormEntry(
        "", "Each item's nearest shots: bm25 or embedding.", forms.one_of(*RETRIEVALS)
    ),
    "balanced": FormEntry(
        "no", "yes draws equally from each class.", yes_or_no, lambda t: bool(t.labels)
    ),
    "orders": FormEntry("1", "How many orders of the shots.", number),
    "formats": FormEntry("1", "How many formats: separators, case, spacing.", number),
    "limit": FormEntry("64", "How many test rows to sample. Empty is all.", number),
    "limit_seed": FormEntry("", "The seed of that sample. Empty is 0.", number),
    "first": FormEntry("", "Takes so many rows from the top, and no sample.", number),
    "variants": FormEntry("gold", f"Shots' labels: {' '.join(VARIANTS)}.", forms.any_of(*VARIANTS)),
    "corrupt": FormEntry("", "Shares of wrong labels to try too: 25% 50%.", parse_shares),
    "patterns": FormEntry(
        "", "Shots' true labels: good,bad; bad,good.", _patterns, lambda t: bool(t.labels)
    ),
    "shot_rows": FormEntry("", "Shots by their rows, from 0: 3 17 5; 8 2 4.", _shot_rows),
    "rotate": FormEntry("no", "yes also rotates the options.", yes_or_no, lambda t: t.can_rotate),
    "metric": FormEntry("", f"One of {' '.join(METRICS)}.", forms.one_of(*METRICS), _is_open),
    "extract": FormEntry(
        "", "A pattern for the answer, as in #### (.*)", lambda t: t or None, _is_text
    ),
    "samples": FormEntry("1", "Takes the majority of so many answers.", number, _is_text),
    "max_tokens": FormEntry(
        "", "Room for an answer. Empty follows the gold ones.", number, _writes
    ),
    "templates": FormEntry("", "Other wordings: a task file on each line.", _templates),
    "models": FormEntry("", "Other models, one on each line.", forms.lines),
}


def _axes(field: str, hint: str) -> FormEntry:
    def parse(text: str) -> str | None:
        ReportLayout(**dict[str, Any]({field: text or None}))  # it refuses an unknown axis
        return text or None

    return FormEntry("", hint, parse)


_LAYOUT = {
    "rows": _axes("rows", "The table's rows, as in model,variant."),
    "columns": _axes("columns", "Its columns. Empty is shots."),
    "metric": _axes("metric", "Such as ece,auroc. Empty is the task's own."),
    "average": _axes("average", "Axes to take the mean over, as in model."),
    "across": _axes("across", "Axes to test along, as in variant or shots."),
    "x": _axes("x", "The saved figure's axis: shots, size, corrupt."),
    "panels": _axes("panels", "A panel of it for each, as in model."),
}


class ResultsController:
    def __init__(self, context: AppContext, document: TaskDocument, jobs: WorkerGroup) -> None:
        self._context, self._app = context, context.app
        self._document, self._jobs = document, jobs
        self.form = Form(context, "sweep", _SWEEP)
        self.layout_form = Form(context, "layout", _LAYOUT)
        self._layout: ReportLayout | None = None
        """That of the open experiment, once the user has arranged it."""
        self._finished: Persisted[OpenExperiment | None] = context.store.persist(
            "experiment", OpenExperiment | None, None
        )
        self.experiment: OpenExperiment | None = self._finished.value
        self.method: Method = "raw"
        self._tests: list[Difference] | None = None
        """The paired tests among the experiment's runs, once they are worked out."""
        self._testing = WorkerGroup(context)
        self._sweep: Sweep | None = None
        """The one that was started last, until it has finished."""
        self._unsaved: Sweep | None = None
        self._unfinished = unfinished_experiment(context.store)
        self.interrupted = self._unfinished.value
        """The experiment that an earlier run of the app left, until the user has been asked."""

    @property
    def runs(self) -> list[Run]:
        return self.experiment.results.runs if self.experiment else []

    @property
    def is_running(self) -> bool:
        return self._jobs.label is FewShotView.RESULTS

    @property
    def progress(self) -> Progress | None:
        sweep = self._sweep
        return (
            sweep.progress if self.is_running and sweep and 0 < sweep.done < sweep.total else None
        )

    def max_tokens(self) -> int | None:
        """Returns the room for an answer, if the user has set it in the sweep."""
        return number(self.form["max_tokens"]) if _writes(self._document.task) else None

    def wake(self) -> None:
        if self._tests is None:
            self._run_tests()

    def save(self) -> None:
        """Stores a finished experiment's results, and only then deletes its checkpoints."""
        if self._unsaved:
            self._context.store.save()
            self._unsaved.discard_checkpoints()
            self._unsaved = None
            self._unfinished.set(None)
            self._context.store.save()  # or after a kill it would pass for interrupted

    async def run(self) -> None:
        """Runs the form's sweep. The task's own shots are used, unless it asks for others."""
        document, task = self._document, self._document.task
        applied, loaded = self._context.applied.intervention, self._context.engine.options
        fields: dict[str, Any] = self.form.values(task)
        fields |= {"steer": applied.steering, "ablate": applied.ablated}
        if "retrieve" in fields:
            fields.setdefault("shots", len(task.examples) or None)
        if "retrieve" in fields or "shots" not in fields:  # no plain draw is made
            draws_labels = fields["corrupt"] or "random" in fields.get("variants", ())
            is_seeded = "retrieve" not in fields and (draws_labels or "patterns" in fields)
            fields |= {"balanced": False} | ({} if is_seeded else {"seeds": 1})
        if "first" in fields:
            fields.pop("limit", None)
        if "limit" not in fields:
            fields.pop("limit_seed", None)
        models = [loaded, *map(loaded.with_model, fields.pop("models"))]
        design = Design(task=task, chat=document.chat, thinking=document.thinking, **fields)
        await self.start(Pending(design, models))

    async def edit_sweep(self) -> None:
        await self.form.edit(self._document.task)
        await self.run()

    async def start(self, wanted: Pending) -> None:
        if not self.is_running:
            await self._jobs.make_way("Stop it, and run the experiment")
        self._jobs.start(partial(self._run, wanted), label=FewShotView.RESULTS)

    async def offer_to_resume(self, interrupted: Pending) -> None:
        title = f"The experiment on '{interrupted.design.task.name}' was interrupted"
        if await self._context.choose(title, {"Go on where it stopped": True, "Forget it": False}):
            await self.start(interrupted)
        else:
            names = [each.model for each in interrupted.models]
            checkpoint.discard(interrupted.design, lambda model: model.name in names)
            self._unfinished.set(None)

    async def open(self, saved: SavedExperiment) -> None:
        if self.is_running:
            await self._jobs.make_way("Stop it, and open this one")
            self._jobs.cancel()
        self._finished.set(OpenExperiment(saved.design, saved.results, saved.id))
        self._show(self._finished.value)

    def forget(self, id: str) -> None:
        """Drops an experiment that was deleted, if it is the one here."""
        if self._finished.value and self._finished.value.id == id:
            self._finished.set(None)
        if self.experiment and self.experiment.id == id:
            self._show(None)

    def next_method(self) -> None:
        if self.experiment:
            methods = methods_of(self.experiment.design.task)
            self.method = methods[(methods.index(self.method) + 1) % len(methods)]
            self._run_tests()

    async def arrange(self) -> None:
        """Asks for the layout of the table, the tests and the figure. None is the summary."""
        self._require_experiment()
        await self.layout_form.edit()
        fields: dict[str, Any] = self.layout_form.values()
        layout = ReportLayout(**fields) if fields else None
        if layout:  # it may name a metric that these runs lack
            await asyncio.to_thread(pivot, self.runs, self.method, layout)
        self._layout = layout
        self._run_tests()

    def browse(self) -> RunBrowser:
        return RunBrowser(self._context, self._require_experiment(), self.method)

    async def export(self) -> None:
        design, results = self._require_experiment().design, self._require_experiment().results
        reads = [*export.inputs(design), *{run.model.name for run in results.runs}]
        suggestion, hint = f"{design.task.name}-results.json", "End it in .json or .csv."
        path = await self._context.ask_new_path("Export to", suggestion, hint, "experiment", reads)
        export.save_results(design, results, path)
        self._context.say(f"Saved {path}.", "good")

    async def save_figure(self) -> None:
        await self._save_report("figure", reports.FIGURES)

    async def save_table(self) -> None:
        await self._save_report("table", tuple(reports.TABLES))

    def contents(self) -> Contents:
        title, subtitle = self._document.whole.name, ""
        if experiment := self.experiment:
            design, task = experiment.design, experiment.design.task
            shots = ", with its own shots" if design.has_own_shots and task.examples else ""
            runs, method = self.runs, self.method
            score = score_title(runs[0], method) if runs else score_name(task, method)
            title, subtitle = f"{task.name}{shots}: {score}", experiment.id
        done = self._sweep.done if self._sweep else None
        key = (done, self.method, self._jobs.is_running, self._tests, self._layout)
        return Contents(title, subtitle, (id(experiment), subtitle), key, self._display)

    def _display(self, width: int, height: int) -> Display:
        if not self.runs:
            if self.is_running:
                return Display(paragraph("Scoring the first rows…", width))
            key_of = self._app.key_of
            told = f"Press {key_of('run_empty')} to run this task on its test rows."
            more = (
                f"{key_of('settings')} sets a sweep of other shots, orders, formats or models. "
                f"{key_of('open')} opens results that were exported as JSON."
            )
            return Display([*paragraph(told, width, ""), [], *paragraph(more, width)])
        if self._layout:
            lines = _pivot_lines(self.runs, self._tests or [], self.method, self._layout, width)
        else:
            lines = _result_lines(self.runs, self._tests or [], self.method, width, height)
        if self._sweep and not self.progress:
            told = f"! Unfinished: these figures cover {self._sweep.progress.amount}."
            lines = paragraph(told, width, "warn") + lines
        return Display(lines)

    def _require_experiment(self) -> OpenExperiment:
        if not self.experiment or not self.runs:
            raise LmtuiError(f"No experiment has run. Press {self._app.key_of('run')}.")
        return self.experiment

    async def _save_report(self, kind: str, suffixes: tuple[str, ...]) -> None:
        experiment = self._require_experiment()
        if self._sweep:
            raise LmtuiError(f"The experiment is unfinished, so its {kind} would mislead.")
        path = await self._context.ask_until_valid(
            f"Save the {kind} as",
            lambda text: reports.check_report_path(text.strip(), suffixes),
            f"{experiment.design.task.name}-{kind}{suffixes[0]}",
            f"End it in one of {', '.join(suffixes)}.",
        )
        if path.is_file():
            await self._context.confirm(f"{path} exists", "Replace it")
        self._app.release_input()
        job = SaveReport(experiment.results.runs, self.method, str(path.absolute()), self._layout)
        await self._context.pool.ask(job)
        beside = f", and {reports.caption_path(path).name}" if kind == "figure" else ""
        self._context.say(f"Saved {path}{beside}.", "good")

    def _show(self, experiment: OpenExperiment | None, sweep: Sweep | None = None) -> None:
        if not (experiment and self._sweep and experiment.design is self._sweep.design):
            self._layout = None  # but one that was set during a run outlasts its end
        self.experiment, self._sweep = experiment, sweep
        if experiment and self.method not in methods_of(experiment.design.task):
            self.method = "raw"
        self._run_tests()

    def _run_tests(self) -> None:
        """Works out the paired tests in a thread, since those of a large sweep take long."""

        async def work() -> None:
            across = self._layout.across if self._layout else ()
            self._tests = await asyncio.to_thread(
                comparisons.within, self.runs, self.method, across
            )

        self._tests = None
        self._testing.cancel()
        if self.experiment and not self._sweep:
            self._testing.start(work)

    async def _run(self, wanted: Pending) -> None:
        """Runs it. The last results stay on screen until it has some, and on disk until it ends."""
        design, sweep = wanted.design, Sweep(wanted.design, wanted.models)
        self._unsaved = None
        self._context.log_job(wanted)
        for options in wanted.models:
            if options == self._context.engine.options:
                parts = self._context.engine.run(RunExperiment(design))
            else:
                parts = self._context.run_standalone(RunExperimentOn(design, options))
            async for part in parts:
                if self._sweep is not sweep:
                    self._unfinished.set(wanted)
                    self._show(OpenExperiment(design, sweep.results), sweep)
                sweep.add(part)
        self._finished.set(OpenExperiment(design, sweep.results, sweep.finish().id))
        self._show(self._finished.value)
        self._unsaved = sweep
        with suppress(LmtuiError):  # the app's next save fails too, and says so
            self.save()


def _pivot_lines(
    runs: Sequence[Run],
    tests: Sequence[Difference],
    method: Method,
    layout: ReportLayout,
    width: int,
) -> list[Line]:
    return _spaced(
        views.pivot_table(runs, method, layout, width),
        _warned(runs, method, width),
        views.paired_tests(tests, width),
        views.provenance_lines(runs, width),
    )


def _warned(runs: Sequence[Run], method: Method, width: int) -> list[Line]:
    return [
        line for each in warnings(runs, method) for line in paragraph(f"! {each}", width, "warn")
    ]


def _spaced(*blocks: list[Line]) -> list[Line]:
    return [line for block in blocks if block for line in [*block, []]][:-1]


def _result_lines(
    runs: Sequence[Run], tests: Sequence[Difference], method: Method, width: int, height: int
) -> list[Line]:
    table, verdicts = views.accuracy_table(runs, method, width), views.paired_tests(tests, width)
    warned = _warned(runs, method, width)
    plot_size = (width, min(max(height - len(table + verdicts + warned) - 6, 5), 15))
    blocks = [table, warned, verdicts]
    if len(grouped(runs)) > 1:
        plot = views.accuracy_plot(runs, method, plot_size)
        fits = len(plot + table + warned + verdicts) + 3 <= height
        blocks.insert(0 if fits else len(blocks), plot)  # the figures and verdicts stay in sight
    blocks += [paragraph(each, width) for each in notes(runs)]
    blocks.append(views.metrics_table(runs, width))
    if len({run.model.parameters for run in runs}) > 1:
        blocks.append(views.accuracy_plot(runs, method, plot_size, by_size=True))
    if matrix := views.confusion_table(runs[-1], method, width):
        title = paragraph(f"The last run: {run_titles(runs)[-1]}", width, "title")
        blocks.append(title + matrix if len(runs) > 1 else matrix)
    return _spaced(*blocks, views.provenance_lines(runs, width))
