"""The views Fine-tune and Preferences, and a tuned model beside its base."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, structs

from lmtui.comparison.windows import MAX_TEXT_MEGABYTES
from lmtui.data.conversations import read_conversations
from lmtui.data.sniffing import holds_conversations
from lmtui.decoding.settings import Settings
from lmtui.models import adapter
from lmtui.models.options import DEFAULT_MASKED_MODEL, ModelOptions
from lmtui.render import training
from lmtui.render.lines import Line, paragraph
from lmtui.result import Result
from lmtui.tasks.building import Question
from lmtui.text.figures import count
from lmtui.training import kept_preferences
from lmtui.training.gains import MeasureGains
from lmtui.training.plan import Plan
from lmtui.training.preferences import Preference, read_preferences
from lmtui.training.results import Gains, Outcome, Step, Tuned
from lmtui.training.train import Tune
from lmtui.ui.context import AppContext
from lmtui.ui.messages import CurrentTask, OpenVersus
from lmtui.ui.state import Persisted
from lmtui.ui.views import TrainView
from lmtui.ui.workers import WorkerGroup
from lmtui.util.errors import LmtuiError, shortened
from lmtui.util.files import check_not_a_stream, read_text, user_path

_GREEDY = Settings(temperature=0.0, max_tokens=64)
"""For both models, so that their answers differ only by the tuning."""
_ROWS_A_STEP = 4
_GAINS_PROMPT = "Before and after"
"""Its key among the stored prompts."""

_Subject = tuple[str, dict[str, Any]]
"""Its name, and the fields of `Plan` that give it."""


class PreferencesController:
    """Lists the preferences that the user has given in Write."""

    def __init__(self, context: AppContext) -> None:
        self._context = context
        self.pairs: list[Preference] = []
        self.problem = ""

    def refresh(self) -> None:
        try:
            self.pairs, self.problem = kept_preferences.read(self._context.preferences_dir), ""
        except LmtuiError as error:
            self.pairs, self.problem = [], str(error)

    def show(self, row: int) -> None:
        self._context.app.show("A preference", partial(training.preference, self._at(row)))

    async def delete(self, row: int) -> None:
        pair = self._at(row)
        await self._context.confirm(
            f"Delete the pair for '{shortened(pair.question)}'?", "Delete it"
        )
        kept_preferences.remove(self._context.preferences_dir, pair)
        self.refresh()

    def _at(self, row: int) -> Preference:
        if row >= len(self.pairs):
            raise LmtuiError("No preference is kept yet.")
        return self.pairs[row]


class GainsState(Struct, frozen=True):
    folder: str = ""
    gains: Gains | None = None
    base: str = ""
    """The model that was tuned, if that was done here."""


class GainsController:
    """Sets a tuned model beside its base, on one prompt."""

    def __init__(self, context: AppContext, prompts: Persisted[dict[str, str]]) -> None:
        self._context, self._prompts = context, prompts
        self._last = context.store.persist("gains", GainsState, GainsState())
        self.work = WorkerGroup(context)

    @property
    def last(self) -> GainsState:
        return self._last.value

    @property
    def _prompt(self) -> str:
        return self._prompts.value.get(_GAINS_PROMPT, "")

    def select(self, folder: str, prompt: str = "", base: str = "") -> None:
        """Selects a tuned model, and suggests a prompt. A prompt of the user's stays."""
        self._last.set(GainsState(folder, base=base))
        self._prompts.set(self._prompts.value | {_GAINS_PROMPT: self._prompt or prompt})

    async def open_versus(self) -> None:
        """Has the loaded model and the tuned one answer side by side, in Write."""
        folder, prompt = await self._ask(self.last.folder)
        now = self._context.engine.options
        rival: ModelOptions | None = now.with_model(folder)
        if now.adapter == folder:
            rival = structs.replace(now, adapter=None)
        elif now.model == folder:
            rival = now.with_model(self.last.base) if self.last.base else None
        await self._context.app.send(OpenVersus(rival, prompt))

    async def show(self) -> None:
        """Shows how much likelier tuning has made each token of both models' answers."""
        folder, prompt = await self._ask("")
        options = self._context.engine.options.with_model(folder).on("torch")

        async def work() -> None:
            if (gains := self.last.gains) is None or gains.prompt != prompt:
                job = MeasureGains(Question(text=prompt), options, _GREEDY)
                async for gains in self._context.run_standalone(job):
                    if folder == self.last.folder:  # or else a newer model was tuned meanwhile
                        self._last.set(structs.replace(self.last, gains=gains))
            assert gains is not None
            self._context.app.show("What tuning changed", partial(_gains_page, gains))

        self.work.start(work)

    async def _ask(self, folder: str) -> tuple[str, str]:
        """Asks for a prompt, and first for the tuned model's folder unless that is given."""
        ask = self._context.ask_until_valid
        if not folder:
            hint = "A folder that was fine-tuned here or by `lmtui tune`."
            folder = await ask("The tuned model", _folder, self.last.folder, hint)
        if folder != self.last.folder:
            self.select(folder)
        prompt = await ask("A prompt for both models", _not_blank, self._prompt)
        self._prompts.set(self._prompts.value | {_GAINS_PROMPT: prompt})
        return folder, prompt


def _folder(name: str) -> str:
    if not name.strip() or not os.path.isdir(path := user_path(name.strip())):  # noqa: PTH112
        raise LmtuiError(f"'{name.strip()}' is not a folder.")
    return str(path.resolve())


def _not_blank(prompt: str) -> str:
    if not prompt.strip():
        raise LmtuiError("Type a prompt for both models.")
    return prompt


def _gains_page(gains: Gains, width: int) -> list[Line]:
    warned = [line for each in gains.warnings for line in paragraph(f"! {each}", width, "warn")]
    return [*training.gains(gains, width), *warned, *paragraph(gains.provenance.summary, width)]


class TuningRun(Struct, kw_only=True):
    """A tuning run, as far as it has come."""

    subject: str = ""
    """The name of the task, the text or the pairs."""
    model: str = ""
    steps: list[Step] = []
    outcomes: list[Outcome] = []
    result: Result = msgspec.field(default_factory=Result)
    """What it was measured on, and its warnings."""
    is_adapter: bool = False
    """Whether the folder holds only a LoRA, which goes on `model`."""
    folder: str = ""
    """Where the tuned model is, once it is saved."""
    problem: str = ""
    """Why it ended early. After a failed save, this says where the model went."""


class TuningController:
    def __init__(
        self,
        context: AppContext,
        jobs: WorkerGroup,
        preferences: PreferencesController,
        gains: GainsController,
    ) -> None:
        self._context, self._jobs = context, jobs
        self._preferences, self._gains = preferences, gains
        self._last = self._context.store.persist("tuning", TuningRun, TuningRun())
        self._unfinished: Persisted[Tune | None] = self._context.store.persist(
            "unfinished-tuning", Tune | None, None
        )

    @property
    def last(self) -> TuningRun:
        return self._last.value

    @property
    def is_running(self) -> bool:
        return self._jobs.label is TrainView.TUNING

    async def run(self, on_preferences: bool = False) -> None:
        await self._jobs.make_way("Stop it; it can go on later")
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
        steps = await self._context.ask_number("Training steps", _usual_steps(fields), 1_000_000)
        await self._start(model, (name, fields), steps)

    async def demonstrate(self, on_preferences: bool) -> None:
        """Tunes on the pairs that prefer short answers, or else on the workbench's task."""
        await self._jobs.make_way("Stop it; it can go on later")
        if on_preferences:
            subject = _pairs_subject("short-answers")
        else:
            task = self._context.app.reply_to(CurrentTask())
            subject = (task.name, {"task": task})
        await self._start(self._context.engine.options.model, subject, _usual_steps(subject[1]))

    async def _start(self, model: str, subject: _Subject, steps: int) -> None:
        options, (name, fields) = self._context.engine.options, subject
        folder = await self._context.ask_model_folder(f"{name}-tuned")
        plan = Plan(steps=steps, output=folder, **fields)
        template = options.chat_template if model == options.model else None
        options = structs.replace(options.with_model(model), chat_template=template)
        self._begin(Tune(options.on("torch"), plan), name)

    async def _choose_subject(self, model: str) -> tuple[str, _Subject]:
        task, own = self._context.app.reply_to(CurrentTask()), Path(model).name
        ways = {f"On the task {task.name}: LoRA on {own}": "task"}
        if task.labels:
            ways[f"On the task {task.name}: a classification head on BERT"] = "head"
        ways[f"On a text file: LoRA on {own}"] = "text"
        ways[f"On preferences: DPO on {own}"] = "pairs"
        ways[f"On a file of conversations: LoRA on {own}"] = "chats"
        way = await self._context.choose("Fine-tune", ways)
        if way == "chats":
            hint = "Messages, ShareGPT, Alpaca, or prompts and completions. A fifth is held out."
            return model, await self._context.ask_until_valid("The file", _chats_subject, hint=hint)
        if way in ("task", "head"):
            return DEFAULT_MASKED_MODEL if way == "head" else model, (task.name, {"task": task})
        return model, await self._text() if way == "text" else await self._pairs()

    async def _text(self) -> _Subject:
        hint = "The model learns to continue it. Its last tenth is held out."
        return await self._context.ask_until_valid("The text file", _text_subject, hint=hint)

    async def _pairs(self) -> _Subject:
        self._preferences.refresh()
        pairs = self._preferences.pairs
        ways = {f"Your own {count(len(pairs), 'pair')}": "preferences"} if pairs else {}
        ways["lmtui's pairs that prefer short answers"] = "short-answers"
        ways["A file with prompt, chosen and rejected…"] = ""
        name = await self._context.choose("Learn which preferences?", ways)
        if name == "preferences":
            return name, {"preferences": pairs, "batch": _ROWS_A_STEP}
        if name:
            return _pairs_subject(name)
        return await self._context.ask_until_valid("The file of pairs", _pairs_subject)

    def _begin(self, job: Tune, subject: str) -> None:
        tuning = TuningRun(subject=subject, model=job.options.model)
        self._jobs.start(partial(self._run, job, tuning), label=TrainView.TUNING)

    async def _run(self, job: Tune, tuning: TuningRun) -> None:
        """Trains. The last run's table stays until this one has a row."""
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
                self._last.set(tuning)
        except LmtuiError as error:
            if self.last is tuning:
                self._last.set(structs.replace(tuning, problem=str(error)))
            raise
        is_adapter = (Path(job.plan.output) / adapter.CONFIG).exists()
        self._last.set(structs.replace(tuning, folder=job.plan.output, is_adapter=is_adapter))
        self._unfinished.set(None)
        use = "`lmtui classify` uses it"
        if job.options.model != DEFAULT_MASKED_MODEL:
            pairs = job.plan.preferences
            self._gains.select(job.plan.output, pairs[-1].question if pairs else "", tuning.model)
            use = f"{self._context.app.key_of('versus_base')} sets it beside its base"
        self._context.say(f"Saved {Path(job.plan.output).name}. {use}.", "good")


def _usual_steps(fields: dict[str, Any]) -> int:
    return 20 if "preferences" in fields else 60


def _text_subject(name: str) -> _Subject:
    check_not_a_stream(name := name.strip())
    if holds_conversations(name):
        return _chats_subject(name)
    return Path(name).stem, {"text": read_text(name, MAX_TEXT_MEGABYTES)}


def _chats_subject(name: str) -> _Subject:
    check_not_a_stream(name := name.strip())
    return Path(name).stem, {"conversations": read_conversations(name), "batch": _ROWS_A_STEP}


def _pairs_subject(name: str) -> _Subject:
    check_not_a_stream(name := name.strip())
    return Path(name).stem, {"preferences": read_preferences(name), "batch": _ROWS_A_STEP}
