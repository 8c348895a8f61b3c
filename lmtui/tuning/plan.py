"""What to tune on, and what tuning reports. These are also the fields of `lmtui tune --json`."""

from msgspec import Struct

from lmtui.errors import LmtuiError
from lmtui.prompts.task import Task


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
    """How many test rows are scored."""

    def __post_init__(self) -> None:
        if (self.task is None) == (not self.text.strip()):
            raise LmtuiError("Give a task, or a text that is not empty, to tune on.")
        for name, most in (
            ("steps", 1_000_000),
            ("batch", 1024),
            ("limit", 100_000),
            ("shots", 64),
        ):
            if not 1 <= getattr(self, name) <= most:
                raise LmtuiError(f"{name} must be from 1 to {most:,}, not {getattr(self, name)}.")
        if not -(2**63) <= self.seed < 2**64:  # what PyTorch takes
            raise LmtuiError(f"The seed must fit in 64 bits, and {self.seed} does not.")
        if self.learning_rate is not None and not 0 < self.learning_rate <= 1:
            raise LmtuiError("The learning rate must be above 0 and at most 1.")


class Step(Struct, frozen=True, tag_field="event", tag="step"):
    step: int
    loss: float
    held_out: float | None = None
    """At each checkpoint: accuracy on some test rows, or for a text, perplexity."""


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


class Tuned(Struct, frozen=True):
    path: str
    table: list[Outcome]
    steps: list[Step]


class NotSavedError(LmtuiError):
    """Tuning finished, but its folder could not be written. The message says where the model is."""

    def __init__(self, message: str, path: str = "") -> None:
        super().__init__(message)
        self.path = path
        """The folder of the latest checkpoint, if any was written."""
        self.tuned: Tuned | None = None
        """The run's figures, which `lmtui.tune` adds."""
