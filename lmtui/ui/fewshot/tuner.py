"""Fine-tuning, on the workbench's task or on a text file."""

from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from lmtui.analysis.results import MAX_TEXT_MEGABYTES
from lmtui.errors import LmtuiError
from lmtui.files import check_not_a_stream, read_text, user_path
from lmtui.host import jobs
from lmtui.models.options import DEFAULT_MASKED_MODEL
from lmtui.tuning.plan import Outcome, Plan, Step
from lmtui.ui.fewshot.actions import View
from lmtui.ui.fewshot.workbench import Workbench


class Tuning(Struct, kw_only=True):
    """A tuning run, as far as it has come."""

    subject: str = ""
    """The name of the task or the text."""
    model: str = ""
    steps: list[Step] = []
    outcomes: list[Outcome] = []
    folder: str = ""
    """Where the tuned model is, once it is saved."""
    problem: str = ""
    """Why it ended early. After a failed save, this says where the model went."""


class Tuner:
    def __init__(self, bench: Workbench) -> None:
        self._bench, self._shared, self._front = bench, bench.shared, bench.front
        self._kept = bench.shared.store.keep("tuning", Tuning, Tuning())
        self._task: object = None

    @property
    def last(self) -> Tuning:
        return self._kept.value

    @property
    def is_running(self) -> bool:
        return self._bench.work.is_running and self._bench.work.task is self._task

    async def tune(self) -> None:
        bench, options, task = self._bench, self._bench.engine.options, self._bench.task
        if bench.work.is_running:
            await self._shared.confirm("A job is running on this screen", "Stop it, and fine-tune")
        own = Path(options.model).name
        ways = {f"On this task: LoRA on {own}": (options.model, False)}
        if task.labels:
            ways["On this task: a classification head on BERT"] = (DEFAULT_MASKED_MODEL, False)
        ways[f"On a text file: LoRA on {own}"] = (options.model, True)
        model, is_text = await self._shared.choose("Fine-tune", ways)
        subject, source = await self._ask_text() if is_text else (task.name, {"task": task})
        steps = await self._shared.ask_number("Training steps", 60, 1_000_000)
        usual = f"{subject}-tuned-{datetime.now():%H%M%S}"
        folder = (await self._front.ask("Save the model in", usual, "A new folder.")).strip()
        plan = Plan(steps=steps, output=str(user_path(folder or usual)), **source)
        job = jobs.Tune(options.with_model(model).on("torch"), plan)
        bench.start(partial(self._run, job, Tuning(subject=subject, model=model)), View.TUNING)
        self._task = bench.work.task

    async def _run(self, job: jobs.Tune, tuning: Tuning) -> None:
        """The last run's table stays until this one has a row."""
        try:
            async for event in self._shared.run_standalone(job):
                if isinstance(event, Step):
                    tuning.steps.append(event)
                else:
                    tuning.outcomes.append(event)
                self._kept.set(tuning)
        except LmtuiError as error:
            if self.last is tuning:
                self._kept.set(structs.replace(tuning, problem=str(error)))
            raise
        self._kept.set(structs.replace(tuning, folder=str(Path(job.plan.output).resolve())))
        if job.options.model == DEFAULT_MASKED_MODEL:
            use = "`lmtui classify` uses it"
        else:
            use = f"{self._front.key_of('choose_model')} opens it"
        self._shared.say(f"Saved {job.plan.output}. {use}.", "good")

    async def _ask_text(self) -> tuple[str, dict[str, Any]]:
        hint = "The model learns to continue it. Its last tenth is held out."
        name = (await self._front.ask("The text file", "", hint)).strip()
        check_not_a_stream(name)
        return Path(name).stem, {"text": read_text(name, MAX_TEXT_MEGABYTES)}
