"""What the training loop asks of the thing that it tunes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from lmtui.backends.pytorch.loading import load_network
from lmtui.models.checkpoint import Checkpoint
from lmtui.models.options import ModelOptions
from lmtui.progress import Report
from lmtui.prompts.task import Row
from lmtui.text.checkpoint_tokenizer import CheckpointTokenizer

Source = tuple[Checkpoint, CheckpointTokenizer, ModelOptions, Report]
Marks = Iterator[tuple[float, int]]
"""For each test example: its score, and its prompt's length."""


class Learner(ABC):
    model: Any
    learning_rate: float

    def __init__(self, source: Source) -> None:
        self.checkpoint, self.tokenizer, self.options, self.report = source

    @abstractmethod
    def marks(self, examples: Sequence[Any], shots: Sequence[Row]) -> Marks: ...

    @abstractmethod
    def prepare(self) -> None:
        """Add what is to be trained."""

    @abstractmethod
    def loss(self, examples: Sequence[Any]) -> torch.Tensor: ...

    @abstractmethod
    def save(self, folder: Path) -> None: ...

    def score(self, marks: Sequence[float]) -> float:
        return sum(marks) / len(marks)

    def _load(self, kind: Any, **changes: Any) -> Any:
        return load_network(kind, self.checkpoint, self.options, self.report, **changes)

    def _padded(self, sequences: Sequence[list[int]]) -> dict[str, torch.Tensor]:
        width, pad = max(map(len, sequences)), self.model.config.pad_token_id or 0
        ids = [each + [pad] * (width - len(each)) for each in sequences]
        real = [[at < len(each) for at in range(width)] for each in sequences]
        tensors = {"input_ids": torch.tensor(ids), "attention_mask": torch.tensor(real).long()}
        return {name: value.to(self.model.device) for name, value in tensors.items()}
