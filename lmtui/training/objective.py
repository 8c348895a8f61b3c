"""What LoRA, the classifier and DPO share: they start from a saved model, and test it on rows."""

import shutil
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from msgspec import UNSET

from lmtui.backends.loading import describe
from lmtui.backends.pytorch.loading import load_network
from lmtui.backends.pytorch.quantized import precision_of
from lmtui.models.checkpoint import Checkpoint
from lmtui.models.options import ModelInfo, ModelOptions
from lmtui.tasks.task import Row
from lmtui.text.checkpoint_tokenizer import CheckpointTokenizer
from lmtui.training.loop import Objective
from lmtui.training.micro_batches import MicroBatches, RowSize
from lmtui.util.progress import Report

_TOKENIZER_FILES = (
    "tokenizer*",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.*",
    "vocab.*",
    "merges.txt",
    "*processor_config.json",
)


class BaseModel(NamedTuple):
    """The model to tune, before its weights are loaded."""

    checkpoint: Checkpoint
    tokenizer: CheckpointTokenizer
    options: ModelOptions
    report: Report


class EvalResult(NamedTuple):
    """The result of one test row, or of one token of a text."""

    score: float
    prompt_tokens: int = 0
    shots: int = 0
    """How many fitted in the context."""
    margin: float | None = None


class TuningObjective(Objective):
    """An objective that fine-tunes a model, and can evaluate it before and after."""

    learning_rate: float
    context: int
    can_be_prompted = True
    """Whether it can do the task before it is tuned."""
    margin: float | None = None
    """In DPO, the reward margin of the batch whose gradient was taken last."""
    saves_adapter_too = False
    """Whether the folder holds a LoRA both merged and apart."""

    def __init__(self, base: BaseModel) -> None:
        self.checkpoint, self.tokenizer, self.options, self.report = base
        self.allows_mixed_precision = base.options.dtype is None
        self.micro_batches = MicroBatches(self.training_loss, self.size)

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

    def truncate(self, example: Any) -> Any:
        """Returns the example itself if it fits in the context; else a shortened one, or None."""
        return example

    @abstractmethod
    def size(self, example: Any) -> RowSize: ...

    def backward(self, batch: Sequence[Any]) -> float:
        return self.micro_batches.backward(self.model, batch)

    @abstractmethod
    def evaluate(self, examples: Sequence[Any], shots: Sequence[Row]) -> Iterator[EvalResult]: ...

    @abstractmethod
    def prepare(self) -> None:
        """Adds what is to be trained."""

    @abstractmethod
    def save_weights(self, folder: Path) -> None:
        """Writes the config and the weights."""

    def save(self, folder: Path) -> None:
        self.save_weights(folder)
        for file in self.checkpoint.fetch(*_TOKENIZER_FILES):
            shutil.copyfile(file, folder / file.name)
        if self.options.chat_template:
            (folder / "chat_template.jinja").write_text(self.tokenizer.chat_template or "", "utf-8")

    def score(self, results: Sequence[EvalResult]) -> float:
        return sum(result.score for result in results) / len(results)

    def _load(self, kind: Any, **changes: Any) -> Any:
        return load_network(kind, self.checkpoint, self.options, self.report, **changes)

    def _padded(self, sequences: Sequence[list[int]]) -> dict[str, torch.Tensor]:
        width = max(map(len, sequences))
        pad = max(getattr(self.model.config.get_text_config(), "pad_token_id", None) or 0, 0)
        ids = [each + [pad] * (width - len(each)) for each in sequences]
        real = [[at < len(each) for at in range(width)] for each in sequences]
        tensors = {"input_ids": torch.tensor(ids), "attention_mask": torch.tensor(real).long()}
        return {name: value.to(self.model.device) for name, value in tensors.items()}
