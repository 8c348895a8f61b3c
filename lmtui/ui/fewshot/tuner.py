"""Fine-tuning, on the workbench's task or on a text file."""

from datetime import datetime
from pathlib import Path
from typing import Any

from msgspec import structs

from lmtui.analysis.results import MAX_TEXT_MEGABYTES
from lmtui.files import read_text
from lmtui.host import jobs
from lmtui.models.options import DEFAULT_MASKED_MODEL
from lmtui.tuning.plan import Outcome, Plan, Step
from lmtui.ui.fewshot.workbench import Workbench


class Tuner:
    def __init__(self, bench: Workbench) -> None:
        self._bench, self._shared, self._front = bench, bench.shared, bench.front
        self.subject = ""
        """The name of the task or the text that was last tuned on."""
        self.steps: list[Step] = []
        self.outcomes: list[Outcome] = []

    async def tune(self) -> None:
        bench, options, task = self._bench, self._bench.engine.options, self._bench.task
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
        plan = Plan(steps=steps, output=folder or usual, **source)
        job = jobs.Tune(structs.replace(options, model=model, backend="torch"), plan)

        async def work() -> None:
            self.subject, self.steps, self.outcomes = subject, [], []
            async for event in self._shared.run_standalone(job):
                if isinstance(event, Step):
                    self.steps.append(event)
                else:
                    self.outcomes.append(event)
            use = "^o opens it" if model == options.model else "`lmtui classify` uses it"
            self._shared.say(f"Saved {plan.output}. {use}.", "good")

        bench.start(work, "Tuning")

    async def _ask_text(self) -> tuple[str, dict[str, Any]]:
        hint = "The model learns to continue it. Its last tenth is held out."
        path = Path((await self._front.ask("The text file", "", hint)).strip())
        return path.stem, {"text": read_text(path, MAX_TEXT_MEGABYTES)}
