"""Fine-tuning: on the workbench's task, on a text file, or on preferences."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct, structs

from lmtui.comparison.results import MAX_TEXT_MEGABYTES
from lmtui.models.options import DEFAULT_MASKED_MODEL
from lmtui.result import Result
from lmtui.text.figures import count
from lmtui.training.jobs import Tune
from lmtui.training.plan import Plan
from lmtui.training.preferences import Preference, read_preferences
from lmtui.training.results import Outcome, Step, Tuned
from lmtui.ui.actions import Tab
from lmtui.ui.state import Persisted
from lmtui.ui.views import TrainView
from lmtui.util.errors import LmtuiError
from lmtui.util.files import check_not_a_stream, read_text

if TYPE_CHECKING:
    from lmtui.ui.train.trainer import Trainer

_PAIRS_A_STEP = 4

_Subject = tuple[str, dict[str, Any]]
"""Its name, and the fields of `Plan` that give it."""


class Tuning(Struct, kw_only=True):
    """A tuning run, as far as it has come."""

    subject: str = ""
    """The name of the task, the text or the pairs."""
    model: str = ""
    steps: list[Step] = []
    outcomes: list[Outcome] = []
    result: Result = msgspec.field(default_factory=Result)
    """What it was measured on, and its warnings."""
    folder: str = ""
    """Where the tuned model is, once it is saved."""
    problem: str = ""
    """Why it ended early. After a failed save, this says where the model went."""


class Tuner:
    def __init__(self, trainer: "Trainer") -> None:
        self._trainer, self._context, self._app = trainer, trainer.context, trainer.app
        self._kept = self._context.store.persist("tuning", Tuning, Tuning())
        self._unfinished: Persisted[Tune | None] = self._context.store.persist(
            "unfinished-tuning", Tune | None, None
        )

    @property
    def last(self) -> Tuning:
        return self._kept.value

    async def tune(self, on_preferences: bool = False) -> None:
        await self._trainer.make_way()
        if (job := self._unfinished.value) and not on_preferences:
            ways = {
                f"Go on with {self.last.subject} from its checkpoint": True,
                "Start anew": False,
            }
            if await self._context.choose("The last run did not finish", ways):
                self._begin(job, self.last.subject)
                return
        options = self._context.engine.options
        if on_preferences:
            model, (name, fields) = options.model, await self._pairs()
        else:
            model, (name, fields) = await self._choose_subject(options.model)
        usual = 20 if "preferences" in fields else 60
        steps = await self._context.ask_number("Training steps", usual, 1_000_000)
        folder = await self._context.ask_model_folder(f"{name}-tuned")
        plan = Plan(steps=steps, output=folder, **fields)
        self._begin(Tune(options.with_model(model).on("torch"), plan), name)

    async def _choose_subject(self, model: str) -> tuple[str, _Subject]:
        task, own = self._app.controller_of(Tab.FEWSHOT).task, Path(model).name
        ways = {f"On the task {task.name}: LoRA on {own}": "task"}
        if task.labels:
            ways[f"On the task {task.name}: a classification head on BERT"] = "head"
        ways[f"On a text file: LoRA on {own}"] = "text"
        ways[f"On preferences: DPO on {own}"] = "pairs"
        way = await self._context.choose("Fine-tune", ways)
        if way in ("task", "head"):
            return DEFAULT_MASKED_MODEL if way == "head" else model, (task.name, {"task": task})
        return model, await self._text() if way == "text" else await self._pairs()

    async def _text(self) -> _Subject:
        hint = "The model learns to continue it. Its last tenth is held out."
        name = (await self._app.ask("The text file", "", hint)).strip()
        check_not_a_stream(name)
        return Path(name).stem, {"text": read_text(name, MAX_TEXT_MEGABYTES)}

    async def _pairs(self) -> _Subject:
        self._trainer.pairs.refresh()
        pairs: list[Preference] = self._trainer.pairs.listed
        ways = {f"Your own {count(len(pairs), 'pair')}": "preferences"} if pairs else {}
        ways["lmtui's pairs that prefer short answers"] = "short-answers"
        ways["A file with prompt, chosen and rejected…"] = ""
        name = await self._context.choose("Learn which preferences?", ways)
        if name != "preferences":
            name = name or (await self._app.ask("The file of pairs")).strip()
            check_not_a_stream(name)
            pairs = read_preferences(name)
        return Path(name).stem, {"preferences": pairs, "batch": _PAIRS_A_STEP}

    def _begin(self, job: Tune, subject: str) -> None:
        tuning = Tuning(subject=subject, model=job.options.model)
        self._trainer.start(partial(self._run, job, tuning), TrainView.TUNING)

    async def _run(self, job: Tune, tuning: Tuning) -> None:
        """The last run's table stays until this one has a row."""
        try:
            async for event in self._context.run_standalone(job):
                if isinstance(event, Step):
                    tuning.steps.append(event)
                elif isinstance(event, Tuned):
                    tuning.result = Result(provenance=event.provenance, warnings=event.warnings)
                else:
                    tuning.outcomes.append(event)
                if self.last is not tuning:
                    self._unfinished.set(job)
                self._kept.set(tuning)
        except LmtuiError as error:
            if self.last is tuning:
                self._kept.set(structs.replace(tuning, problem=str(error)))
            raise
        self._kept.set(structs.replace(tuning, folder=job.plan.output))
        self._unfinished.set(None)
        use = "`lmtui classify` uses it"
        if job.options.model != DEFAULT_MASKED_MODEL:
            pairs = job.plan.preferences
            self._trainer.gains.take_up(job.plan.output, pairs[-1].question if pairs else "")
            use = f"The view '{TrainView.GAINS}' sets it beside its base"
        self._context.say(f"Saved {Path(job.plan.output).name}. {use}.", "good")
