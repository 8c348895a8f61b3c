"""What to train: a `Plan` for tuning, and a `Recipe` for pretraining."""

from collections.abc import Mapping

from msgspec import Struct

from lmtui.tasks.task import Task
from lmtui.text.prompt import Conversation
from lmtui.training.preferences import Preference
from lmtui.util.arguments import check_fields, check_type
from lmtui.util.errors import LmtuiError, did_you_mean

OBJECTIVES = ("causal", "masked")
MAX_MEGABYTES = 100
MOST_USUAL_STEPS = 2000
_USUAL_TOKENS_A_STEP = 12 * 64
_CHARACTERS_A_TOKEN = 3
"""Roughly, under BPE."""
_RECIPE_RANGES = {
    "steps": (1, 1_000_000),
    "batch": (1, 1024),
    "vocabulary": (300, 65_000),
    "layers": (1, 48),
    "heads": (1, 64),
    "width": (8, 4096),
    "context": (8, 4096),
}
_PLAN_RANGES = {
    "steps": (1, 1_000_000),
    "batch": (1, 1024),
    "limit": (1, 100_000),
    "first": (1, 100_000),
    "shots": (1, 64),
}


def check_ranges(plan: object, ranges: Mapping[str, tuple[int, int]]) -> None:
    """Raises an error for the first field that lies outside its least and most."""
    for name, (least, most) in ranges.items():
        if (value := getattr(plan, name)) is not None and not least <= value <= most:
            raise LmtuiError(f"{name} must be from {least:,} to {most:,}, not {value}.")


def _check_seed_and_rate(seed: int, learning_rate: float | None) -> None:
    if not -(2**63) <= seed < 2**64:  # what PyTorch takes
        raise LmtuiError(f"The seed must fit in 64 bits, and {seed} does not.")
    if learning_rate is not None and not 0 < learning_rate <= 1:
        raise LmtuiError("The learning rate must be above 0 and at most 1.")


class Plan(Struct, frozen=True, kw_only=True):
    """A tuning run: its data, its settings and its folder."""

    output: str
    task: Task | None = None
    text: str = ""
    """For next-token training, in place of a task."""
    steps: int = 150
    batch: int = 16
    learning_rate: float | None = None
    seed: int = 0
    shots: int = 4
    """For the few-shot row of the table."""
    limit: int = 256
    """How many test rows are scored: a seeded sample, the same as an experiment's."""
    first: int | None = None
    """Score the first rows of the task's test file instead."""
    preferences: list[Preference] = []
    """For DPO, in place of a task."""
    beta: float = 0.1
    """The higher, the closer DPO keeps the model to what it was."""
    chat: bool | None = None
    """Whether plain prompts go through the chat template. By default, if there is one."""
    conversations: list[Conversation] = []
    """For a LoRA on the assistant's turns, in place of a task. It is saved as an adapter."""

    def __post_init__(self) -> None:
        check_fields(self)
        if (
            sum(map(bool, (self.task, self.text.strip(), self.preferences, self.conversations)))
            != 1
        ):
            raise LmtuiError(
                "Give a task, conversations, preferences, or a text that is not empty, to tune on."
            )
        for conversation in self.conversations:
            check_type("Each of conversations", conversation, Conversation)
            if any(each.images for each in conversation.messages):
                raise LmtuiError("Conversations with images cannot be tuned on. Leave those out.")
        check_ranges(self, _PLAN_RANGES)
        _check_seed_and_rate(self.seed, self.learning_rate)
        if self.first and not (self.task and self.task.train and self.task.test):
            raise LmtuiError(
                "--first needs a task with both a train and a test file. Otherwise use --limit."
            )
        if not 0 < self.beta <= 10:
            raise LmtuiError(f"beta must be above 0 and at most 10, not {self.beta}.")


class Recipe(Struct, frozen=True, kw_only=True):
    """The model to pretrain, and how. The defaults are those of nanoGPT's recipe for a CPU."""

    objective: str = "causal"
    steps: int | None = None
    """By default, as many as suit the text's size: see `steps_for`."""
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
        check_fields(self)
        if self.objective not in OBJECTIVES:
            advice = did_you_mean(self.objective, OBJECTIVES)
            raise LmtuiError(f"There is no objective '{self.objective}'. {advice}")
        check_ranges(self, _RECIPE_RANGES)
        _check_seed_and_rate(self.seed, self.learning_rate)
        if self.width % self.heads:
            raise LmtuiError(
                f"The heads share out the width, and {self.heads} does not divide {self.width}."
            )
        if not 0 <= self.dropout < 1:
            raise LmtuiError(f"dropout must be at least 0 and below 1, not {self.dropout}.")

    def steps_for(self, text: str) -> int:
        """Returns the steps that were given, or else about as many as the text can take before
        the model learns it by heart."""
        tokens = len(text) * 0.9 / (_CHARACTERS_A_TOKEN if self.vocabulary else 1)
        usual = 0.6 * tokens ** (2 / 3) * _USUAL_TOKENS_A_STEP / (self.batch * self.context)
        return self.steps or min(max(round(usual), 20), MOST_USUAL_STEPS)
