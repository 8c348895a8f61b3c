"""The Train screen's controller. One run trains at a time."""

from collections.abc import Awaitable, Callable
from functools import partial

from msgspec import structs

from lmtui.ui.actions import Outcome
from lmtui.ui.context import AppContext
from lmtui.ui.controller import Controller
from lmtui.ui.messages import ScreenMessage, StartTuning
from lmtui.ui.train.pretraining import PretrainingController
from lmtui.ui.train.tuning import GainsController, PreferencesController, TuningController
from lmtui.ui.views import TrainView
from lmtui.ui.workers import WorkerGroup
from lmtui.util.errors import LmtuiError


class TrainController(Controller[TrainView]):
    VIEWS = tuple(TrainView)

    def __init__(self, context: AppContext) -> None:
        super().__init__(context)
        self.work = WorkerGroup(context, busy="A model is training")
        self.work.on_start = self._show_training
        self._prompts = context.store.persist("train-prompts", dict[str, str], dict[str, str]())
        prompt = partial(self.prompt, TrainView.PRETRAIN)
        self.pretraining = PretrainingController(context, self.work, prompt)
        self.preferences = PreferencesController(context)
        self.gains = GainsController(context, self._prompts)
        self.tuning = TuningController(context, self.work, self.preferences, self.gains)
        self.offered = self.prompt(self.view)

    @property
    def is_empty(self) -> bool:
        """Whether the open view has nothing to show, and nothing is training."""
        shown = {
            TrainView.PRETRAIN: self.pretraining.last,
            TrainView.TUNING: self.tuning.last.outcomes,
            TrainView.PREFERENCES: self.preferences.pairs or self.preferences.problem,
        }
        return not shown.get(self.view) and not self.work.is_running

    async def demonstrate(self) -> None:
        """Starts the one run that the open view offers while it is empty."""
        if self.view is TrainView.PRETRAIN:
            await self.pretraining.run()
        else:
            await self.tuning.demonstrate(on_preferences=self.view is TrainView.PREFERENCES)

    def prompt(self, view: TrainView) -> str:
        return self._prompts.value.get(view, "")

    def receive(self, message: ScreenMessage) -> Outcome:
        return self.tuning.run() if isinstance(message, StartTuning) else super().receive(message)

    def open_view(self, view: TrainView) -> None:
        self.offered = self.prompt(view)
        super().open_view(view)

    def wake(self) -> None:
        if self.view is TrainView.PRETRAIN:
            self.pretraining.update_preview()
        elif self.view is TrainView.PREFERENCES:
            self.preferences.refresh()

    def edited(self, text: str) -> None:
        self._prompts.set(self._prompts.value | {self.view: text})
        if self.view is TrainView.PRETRAIN:
            self.pretraining.update_preview()

    def submit(self, text: str) -> bool:
        if self.view is TrainView.PRETRAIN:
            self.pretraining.sample_again()
        return False

    def stop(self) -> None:
        super().stop()
        self.gains.work.cancel()

    async def run(self) -> None:
        if self.view is TrainView.PRETRAIN:
            await self.pretraining.run()
        else:
            await self.tuning.run(on_preferences=self.view is TrainView.PREFERENCES)

    async def settings(self) -> None:
        if self.view is TrainView.PRETRAIN:
            await self.pretraining.set_up()
        else:
            await self.run()

    async def use(self, load: Callable[[str], Awaitable[None]]) -> None:
        folder = self.tuning.last.folder
        if self.view is TrainView.PRETRAIN:
            folder = checkpoint.path if (checkpoint := self.pretraining.checkpoint) else ""
        if not folder:
            raise LmtuiError(f"No model has been trained here. Press {self.app.key_of('run')}.")
        if self.view is not TrainView.PRETRAIN and (last := self.tuning.last).is_adapter:
            now = self.engine.options
            base = now if now.model == last.model else now.with_model(last.model).on("auto")
            await self.engine.switch(structs.replace(base, adapter=folder))
        else:
            await load(folder)
        self.context.say(f"Every screen now uses {folder}.", "good")

    def _show_training(self) -> None:
        if isinstance(view := self.work.label, TrainView):
            self.open_view(view)
