"""The tour and its lessons. Each step sets up a real screen, and leaves the figures to the model.

It has screens of its own, which are never saved, so it leaves the user's as they were.
"""

from typing import NamedTuple

from lmtui.decoding.settings import Settings
from lmtui.ui.actions import BaseView, Tab
from lmtui.ui.context import AppContext
from lmtui.ui.messages import Demonstrate
from lmtui.ui.models import Models
from lmtui.ui.screens import Screens
from lmtui.ui.views import CompareView as Compare
from lmtui.ui.views import FewShotView as FewShot
from lmtui.ui.views import InspectView as Inspect
from lmtui.ui.views import TrainView as Train
from lmtui.util.errors import LmtuiError, check_keys


class Writing(NamedTuple):
    settings: Settings
    limit: int | None = None


class Stop(NamedTuple):
    screen: Tab
    scene: BaseView | Writing
    text: str
    """An action's name in braces stands for its key."""


class Lesson(NamedTuple):
    title: str
    stops: tuple[Stop, ...]


_GREEDY = Writing(Settings(temperature=0.0, max_tokens=24))

LESSONS = {
    "tokens": Lesson(
        "Tokens",
        (
            Stop(
                Tab.INSPECT,
                Inspect.TOKENS,
                "A model reads tokens, not words. Type a rare word or a number, and see how it is "
                "cut. Nothing that you do in the tour is kept.",
            ),
        ),
    ),
    "decoding": Lesson(
        "The next token",
        (
            Stop(
                Tab.WRITE,
                Writing(Settings(), limit=0),
                "The model gives each possible next token a probability. Press {step} to draw one.",
            ),
            Stop(
                Tab.WRITE,
                Writing(Settings(top_p=0.9), limit=0),
                "Press {settings}, then move temperature and top-p with the arrows. The model's "
                "probabilities stay as they are; the chances of being drawn change.",
            ),
            Stop(
                Tab.WRITE,
                _GREEDY,
                "Greedy decoding takes the top token each time. Press {explore}, then ←, to see "
                "what it passed over.",
            ),
            Stop(
                Tab.WRITE,
                Writing(Settings(beams=4, max_tokens=24)),
                "Beam search keeps several texts alive, and picks the likeliest whole. Is it the "
                "greedy one?",
            ),
            Stop(
                Tab.COMPARE,
                Compare.SCORE,
                "Perplexity sums up how surprised the model is by a text. Type a sentence of your "
                "own, then a scrambled one.",
            ),
        ),
    ),
    "attention": Lesson(
        "Attention",
        (
            Stop(
                Tab.INSPECT,
                Inspect.ATTENTION,
                "Each row shows where one token looks. The causal mask hides all that comes later, "
                "so a GPT's map is a triangle. Press tab, then the arrows.",
            ),
            Stop(
                Tab.INSPECT,
                Inspect.LENS,
                "Layer by layer, what attention has gathered becomes a guess. Change the text, and "
                "find the layer where the answer first leads.",
            ),
        ),
    ),
    "bert": Lesson(
        "GPT beside BERT",
        (
            Stop(
                Tab.INSPECT,
                Inspect.FILL_MASK,
                "BERT has no causal mask, and sees both sides of a gap. Change the words after "
                "[MASK]: only its guesses move.",
            ),
            Stop(
                Tab.INSPECT,
                Inspect.VECTORS,
                "A word's vector depends on what the model has seen. Give two sentences the same "
                "start: only BERT tells the word's two uses apart.",
            ),
        ),
    ),
    "pretraining": Lesson(
        "Pretraining",
        (
            Stop(
                Tab.TRAIN,
                Train.PRETRAIN,
                "A model starts from noise, and learns by guessing the next token. Press {run}, "
                "and watch the bars sharpen. So short a text is soon learned by heart.",
            ),
        ),
    ),
    "tuning": Lesson(
        "Few-shot beside fine-tuning",
        (
            Stop(
                Tab.FEWSHOT,
                FewShot.WORKBENCH,
                "A few examples can teach a task with no training. Press tab, pick an example, and "
                "switch it off with {toggle_shot}.",
            ),
            Stop(
                Tab.TRAIN,
                Train.TUNING,
                "Fine-tuning puts the examples into the weights instead. Press {run}, and see it "
                "beside zero-shot and few-shot. On a CPU it takes minutes.",
            ),
        ),
    ),
    "preferences": Lesson(
        "Preferences",
        (
            Stop(
                Tab.WRITE,
                Writing(Settings(max_tokens=64)),
                "It is easier to judge an answer than to write one. Send /versus temperature 0.3, "
                "and press {prefer} on the side that you like better.",
            ),
            Stop(
                Tab.TRAIN,
                Train.PREFERENCES,
                "DPO makes chosen answers likelier and rejected ones less likely. Press {run}, and "
                "take the pairs that prefer short answers. On a CPU it takes minutes.",
            ),
        ),
    ),
    "steering": Lesson(
        "Steering",
        (
            Stop(
                Tab.WRITE,
                _GREEDY,
                "A mood is a direction among the model's activations. Send /steer mood -1.5, then "
                "press {run}: the prompt and the weights are the same, and the answer is not.",
            ),
        ),
    ),
}


# A model's guesses after a text's very first token are often junk, so the tour never shows them:
# a chat's template comes before its question, and a base model is given half a sentence.
_QUESTION = "Name an animal that would make a good pet."
_OPENING = "When I came home last night, my cat was sleeping on the"


class Tour:
    def __init__(self, context: AppContext, screens: Screens, models: Models) -> None:
        self._context, self._app = context, context.app
        self._screens, self._models = screens, models
        self._at: int | None = None
        self._steps: list[tuple[str, Stop]] = []
        """Each with its lesson's title."""
        self._options = context.engine.options
        """Of the model that was in use when the tour began."""

    @property
    def is_running(self) -> bool:
        return self._at is not None

    async def forward(self) -> None:
        if self._at is None:
            await self._begin(*LESSONS)
        elif self._at + 1 < len(self._steps):
            await self._show(self._at + 1)
        else:
            await self.end()
            key_of = self._app.key_of
            self._context.say(f"That was the tour. {key_of('lesson')} repeats a part of it.")

    async def lesson(self, name: str = "") -> None:
        name = name or await self._context.choose(
            "Lessons", {v.title: k for k, v in LESSONS.items()}
        )
        check_keys("The tour", [name.lower()], LESSONS, "lesson")
        await self._begin(name.lower())

    async def back(self) -> None:
        if self._at is None:
            raise LmtuiError(f"No tour is under way. {self._app.key_of('tour')} starts one.")
        await self._show(max(self._at - 1, 0))

    async def end(self) -> None:
        if self._at is not None:
            self._at, self._context.guide = None, ""
            await self._screens.leave_scratch()
            if self._context.engine.options != self._options:
                await self._models.switch(self._options)

    async def _begin(self, *names: str) -> None:
        if self._at is None:
            self._options = self._context.engine.options
            self._screens.enter_scratch()
        self._steps = [(LESSONS[n].title, stop) for n in names for stop in LESSONS[n].stops]
        await self._show(0)

    async def _show(self, at: int) -> None:
        app, (title, stop), self._at = self._app, self._steps[at], at
        controller = await self._screens.show(stop.screen)
        keys = {each.name: app.key_of(each.name) for each in self._screens.current.actions}
        self._context.guide = (
            f"Tour {at + 1}/{len(self._steps)} · {title}: {stop.text.format_map(keys)}"
        )
        if isinstance(stop.scene, BaseView):
            controller.open_view(stop.scene)
            return
        info = await self._context.engine.ready()
        if self._at == at:  # the user may have moved on while the model loaded
            prompt = _QUESTION if info.has_chat_template else _OPENING
            controller.receive(Demonstrate(prompt, *stop.scene))
