"""What to pretrain, and what pretraining reports. These are also the fields of `--json`."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from lmtui.analysis.results import Guess
from lmtui.errors import LmtuiError, check_utf8, did_you_mean
from lmtui.result import Result
from lmtui.tuning.plan import check_ranges, check_seed_and_rate

OBJECTIVES = ("causal", "masked")
MAX_MEGABYTES = 100
RECORD = "pretraining.json"
_RANGES = {
    "steps": (1, 1_000_000),
    "batch": (1, 1024),
    "vocabulary": (300, 65_000),
    "layers": (1, 48),
    "heads": (1, 64),
    "width": (8, 4096),
    "context": (8, 4096),
}
_NOISE = 0.02
"""In nats. A rise in validation loss that is smaller than this means nothing."""


class Recipe(Struct, frozen=True, kw_only=True):
    """The defaults are those of nanoGPT's recipe for a CPU."""

    objective: str = "causal"
    steps: int = 2000
    batch: int = 12
    learning_rate: float = 1e-3
    seed: int = 0
    vocabulary: int | None = None
    """How many tokens BPE is to learn. By default each character is a token."""
    layers: int = 4
    heads: int = 4
    width: int = 128
    context: int = 64
    dropout: float = 0.0

    def __post_init__(self) -> None:
        if self.objective not in OBJECTIVES:
            advice = did_you_mean(self.objective, OBJECTIVES)
            raise LmtuiError(f"There is no objective '{self.objective}'. {advice}")
        check_ranges(self, _RANGES)
        check_seed_and_rate(self.seed, self.learning_rate)
        if self.width % self.heads:
            raise LmtuiError(
                f"The heads share out the width, and {self.heads} does not divide {self.width}."
            )
        if not 0 <= self.dropout < 1:
            raise LmtuiError(f"dropout must be at least 0 and below 1, not {self.dropout}.")


class Pretraining(Struct, frozen=True, kw_only=True):
    text: str
    output: str
    recipe: Recipe = Recipe()
    device: str | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        check_utf8(self.text, "The text")
        check_ranges(self, {"threads": (1, 512)})
        if len(self.text) > MAX_MEGABYTES * 1_000_000:
            raise LmtuiError(f"The text is past the limit of {MAX_MEGABYTES} MB. Use a part of it.")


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


def turning_point(checkpoints: Sequence[Snapshot]) -> Snapshot | None:
    """The best checkpoint, if validation loss has since turned upward, and twice in a row."""
    if len(checkpoints) < 3:
        return None
    best = min(checkpoints, key=lambda each: each.validation_loss)
    has_risen = all(
        each.validation_loss > best.validation_loss + _NOISE for each in checkpoints[-2:]
    )
    return best if has_risen else None


def upturn_warning(best: Snapshot, last: Snapshot) -> str:
    if (last.training_loss or 0) < (best.training_loss or 0):
        cause = "the model is learning its text by heart. Use more text, fewer steps or dropout"
    else:
        cause = "training is unstable. Lower the learning rate"
    return (
        f"Validation loss has turned upward since step {best.step:,} "
        f"({best.validation_loss:.3f}): {cause}."
    )
