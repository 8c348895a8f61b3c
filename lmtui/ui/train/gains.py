"""A tuned model beside its base, on one prompt."""

from typing import TYPE_CHECKING

from msgspec import Struct

from lmtui.decoding.settings import Settings
from lmtui.training.jobs import MeasureGains
from lmtui.training.results import Gains
from lmtui.ui.context import WorkerGroup
from lmtui.ui.views import TrainView
from lmtui.util.errors import LmtuiError
from lmtui.util.files import user_path

if TYPE_CHECKING:
    from lmtui.ui.train.trainer import Trainer

_SETTINGS = Settings(temperature=0.0, max_tokens=64)
"""Greedy, so that the answers differ only by the tuning."""


class Compared(Struct, frozen=True):
    folder: str = ""
    gains: Gains | None = None


class BeforeAndAfter:
    def __init__(self, trainer: "Trainer") -> None:
        self._trainer, self._context = trainer, trainer.context
        self._kept = trainer.context.store.persist("gains", Compared, Compared())
        self.work = WorkerGroup(trainer.context)
        self._is_due = False

    @property
    def last(self) -> Compared:
        return self._kept.value

    def take_up(self, folder: str, prompt: str = "") -> None:
        """It answers once its view is opened. A prompt of the user's own stays."""
        self._kept.set(Compared(folder))
        self._trainer.set_prompt(TrainView.GAINS, self._trainer.prompt(TrainView.GAINS) or prompt)
        self._is_due = True

    def wake(self) -> None:
        if self._is_due and self._trainer.prompt(TrainView.GAINS):
            self.answer()

    async def choose_model(self) -> None:
        hint = "A folder that was fine-tuned here or by `lmtui tune`."
        name = await self._context.app.ask("The tuned model", self.last.folder, hint)
        self.take_up(str(user_path(name.strip()).resolve()))
        self.wake()

    def answer(self) -> None:
        folder, prompt = self.last.folder, self._trainer.prompt(TrainView.GAINS)
        if not folder:
            key = self._context.app.key_of("settings")
            raise LmtuiError(f"Fine-tune a model first, or press {key} to name one.")
        if not prompt.strip():
            raise LmtuiError("Type a prompt for both models.")
        options = self._context.engine.options.with_model(folder).on("torch")

        async def work() -> None:
            job = MeasureGains(prompt, options, _SETTINGS)
            async for gains in self._context.run_standalone(job):
                self._kept.set(Compared(folder, gains))

        self._is_due = False
        self.work.start(work)
