"""The Pretrain view: training a small model, and previewing its checkpoints as they come."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct, structs

from lmtui.comparison.windows import sample_text
from lmtui.result import Result
from lmtui.training.plan import MAX_MEGABYTES, OBJECTIVES, Recipe
from lmtui.training.preview import PreviewCheckpoint
from lmtui.training.results import UPTURN, Preview, Setup, Snapshot, Validation
from lmtui.training.train import Pretrain
from lmtui.ui import forms
from lmtui.ui.context import AppContext
from lmtui.ui.forms import Form, FormEntry, number
from lmtui.ui.state import Persisted
from lmtui.ui.views import TrainView
from lmtui.ui.workers import WorkerGroup
from lmtui.util.errors import LmtuiError
from lmtui.util.files import check_not_a_stream, read_text, user_path

_STOP = "Stop it; it can go on later"
_TYPING_PAUSE = 0.15
_USUAL = Recipe()
_HINTS = {
    "batch": "Stretches of text in each step.",
    "context": "Tokens in each stretch.",
    "layers": "Transformer blocks.",
    "heads": "Attention heads in each block.",
    "width": "The size of a token's vector.",
    "seed": "For the first weights and the order of the data.",
}
_ENTRIES = {
    "text": FormEntry("", "The file to learn from. Empty is a short sample.", str),
    "objective": FormEntry(
        "causal", "causal for a GPT, masked for a BERT.", forms.one_of(*OBJECTIVES)
    ),
    "vocabulary": FormEntry("", "How many BPE tokens. Empty is characters.", number),
    "steps": FormEntry("", "Empty is as many as suit the text's size.", number),
    **{name: FormEntry(str(getattr(_USUAL, name)), hint, number) for name, hint in _HINTS.items()},
    "learning_rate": FormEntry(f"{_USUAL.learning_rate:g}", "At its peak.", forms.decimal),
    "dropout": FormEntry("0", "The share of activations that training drops.", forms.decimal),
}


class PretrainingRun(Struct, kw_only=True):
    """A pretraining run, as far as it has come."""

    source: str
    """The text's file, or empty for the sample."""
    folder: str
    recipe: Recipe
    setup: Setup | None = None
    checkpoints: list[Snapshot] = []
    validation: Validation | None = None
    result: Result = msgspec.field(default_factory=Result)
    """What it was measured on, and its warnings."""
    problem: str = ""


class PretrainingController:
    def __init__(self, context: AppContext, jobs: WorkerGroup, prompt: Callable[[], str]) -> None:
        self._context, self._jobs, self._prompt = context, jobs, prompt
        self._last: Persisted[PretrainingRun | None] = context.store.persist(
            "pretraining", PretrainingRun | None, None
        )
        self.form = Form(context, "recipe", _ENTRIES)
        self._previewing = WorkerGroup(context)
        self._chosen: int | None = None
        """The index of the chosen checkpoint. None follows the latest."""
        self._seed = 0
        self.preview: tuple[Snapshot, Preview] | None = None
        self.preview_problem = ""
        """Why the chosen checkpoint has no preview."""

    @property
    def last(self) -> PretrainingRun | None:
        return self._last.value

    @property
    def is_running(self) -> bool:
        return self._jobs.label is TrainView.PRETRAIN

    @property
    def checkpoint(self) -> Snapshot | None:
        if self.last is None or not self.last.checkpoints:
            return None
        return self.last.checkpoints[-1 if self._chosen is None else self._chosen]

    async def run(self) -> None:
        await self._jobs.make_way(_STOP)
        if (last := self.last) and last.checkpoints and not last.validation:
            ways = {f"Go on from step {last.checkpoints[-1].step:,}": True, "Start anew": False}
            if await self._context.choose("The last run did not finish", ways):
                self._begin(
                    PretrainingRun(source=last.source, folder=last.folder, recipe=last.recipe)
                )
                return
        await self._start_anew()

    async def set_up(self) -> None:
        await self.form.edit()
        await self._jobs.make_way(_STOP)
        await self._start_anew()

    def step(self, by: int) -> None:
        if self.last and self.checkpoint:
            at = max(self.last.checkpoints.index(self.checkpoint) + by, 0)
            self._chosen = at if at < len(self.last.checkpoints) - 1 else None
            self.update_preview()

    def sample_again(self) -> None:
        self._seed += 1
        self.update_preview()

    def update_preview(self) -> None:
        """Previews the chosen checkpoint. If a preview is running, this one follows it."""
        if self.checkpoint and not self._previewing.is_running:
            self._previewing.start(self._preview_until_current, _TYPING_PAUSE)

    async def _preview_until_current(self) -> None:
        done = None
        while checkpoint := self.checkpoint:
            prompt = self._prompt()
            excerpt = self.last.setup.excerpt if self.last and self.last.setup else ""
            if done == (done := PreviewCheckpoint(checkpoint.path, prompt, self._seed, excerpt)):
                return
            try:
                self.preview, self.preview_problem = (
                    (checkpoint, await self._context.pool.ask(done)),
                    "",
                )
            except LmtuiError as error:
                self.preview, self.preview_problem = None, str(error)

    async def _start_anew(self) -> None:
        values: dict[str, Any] = self.form.values()
        source = values.pop("text")
        source = str(user_path(source).resolve()) if source else ""
        recipe = Recipe(**values)
        folder = await self._context.ask_model_folder(
            "gpt" if recipe.objective == "causal" else "bert"
        )
        self._begin(PretrainingRun(source=source, folder=folder, recipe=recipe))

    def _begin(self, run: PretrainingRun) -> None:
        text = sample_text()
        if run.source:
            check_not_a_stream(run.source)
            text = read_text(run.source, MAX_MEGABYTES)
        options = self._context.engine.options
        plan = Pretrain(
            text=text,
            output=run.folder,
            recipe=run.recipe,
            device=options.device,
            threads=options.threads,
        )
        self._jobs.start(partial(self._train, run, plan), label=TrainView.PRETRAIN)

    def _drop_upturn_warning(self) -> None:
        """Takes it off the lines above the field, since the view has it under the curves."""
        warnings = self._context.warnings
        self._context.warnings = {t: when for t, when in warnings.items() if UPTURN not in t}

    async def _train(self, run: PretrainingRun, plan: Pretrain) -> None:
        """Trains. The last run stays on the screen until this one has begun."""
        try:
            async for event in self._context.run_standalone(plan):
                if isinstance(event, Setup):
                    run.setup, self._chosen, self.preview = event, None, None
                elif isinstance(event, Snapshot):
                    run.checkpoints.append(event)
                else:
                    run.validation = event.validation
                    run.result = Result(provenance=event.provenance, warnings=event.warnings)
                self._last.set(run)
                self.update_preview()
                self._drop_upturn_warning()
        except LmtuiError as error:
            if self.last is run:
                self._last.set(structs.replace(run, problem=str(error)))
            raise
        self._context.say(f"Saved {run.folder}.", "good")
