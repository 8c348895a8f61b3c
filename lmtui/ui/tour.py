"""The tour and its lessons. Each step sets up a real screen, and leaves the figures to the model.

It has screens of its own, which are never saved, so it leaves the user's as they were.
"""

from typing import NamedTuple

from lmtui.decoding.settings import Settings
from lmtui.text.attachments import AttachedFile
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
    has_file: bool = False


class Stop(NamedTuple):
    screen: Tab
    scene: BaseView | Writing | None
    """None leaves the screen as the step before had it."""
    text: str
    """What to try. An action's name in braces stands for its key."""
    seen: str
    """What that should show."""


class Lesson(NamedTuple):
    title: str
    stops: tuple[Stop, ...]


_GREEDY = Writing(Settings(temperature=0.0, max_tokens=24))
_SAMPLED = Writing(Settings(temperature=0.7, seed=1, max_tokens=32))
_ON_A_FILE = Writing(Settings(temperature=0.0, max_tokens=24), has_file=True)

TOUR = Lesson(
    "Write",
    (
        Stop(
            Tab.WRITE,
            Writing(Settings(), limit=0),
            "A model writes one token at a time. Press {step} a few times.",
            "the chances of the next token, and one drawn from them.",
        ),
        Stop(
            Tab.WRITE,
            _GREEDY,
            "Branch: press {explore}, ← to a word, then 2 for the second choice.",
            "another ending from there. The first stays in /tree.",
        ),
        Stop(
            Tab.WRITE,
            _SAMPLED,
            "What if? Send /what-if temperature 1.5 to replay the same luck.",
            "marks on the tokens that would have been different.",
        ),
        Stop(
            Tab.WRITE,
            _ON_A_FILE,
            "This question came with a file. Type @ to attach one of your own.",
            "the file folded to a line, and an answer from it.",
        ),
        Stop(
            Tab.WRITE,
            _ON_A_FILE,
            "Why did it say that? Press {attribute} for the answer's sources.",
            "the file's sentences, ranked by how much each mattered.",
        ),
    ),
)

LESSONS = {
    "tokens": Lesson(
        "Tokens",
        (
            Stop(
                Tab.INSPECT,
                Inspect.TOKENS,
                "A model reads tokens, not words. Type a common word, then a rare one.",
                "one token for the first, and several for the second.",
            ),
            Stop(
                Tab.INSPECT,
                Inspect.TOKENS,
                "Type one word twice with a space between, and then a long number.",
                "two ids for the one word, since a space is part of a token.",
            ),
        ),
    ),
    "decoding": Lesson(
        "The next token",
        (
            Stop(
                Tab.WRITE,
                Writing(Settings(top_p=0.9), limit=0),
                "Press {settings}, then move temperature and top-p with the arrows.",
                "the chances of a draw change, while the model's own stay.",
            ),
            Stop(
                Tab.WRITE,
                _GREEDY,
                "Greedy decoding takes the top token each time. Press {run}.",
                "the very same answer, since nothing is drawn.",
            ),
            Stop(
                Tab.WRITE,
                Writing(Settings(beams=4, max_tokens=24)),
                "Beam search keeps four texts alive. Go back with {tour_back} to compare.",
                "the likeliest whole text, which need not be the greedy one.",
            ),
            Stop(
                Tab.COMPARE,
                Compare.SCORE,
                "Perplexity sums up surprise. Type a sentence, then a scrambled one.",
                "a far higher perplexity for the second.",
            ),
        ),
    ),
    "what-if": Lesson(
        "What if",
        (
            Stop(
                Tab.WRITE,
                _SAMPLED,
                "Press {run} for an answer with another seed.",
                "other words, though you changed nothing. That is chance.",
            ),
            Stop(
                Tab.WRITE,
                _SAMPLED,
                "Now hold the chance still. Send /what-if temperature 1.1.",
                "a mark on each token that this change alone would alter.",
            ),
            Stop(
                Tab.WRITE,
                _SAMPLED,
                "Send /what-if system Be rude. Then press {follow} on the first mark.",
                "the other answer, which parts from this one just there.",
            ),
        ),
    ),
    "attention": Lesson(
        "Attention",
        (
            Stop(
                Tab.INSPECT,
                Inspect.ATTENTION,
                "Each row shows where one token looks. Press tab, then the arrows.",
                "a triangle: the causal mask hides all that comes later.",
            ),
            Stop(
                Tab.INSPECT,
                Inspect.LENS,
                "The lens reads a guess from each layer. Look down the rows.",
                "the answer take the lead only in the later layers.",
            ),
        ),
    ),
    "bert": Lesson(
        "GPT beside BERT",
        (
            Stop(
                Tab.INSPECT,
                Inspect.FILL_MASK,
                "BERT sees both sides of a gap. Change the words after [MASK].",
                "BERT's guesses move, and the GPT's stay.",
            ),
            Stop(
                Tab.INSPECT,
                Inspect.VECTORS,
                "Give two sentences the same start, up to the word on the first line.",
                "that only BERT tells the word's two uses apart.",
            ),
        ),
    ),
    "pretraining": Lesson(
        "Pretraining",
        (
            Stop(
                Tab.TRAIN,
                Train.PRETRAIN,
                "A model starts from noise, and learns by guessing. Press enter.",
                "both losses fall, and the flat bars sharpen.",
            ),
            Stop(
                Tab.TRAIN,
                None,
                "Type 'th', then step through the checkpoints with ↑ and ↓.",
                "'e' rise. One page teaches pairs of letters, not words.",
            ),
            Stop(
                Tab.TRAIN,
                None,
                "Press {settings}, set the steps to 400, and run it again.",
                "validation loss turn upward: it learns the page by heart.",
            ),
        ),
    ),
    "tuning": Lesson(
        "Few-shot beside fine-tuning",
        (
            Stop(
                Tab.FEWSHOT,
                FewShot.WORKBENCH,
                "Examples teach a task with no training. Press tab, and switch one off with "
                "{toggle_shot}.",
                "the labels' probabilities move.",
            ),
            Stop(
                Tab.TRAIN,
                Train.TUNING,
                "Fine-tuning puts the examples into the weights. Press enter; on a CPU it takes "
                "minutes.",
                "its accuracy beside few-shot's, from a far shorter prompt.",
            ),
        ),
    ),
    "preferences": Lesson(
        "Preferences",
        (
            Stop(
                Tab.WRITE,
                Writing(Settings(max_tokens=64)),
                "Judging is easier than writing. Send /versus temperature 0.3, and press {prefer}"
                " on the better side.",
                "your choice kept as a pair, for the next step.",
            ),
            Stop(
                Tab.TRAIN,
                Train.PREFERENCES,
                "DPO learns from such pairs. Press {run}, and take those that prefer short "
                "answers; on a CPU it takes minutes.",
                "the margin of chosen over rejected answers grow.",
            ),
        ),
    ),
    "steering": Lesson(
        "Steering",
        (
            Stop(
                Tab.WRITE,
                _GREEDY,
                "A mood is a direction among the activations. Send /steer mood -1.5, then press "
                "{run}.",
                "a gloomier answer, from the same prompt and weights.",
            ),
            Stop(
                Tab.WRITE,
                None,
                "Send /steer mood 6, and press {run} again.",
                "the text fall apart: too strong a vector drowns the prompt.",
            ),
        ),
    ),
}


# A model's guesses after a text's very first token are often junk, so the tour never shows them:
# a chat's template comes before its question, and a base model is given half a sentence.
_QUESTION = "Name an animal that would make a good pet."
_OPENING = "When I came home last night, my cat was sleeping on the"
_ABOUT_THE_FILE = "How long does the crossing take in winter?"
_AFTER_THE_FILE = "In winter the crossing takes"


class Tour:
    def __init__(self, context: AppContext, screens: Screens, models: Models) -> None:
        self._context, self._app = context, context.app
        self._screens, self._models = screens, models
        self._at: int | None = None
        self._lesson = TOUR
        self._options = context.engine.options
        """Of the model that was in use when the tour began."""

    @property
    def is_running(self) -> bool:
        return self._at is not None

    async def forward(self) -> None:
        if self._at is None:
            await self._begin(TOUR)
        elif self._at + 1 < len(self._lesson.stops):
            await self._show(self._at + 1)
        else:
            await self.end()
            taken = "tour" if self._lesson is TOUR else "lesson"
            self._context.say(f"That was the {taken}. {self._app.key_of('lesson')} teaches more.")

    async def lesson(self, name: str = "") -> None:
        name = name or await self._context.choose(
            "Lessons", {v.title: k for k, v in LESSONS.items()}
        )
        check_keys("The tour", [name.lower()], LESSONS, "lesson")
        await self._begin(LESSONS[name.lower()])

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

    async def _begin(self, lesson: Lesson) -> None:
        if self._at is None:
            self._options = self._context.engine.options
            self._screens.enter_scratch()
        self._lesson = lesson
        await self._show(0)

    async def _show(self, at: int) -> None:
        app, (title, stops), self._at = self._app, self._lesson, at
        screen, scene, text, seen = stops[at]
        controller = await self._screens.show(screen)
        keys = {each.name: app.key_of(each.name) for each in self._screens.current.actions}
        title = "Tour" if self._lesson is TOUR else title
        self._context.guide = (
            f"{title} {at + 1}/{len(stops)} · {text.format_map(keys)}\nYou should see {seen}"
        )
        if isinstance(scene, BaseView):
            controller.open_view(scene)
        elif scene:
            info = await self._context.engine.ready()
            if self._at == at and self._lesson.stops is stops:  # or else the user has moved on
                controller.receive(_demonstration(scene, info.has_chat_template))


def _demonstration(scene: Writing, is_chat: bool) -> Demonstrate:
    if not scene.has_file:
        return Demonstrate(_QUESTION if is_chat else _OPENING, scene.settings, scene.limit)
    from lmtui.comparison.windows import sample_text

    text, file = _ABOUT_THE_FILE if is_chat else _AFTER_THE_FILE, sample_text()
    return Demonstrate(text, scene.settings, scene.limit, (AttachedFile("ferry.txt", file),))
