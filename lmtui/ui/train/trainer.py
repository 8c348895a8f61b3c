"""The Train screen as the app sees it. One run trains at a time."""

from collections.abc import Awaitable, Callable

from lmtui.ui.context import AppContext, Work
from lmtui.ui.controller import Controller
from lmtui.ui.train.gains import BeforeAndAfter
from lmtui.ui.train.pairs import Pairs
from lmtui.ui.train.pretrainer import Pretrainer
from lmtui.ui.train.tuner import Tuner
from lmtui.ui.views import TrainView
from lmtui.util.errors import LmtuiError


class Trainer(Controller[TrainView]):
    VIEWS = tuple(TrainView)
    pretrainer: Pretrainer
    tuner: Tuner
    pairs: Pairs
    gains: BeforeAndAfter

    def __init__(self, context: AppContext) -> None:
        super().__init__(context)
        self._training: TrainView | None = None
        self._prompts = context.store.persist("train-prompts", dict[str, str], dict[str, str]())
        self.pretrainer, self.tuner = Pretrainer(self), Tuner(self)
        self.pairs, self.gains = Pairs(context), BeforeAndAfter(self)
        self.offered = self.prompt(self.view)

    def prompt(self, view: TrainView) -> str:
        return self._prompts.value.get(view, "")

    def set_prompt(self, view: TrainView, text: str) -> None:
        self._prompts.set(self._prompts.value | {view: text})

    def is_training(self, view: TrainView) -> bool:
        return self.work.is_running and self._training is view

    async def make_way(self) -> None:
        if self.work.is_running:
            await self.context.confirm("A model is training", "Stop it; it can go on later")

    def start(self, work: Work, view: TrainView) -> None:
        self._training = view
        self.work.start(work)
        self.open_view(view)

    def open_view(self, view: TrainView) -> None:
        self.offered = self.prompt(view)
        super().open_view(view)

    def wake(self) -> None:
        if self.view is TrainView.PRETRAIN:
            self.pretrainer.look()
        elif self.view is TrainView.PREFERENCES:
            self.pairs.refresh()
        elif self.view is TrainView.GAINS:
            self.gains.wake()

    def edited(self, text: str) -> None:
        self.set_prompt(self.view, text)
        if self.view is TrainView.PRETRAIN:
            self.pretrainer.look()

    def submit(self, text: str) -> bool:
        if self.view is TrainView.PRETRAIN:
            self.pretrainer.sample_again()
        elif self.view is TrainView.GAINS:
            self.gains.answer()
        return False

    def stop(self) -> None:
        super().stop()
        self.gains.work.cancel()

    async def run(self) -> None:
        if self.view is TrainView.PRETRAIN:
            await self.pretrainer.run()
        elif self.view is TrainView.GAINS:
            self.gains.answer()
        else:
            await self.tuner.tune(on_preferences=self.view is TrainView.PREFERENCES)

    async def settings(self) -> None:
        if self.view is TrainView.PRETRAIN:
            await self.pretrainer.set_up()
        elif self.view is TrainView.GAINS:
            await self.gains.choose_model()
        else:
            await self.run()

    async def use(self, load: Callable[[str], Awaitable[None]]) -> None:
        folder = self.tuner.last.folder
        if self.view is TrainView.PRETRAIN:
            folder = checkpoint.path if (checkpoint := self.pretrainer.checkpoint) else ""
        if not folder:
            raise LmtuiError(f"No model has been trained here. Press {self.app.key_of('run')}.")
        await load(folder)
        self.context.say(f"Every screen now uses {folder}.", "good")
