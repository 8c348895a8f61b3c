"""What to tune on, and what tuning reports. These are also the fields of `lmtui tune --json`."""

from collections.abc import Mapping

from msgspec import Struct

from lmtui.errors import LmtuiError
from lmtui.prompts.task import Task
from lmtui.result import Result
from lmtui.tuning.preferences import Preference

RECORD = "tuning.json"
_RANGES = {
    "steps": (1, 1_000_000),
    "batch": (1, 1024),
    "limit": (1, 100_000),
    "first": (1, 100_000),
    "shots": (1, 64),
}


class Plan(Struct, frozen=True, kw_only=True):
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
    """Whether pairs of plain text go through the chat template. By default, if there is one."""

    def __post_init__(self) -> None:
        if sum(map(bool, (self.task, self.text.strip(), self.preferences))) != 1:
            raise LmtuiError("Give a task, preferences, or a text that is not empty, to tune on.")
        check_ranges(self, _RANGES)
        check_seed_and_rate(self.seed, self.learning_rate)
        if self.first and not (self.task and self.task.train and self.task.test):
            raise LmtuiError(
                "--first needs a task with both a train and a test file. Otherwise use --limit."
            )
        if not 0 < self.beta <= 10:
            raise LmtuiError(f"beta must be above 0 and at most 10, not {self.beta}.")


def check_ranges(plan: object, ranges: Mapping[str, tuple[int, int]]) -> None:
    for name, (least, most) in ranges.items():
        if (value := getattr(plan, name)) is not None and not least <= value <= most:
            raise LmtuiError(f"{name} must be from {least:,} to {most:,}, not {value}.")


def check_seed_and_rate(seed: int, learning_rate: float | None) -> None:
    if not -(2**63) <= seed < 2**64:  # what PyTorch takes
        raise LmtuiError(f"The seed must fit in 64 bits, and {seed} does not.")
    if learning_rate is not None and not 0 < learning_rate <= 1:
        raise LmtuiError("The learning rate must be above 0 and at most 1.")


class Step(Struct, frozen=True, tag_field="event", tag="step"):
    step: int
    loss: float
    held_out: float | None = None
    """At each checkpoint: accuracy on some test rows, or for a text, perplexity."""
    margin: float | None = None
    """In DPO: the reward of the chosen answer less that of the rejected, over the batch."""
    held_out_margin: float | None = None


class Outcome(Struct, frozen=True, tag_field="event", tag="outcome"):
    """One row of the table."""

    method: str
    score: float
    """Accuracy, or for a text, perplexity."""
    seconds: float = 0.0
    """To score the test rows."""
    prompt_tokens: float = 0.0
    """For each test row."""
    training_seconds: float = 0.0
    shots: float = 0.0
    """How many fitted in a prompt, on average."""


class Tuned(Result, frozen=True, tag_field="event", tag="tuned"):
    path: str
    table: list[Outcome]
    steps: list[Step]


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
    tuned: list[Gain]


class NotSavedError(LmtuiError):
    """Tuning finished, but its folder could not be written. The message says where the model is."""

    def __init__(self, message: str, path: str = "") -> None:
        super().__init__(message)
        self.path = path
        """The folder of the latest checkpoint, if any was written."""
        self.tuned: Tuned | None = None
        """The run's figures, which `lmtui.tune` adds."""
