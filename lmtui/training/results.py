"""What training reports. These are also the fields of `--json`."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from lmtui.decoding.events import Guess
from lmtui.result import Result
from lmtui.util.errors import LmtuiError

TUNING_RECORD = "tuning.json"
PRETRAINING_RECORD = "pretraining.json"
ADAPTER_FOLDER = "adapter"
"""Within a folder whose LoRA was merged into half-precision weights."""
UPTURN = "Validation loss has turned upward"
_NOISE = 0.02
"""In nats. A rise in validation loss that is smaller than this means nothing."""


class Step(Struct, frozen=True, tag_field="event", tag="step"):
    step: int
    loss: float
    held_out: float | None = None
    """At each checkpoint: accuracy on some test rows, or for a text, perplexity."""
    margin: float | None = None
    """In DPO: the reward of the chosen answer less that of the rejected, over the batch."""
    held_out_margin: float | None = None
    """In DPO, at each checkpoint: the reward margin on the held-out pairs."""
    micro_batch: int | None = None
    """Once memory has run out: the most tokens that a pass of several rows reads."""
    gradient_checkpointing: bool = False


class Outcome(Struct, frozen=True, tag_field="event", tag="outcome"):
    """One row of the table."""

    method: str
    score: float
    """Accuracy, or for a text or conversations, perplexity."""
    seconds: float = 0.0
    """To score the test rows."""
    prompt_tokens: float = 0.0
    """For each test row."""
    training_seconds: float = 0.0
    shots: float = 0.0
    """How many fitted in a prompt, on average."""
    loss: float | None = None
    """For a text or conversations: the held-out loss, in nats a token."""


class Tuned(Result, frozen=True, tag_field="event", tag="tuned"):
    path: str
    table: list[Outcome]
    steps: list[Step]
    adapter: str = ""
    """The folder of the LoRA as an adapter, if it was saved as one."""
    id: str = ""
    """Its name in the history, if it is kept."""


class Gain(Struct, frozen=True):
    """A token, with its log-probability before tuning and after."""

    id: int
    text: str
    base: float
    tuned: float

    @property
    def nats(self) -> float:
        return self.tuned - self.base


class Gains(Result, frozen=True, kw_only=True):
    """One prompt, answered by a tuned model and by its base, and each answer scored by both."""

    prompt: str
    base_model: str
    tuned_model: str
    seed: int
    base: list[Gain]
    """The base model's answer."""
    tuned: list[Gain]
    """The tuned model's answer."""


class NotSavedError(LmtuiError):
    """Training ended, but its folder could not be written. The message says where the model is."""

    def __init__(self, message: str, path: str = "") -> None:
        super().__init__(message)
        self.path = path
        """The folder of the latest checkpoint, if any was written."""
        self.tuned: Tuned | None = None
        """The run's figures, which `lmtui.tune` adds."""


class Setup(Struct, frozen=True, kw_only=True, tag_field="event", tag="setup"):
    """The model and its data, as they are before the first step."""

    parameters: int
    vocabulary: int
    training_tokens: int
    validation_tokens: int
    device: str
    baseline_loss: float
    """The validation loss of guessing by how common each token is, without reading."""
    baseline_accuracy: float
    """That of always guessing the commonest token."""
    excerpt: str
    """A little of the held-out text, which fits in the context."""


class Snapshot(Struct, frozen=True, tag_field="event", tag="checkpoint"):
    """A checkpoint, and its losses in nats a token."""

    step: int
    path: str
    training_loss: float | None
    """The mean of the last few steps."""
    validation_loss: float
    """On a fixed sample of the held-out text."""


class Validation(Struct, frozen=True, tag_field="event", tag="validation"):
    """The finished model on all of the held-out text."""

    loss: float
    accuracy: float
    """How often its likeliest token is the right one."""
    bits_per_character: float


class Pretrained(Result, frozen=True, kw_only=True, tag_field="event", tag="pretrained"):
    path: str
    validation_loss: float
    """In nats a token, on all of the held-out text."""
    accuracy: float
    bits_per_character: float
    setup: Setup
    checkpoints: list[Snapshot]

    @property
    def validation(self) -> Validation:
        return Validation(self.validation_loss, self.accuracy, self.bits_per_character)


class Preview(Struct, frozen=True):
    """What a checkpoint makes of a prompt."""

    prompt: str
    """As the model got it."""
    candidates: list[Guess]
    """For the next token, or for the first mask."""
    sample: list[tuple[str, Literal["given", "written", "right", "wrong"]]]
    """A GPT's continuation, or held-out text in which BERT has guessed at hidden tokens."""


def best_checkpoint(checkpoints: Sequence[Snapshot]) -> Snapshot:
    """Returns the one with the lowest validation loss."""
    return min(checkpoints, key=lambda each: each.validation_loss)


def upturn_warning(checkpoints: Sequence[Snapshot]) -> str:
    """Returns a warning if the last two validation losses are above the best, and otherwise
    nothing."""
    if len(checkpoints) < 3:
        return ""
    best, last = best_checkpoint(checkpoints), checkpoints[-1]
    if any(each.validation_loss <= best.validation_loss + _NOISE for each in checkpoints[-2:]):
        return ""
    if (last.training_loss or 0) < (best.training_loss or 0):
        cause = "the model is learning its text by heart. Use more text, fewer steps or dropout"
    else:
        cause = "training is unstable. Lower the learning rate"
    return f"{UPTURN} since step {best.step:,} ({best.validation_loss:.3f}): {cause}."
