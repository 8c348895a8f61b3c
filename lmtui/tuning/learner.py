"""What the training loop asks of the thing that it tunes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from msgspec import UNSET

from lmtui.backends.loading import describe
from lmtui.backends.pytorch.loading import load_network
from lmtui.backends.pytorch.quantized import precision_of
from lmtui.models.checkpoint import Checkpoint
from lmtui.models.options import ModelInfo, ModelOptions
from lmtui.progress import Report
from lmtui.prompts.task import Row
from lmtui.text.checkpoint_tokenizer import CheckpointTokenizer


class Source(NamedTuple):
    checkpoint: Checkpoint
    tokenizer: CheckpointTokenizer
    options: ModelOptions
    report: Report


class Mark(NamedTuple):
    """The result of one test row, or of one token of a text."""

    score: float
    prompt_tokens: int = 0
    shots: int = 0
    """How many fitted in the context."""
    margin: float | None = None


class Learner(ABC):
    model: Any
    learning_rate: float
    context: int
    can_be_prompted = True
    """Whether it can do the task before it is tuned."""
    uses_dropout = True
    margin: float | None = None
    """In DPO, the reward margin of the batch whose loss was taken last."""

    def __init__(self, source: Source) -> None:
        self.checkpoint, self.tokenizer, self.options, self.report = source

    @property
    def info(self) -> ModelInfo:
        """The model that is tuned, as results record it."""
        checkpoint = self.checkpoint
        return describe(
            self.options,
            self.tokenizer,
            checkpoint.adapter,
            revision=checkpoint.revision,
            backend="torch",
            device=str(self.model.device),
            precision=precision_of(self.model),
            context=self.context,
            base=UNSET if checkpoint.name == self.options.model else checkpoint.name,
        )

    def fit(self, example: Any) -> Any:
        """The example itself if it fits in the context; else a shortened one, or None."""
        return example

    @abstractmethod
    def marks(self, examples: Sequence[Any], shots: Sequence[Row]) -> Iterator[Mark]: ...

    @abstractmethod
    def prepare(self) -> None:
        """Add what is to be trained."""

    @abstractmethod
    def loss(self, examples: Sequence[Any]) -> torch.Tensor: ...

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Inside `as_saved`."""

    @contextmanager
    def as_saved(self) -> Iterator[None]:
        """Meanwhile the model has the very weights that it saves, so they are what is scored."""
        yield

    def score(self, marks: Sequence[Mark]) -> float:
        return sum(mark.score for mark in marks) / len(marks)

    def _load(self, kind: Any, **changes: Any) -> Any:
        return load_network(kind, self.checkpoint, self.options, self.report, **changes)

    def _padded(self, sequences: Sequence[list[int]]) -> dict[str, torch.Tensor]:
        width = max(map(len, sequences))
        pad = max(getattr(self.model.config.get_text_config(), "pad_token_id", None) or 0, 0)
        ids = [each + [pad] * (width - len(each)) for each in sequences]
        real = [[at < len(each) for at in range(width)] for each in sequences]
        tensors = {"input_ids": torch.tensor(ids), "attention_mask": torch.tensor(real).long()}
        return {name: value.to(self.model.device) for name, value in tensors.items()}
