"""Experiments on the workbench's task."""

from contextlib import suppress
from functools import partial

from msgspec import Struct

from lmtui.errors import LmtuiError
from lmtui.fewshot import checkpoint, pending
from lmtui.fewshot.design import Design
from lmtui.fewshot.export import save_results
from lmtui.fewshot.results import METHODS, Method, Results
from lmtui.fewshot.sweep import Sweep
from lmtui.host import jobs
from lmtui.progress import Progress
from lmtui.ui.fewshot.actions import View
from lmtui.ui.fewshot.library import Library
from lmtui.ui.fewshot.opening import Opened
from lmtui.ui.fewshot.sweep_form import ENTRIES, USUAL, design_fields, models_of
from lmtui.ui.fewshot.tuner import Tuner
from lmtui.ui.fewshot.workbench import Workbench
from lmtui.ui.shared import Choice, Menu, Shared
from lmtui.ui.state import Kept
from lmtui.views.lines import fit


class Shown(Struct, frozen=True):
    """The experiment in the Results view."""

    design: Design
    results: Results


class Lab(Workbench):
    tuner: Tuner
    library: Library

    def __init__(self, shared: Shared, task: Opened | str | None) -> None:
        super().__init__(shared, task)
        self.method: Method = "raw"
        self.tuner, self.library = Tuner(self), Library(self)
        self._form = shared.store.keep("sweep", dict[str, str], USUAL)
        self._finished: Kept[Shown | None] = shared.store.keep("experiment", Shown | None, None)
        self.shown: Shown | None = self._finished.value
        self.sweep: Sweep | None = None
        """The one that was started last, until it has finished."""
        self._unsaved: Sweep | None = None
        self._interrupted = pending.read()

    @property
    def form(self) -> dict[str, str]:
        return {name: self._form.value.get(name, usual) for name, usual in USUAL.items()}

    @form.setter
    def form(self, form: dict[str, str]) -> None:
        self._form.set(form)

    @property
    def results(self) -> Results:
        return self.shown.results if self.shown else Results()

    @property
    def progress(self) -> Progress | None:
        sweep = self.sweep
        is_running = self.work.is_running and not self.tuner.is_running
        return sweep.progress if is_running and sweep and 0 < sweep.done < sweep.total else None

    def wake(self) -> None:
        if interrupted := self._interrupted:
            self._interrupted = None
            self.front.act(partial(self._offer, interrupted))
        super().wake()

    def save(self) -> None:
        """An experiment's checkpoints go only once its results are on disk."""
        if self._unsaved:
            self.shared.store.save()
            self._unsaved.discard_checkpoints()
            self._unsaved = None
            pending.clear()

    async def run(self) -> None:
        if self.view is View.TUNING:
            await self.tuner.tune()
        else:
            await self._run_experiment()

    async def settings(self) -> None:
        name = "shots"
        while True:
            choices = [
                Choice(
                    [(f"{n:<11}", ""), (fit(v or "–", 16), "accent"), (ENTRIES[n].hint, "dim")], n
                )
                for n, v in self.form.items()
            ]
            start = list(ENTRIES).index(name)
            menu = Menu("The sweep", choices, start, {"ctrl+r": "run"}, typing=False)
            name, key = await self.front.pick(menu)
            if key != "enter":
                await self._run_experiment()
                return
            await self._edit_entry(name)

    def next_method(self) -> None:
        if self.shown and self.shown.design.task.labels:
            self.method = METHODS[(METHODS.index(self.method) + 1) % len(METHODS)]

    async def export(self) -> None:
        if self.view is not View.RESULTS:
            await self.library.save_task()
            return
        if not (shown := self.shown) or not shown.results.runs:
            raise LmtuiError(f"No experiment has run. Press {self.front.key_of('run')}.")
        task = shown.design.task
        reads = [task.train, task.test, *(run.model.name for run in shown.results.runs)]
        suggestion = f"{task.name}-results.json"
        path = await self.shared.ask_new_path(
            "Export to", suggestion, "End it in .json or .csv.", "experiment", list(set(reads))
        )
        save_results(shown.design, shown.results, path)
        self.shared.say(f"Saved {path}.", "good")

    async def _edit_entry(self, name: str) -> None:
        """Only this entry is checked: another may suit the task that it was typed for."""
        text, hint = self.form[name], ENTRIES[name].hint
        while True:
            text = (await self.front.ask(name, text, hint)).strip()
            try:
                design_fields(USUAL | {name: text})
            except LmtuiError as error:
                hint = str(error)
            else:
                self.form |= {name: text}
                return

    async def _run_experiment(self) -> None:
        chat, thinking = self.benches.chat, self.benches.thinking
        design = Design(task=self.task, chat=chat, thinking=thinking, **design_fields(self.form))
        wanted = pending.Pending(design, models_of(self.form, self.engine.options))
        if self.tuner.is_running:
            await self.shared.confirm("A model is being tuned", "Stop that, and run the experiment")
        self.start(partial(self._experiment, wanted), View.RESULTS)

    async def _offer(self, interrupted: pending.Pending) -> None:
        title = f"The experiment on '{interrupted.design.task.name}' was interrupted"
        if await self.shared.choose(title, {"Go on where it stopped": True, "Forget it": False}):
            self.start(partial(self._experiment, interrupted), View.RESULTS)
        else:
            checkpoint.discard(interrupted.design)
            pending.clear()

    async def _experiment(self, wanted: pending.Pending) -> None:
        """The last results stay on the screen until this has some, and on disk until it ends."""
        design, sweep = wanted.design, Sweep(wanted.design, len(wanted.models))
        shown, self._unsaved = Shown(design, sweep.results), None
        for options in wanted.models:
            if options == self.engine.options:
                parts = self.engine.run(jobs.RunExperiment(design))
            else:
                parts = self.shared.run_standalone(jobs.RunExperimentOn(design, options))
            async for part in parts:
                if self.shown is not shown:
                    pending.note(wanted)
                    self.shown, self.sweep = shown, sweep
                    if not design.task.labels:
                        self.method = "raw"
                sweep.add(part)
                self.front.changed()
        sweep.results.tally()
        self._finished.set(shown)
        self.sweep, self._unsaved = None, sweep
        with suppress(LmtuiError):  # the app's next save fails too, and says so
            self.save()
