"""Experiments on the workbench's task."""

from typing import Any

from msgspec import structs

from lmtui.errors import LmtuiError
from lmtui.fewshot import checkpoint, pending
from lmtui.fewshot.design import VARIANTS, Design
from lmtui.fewshot.export import save_results
from lmtui.fewshot.results import METHODS, Method, Results
from lmtui.fewshot.task_file import load_task
from lmtui.host import jobs
from lmtui.models.options import ModelOptions
from lmtui.progress import Progress
from lmtui.prompts.task import Task
from lmtui.ui.fewshot.tuner import Tuner
from lmtui.ui.fewshot.workbench import Workbench
from lmtui.ui.shared import Choice, Menu, Shared
from lmtui.views.lines import fit

_SWEEP = {
    "shots": (
        "0 2 4",
        "How many to draw, as in 0 4 8. Empty uses the workbench's shots as they are.",
    ),
    "seeds": ("3", "How many draws of each size."),
    "orders": ("1", "How many orders of each draw."),
    "limit": ("64", "How many test rows. Empty is all."),
    "balanced": ("no", "yes draws equally from each class."),
    "variants": ("gold", f"The shots' labels: any of {' '.join(VARIANTS)}."),
    "templates": ("", "Other wordings: task files or names, one on each line."),
    "models": ("", "Other models, one on each line. They give the plot against size."),
}


class Lab(Workbench):
    def __init__(self, shared: Shared, task: Task | None) -> None:
        super().__init__(shared, task)
        self.sweep = {name: usual for name, (usual, _) in _SWEEP.items()}
        self.method: Method = "raw"
        self.design: Design | None = None
        self.results, self.done = Results(), 0
        self.tuner = Tuner(self)
        self._total = 0
        self._interrupted = pending.read()

    @property
    def progress(self) -> Progress | None:
        if not 0 < self.done < self._total:
            return None
        return Progress("Running the experiment", self.done, self._total, "items")

    def wake(self) -> None:
        if interrupted := self._interrupted:
            self._interrupted = None
            self.shared.spawn(lambda: self._offer(interrupted))
        super().wake()

    async def run(self) -> None:
        if self.view == "Tuning":
            await self.tuner.tune()
            return
        options = self.engine.options
        others = [
            structs.replace(options, model=name.strip())
            for name in self.sweep["models"].splitlines()
            if name.strip()
        ]
        self._start(pending.Pending(self._design(self.sweep), [options, *others]))

    async def settings(self) -> None:
        name = "shots"
        while True:
            choices = [
                Choice([(f"{n:<11}", ""), (fit(v or "–", 16), "accent"), (_SWEEP[n][1], "dim")], n)
                for n, v in self.sweep.items()
            ]
            name, key = await self.front.pick(
                Menu(
                    "The sweep", choices, list(_SWEEP).index(name), {"ctrl+r": "run"}, typing=False
                )
            )
            if key != "enter":
                self.view = "Results"
                await self.run()
                return
            sweep = self.sweep | {
                name: (await self.front.ask(name, self.sweep[name], _SWEEP[name][1])).strip()
            }
            try:
                self._design(sweep)
                self.sweep = sweep
            except LmtuiError as error:
                self.shared.say(str(error), "bad")

    def next_method(self) -> None:
        if self.design and self.design.task.labels:
            self.method = METHODS[(METHODS.index(self.method) + 1) % len(METHODS)]

    async def export(self) -> None:
        if self.view != "Results" or not self.design:
            await self.save_task()
            return
        path = await self.shared.ask_new_path(
            "Export to", f"{self.design.task.name}.json", "End it in .json or .csv."
        )
        save_results(self.design, self.results, path)
        self.shared.say(f"Saved {path}.", "good")

    def _design(self, sweep: dict[str, str]) -> Design:
        fields: dict[str, Any] = {}
        for name in ("shots", "seeds", "orders", "limit"):
            words = sweep[name].replace(",", " ").split()
            if not all(word.isdecimal() and len(word) < 10 for word in words):
                raise LmtuiError(f"{name} takes whole numbers, not '{sweep[name]}'.")
            if words:
                fields[name] = tuple(map(int, words)) if name == "shots" else int(words[0])
        return Design(
            task=self.task,
            chat=self.chat,
            balanced=sweep["balanced"].lower() in ("yes", "y", "true", "on"),
            variants=tuple(sweep["variants"].lower().replace(",", " ").split()) or ("gold",),  # type: ignore[arg-type]
            templates=tuple(
                load_task(name.strip()) for name in sweep["templates"].splitlines() if name.strip()
            ),
            **fields,
        )

    async def _offer(self, interrupted: pending.Pending) -> None:
        title = f"The experiment on '{interrupted.design.task.name}' was interrupted"
        if await self.shared.choose(title, {"Go on where it stopped": True, "Forget it": False}):
            self._start(interrupted)
        else:
            checkpoint.discard(interrupted.design)
            pending.clear()

    def _start(self, wanted: pending.Pending) -> None:
        async def work() -> None:
            self.design, self.results, self.done = wanted.design, Results(), 0
            self.method = self.method if wanted.design.task.labels else "raw"
            pending.note(wanted)
            try:
                for options in wanted.models:
                    await self._run_on(options, wanted)
            finally:
                self._total = 0
            checkpoint.discard(wanted.design)
            pending.clear()

        self.start(work, "Results")

    async def _run_on(self, options: ModelOptions, wanted: pending.Pending) -> None:
        if options == self.engine.options:
            parts = self.engine.run(jobs.RunExperiment(wanted.design))
        else:
            parts = self.shared.run_standalone(jobs.RunExperimentOn(wanted.design, options))
        async for part in parts:
            self.results.add(part)
            self.done += part.done
            self._total = part.total * wanted.design.size * len(wanted.models)
            self.front.changed()
