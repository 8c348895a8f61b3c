"""The tour's lessons. Each step sets up a real screen, and leaves the figures to the model."""

from typing import NamedTuple

from lmtui.decoding.settings import Settings
from lmtui.ui.actions import BaseView, Tab
from lmtui.ui.views import CompareView as Compare
from lmtui.ui.views import FewShotView as FewShot
from lmtui.ui.views import InspectView as Inspect
from lmtui.ui.views import TrainView as Train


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
