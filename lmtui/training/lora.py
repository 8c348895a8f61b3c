"""LoRA on a causal model, for a task or a plain text."""

import copy
import math
import random
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import peft
import torch
from safetensors.torch import save_file
from transformers.pytorch_utils import Conv1D

from lmtui.backends.loading import LocalModel
from lmtui.backends.pytorch.backend import TorchBackend
from lmtui.backends.pytorch.fp32_head import use_fp32_logits
from lmtui.backends.pytorch.loading import causal_class, trained_length
from lmtui.backends.pytorch.quantized import is_quantized
from lmtui.decoding.runner import LocalRunner
from lmtui.eval.grading import Grader, Query
from lmtui.inspection.torch_view import logits_at
from lmtui.models import adapter
from lmtui.tasks.building import opening
from lmtui.tasks.task import Row, Task
from lmtui.text.corpus import encode_corpus
from lmtui.text.prompt import Message
from lmtui.text.thinking import split_thinking
from lmtui.text.tokenizer import common_prefix
from lmtui.training.micro_batches import RowSize
from lmtui.training.objective import BaseModel, EvalResult, TuningObjective
from lmtui.training.results import ADAPTER_FOLDER
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import PULSE

_BLOCK = 64
_LARGEST_LOSS = 700  # whose exponential a float still holds
_LORA_WEIGHT = re.compile(r"\.lora_(embedding_)?[AB]\.")
# Text never reaches a vision or an audio tower. A Mamba block reads the weights of two of its
# layers without calling them, so an adapter there would be saved but never run.
_NOT_TUNED = re.compile(r"vision|visual|audio|multi_modal|\.(mixer|mamba)\.(out|dt)_proj$")


class Lora(TuningObjective):
    """Trains a LoRA, and saves it merged into the weights, as an adapter, or both."""

    learning_rate = 1e-3
    prefers_adapter = False

    def __init__(self, base: BaseModel) -> None:
        super().__init__(base)
        if (earlier := self.checkpoint.adapter) and self.options.bits:
            raise LmtuiError(
                f"The new LoRA builds on {earlier.name}, which cannot be merged into weights of "
                f"{self.options.bits} bits. Leave out --bits, or tune the base alone."
            )
        self.model = self._load(causal_class(self.checkpoint, self.options))
        use_fp32_logits(self.model)
        # One adapter applies at a time, so a LoRA that builds on another is always merged.
        self._merges = bool(earlier) or not (self.prefers_adapter or is_quantized(self.model))
        # Half precision rounds a small change of a weight by much of its size.
        self.saves_adapter_too = self._merges and not earlier and self.model.dtype != torch.float32
        self.context = min(trained_length(self.model) or 2048, self.options.context or 2048)

    def prepare(self) -> None:
        config = peft.LoraConfig(
            r=8,
            lora_alpha=16,
            target_modules="all-linear",
            exclude_modules=self._not_tuned() or None,
            fan_in_fan_out=any(isinstance(module, Conv1D) for module in self.model.modules()),
        )
        self._adapter = peft.get_peft_model(self.model, config)  # it changes the model in place

    @contextmanager
    def as_saved(self) -> Iterator[None]:
        """Merges the LoRA into the weights for a while, so that the folder is an ordinary model."""
        if not self._merges:
            yield
            return
        wrapped = [weight for name, weight in self.model.named_parameters() if _is_wrapped(name)]
        originals = [weight.detach().to("cpu", copy=True) for weight in wrapped]
        self._adapter.merge_adapter()
        try:
            yield
        finally:
            self._adapter.unmerge_adapter()
            for weight, original in zip(wrapped, originals, strict=True):
                weight.data.copy_(original)  # subtracting what was added does not undo rounding

    def save_weights(self, folder: Path) -> None:
        if not self._merges:
            self._save_adapter(folder)
            return
        if self.saves_adapter_too:
            self._save_adapter(folder / ADAPTER_FOLDER)
        state = {
            name.replace(".base_layer", ""): weight
            for name, weight in self.model.state_dict().items()
            if not _LORA_WEIGHT.search(name)
        }
        self.model.save_pretrained(folder, state_dict=state)

    def _save_adapter(self, folder: Path) -> None:
        """Writes PEFT's two files. A local base is not named, since the folder may be shared."""
        config, checkpoint = copy.copy(self._adapter.peft_config["default"]), self.checkpoint
        config.task_type, config.inference_mode = "CAUSAL_LM", True
        config.base_model_name_or_path = None if checkpoint.is_local else checkpoint.name
        config.revision = None if checkpoint.is_local else checkpoint.revision
        config.save_pretrained(str(folder))
        weights = peft.get_peft_model_state_dict(self._adapter, save_embedding_layers=False)
        save_file(weights, folder / adapter.SAFETENSORS, {"format": "pt"})

    def _not_tuned(self) -> list[str]:
        """Names the layers to leave alone, among them any that returns more than its product, as
        Llama 4's router does."""
        names = {module: name for name, module in self.model.named_modules()}
        found = [name for name in names.values() if _NOT_TUNED.search(name)]

        def watch(module: torch.nn.Module, inputs: object, output: object) -> None:
            if not isinstance(output, torch.Tensor):
                found.append(names[module])

        with torch.no_grad(), ExitStack() as hooks:
            for module in names:
                if isinstance(module, torch.nn.Linear):
                    hooks.enter_context(module.register_forward_hook(watch))
            self.model(**self._padded([[0, 0]]), use_cache=False)
        return found

    def _answer_loss(self, pairs: Sequence[tuple[list[int], int]]) -> torch.Tensor:
        return self._token_losses(pairs).mean()

    def _token_losses(self, pairs: Sequence[tuple[list[int], int]]) -> torch.Tensor:
        """Returns each token's loss. Each pair is a sequence and its prompt's length. Only the
        tokens after that count."""
        return self._losses_at([(ids, range(given, len(ids))) for ids, given in pairs])

    def _losses_at(self, pairs: Sequence[tuple[list[int], Sequence[int]]]) -> torch.Tensor:
        """Returns the loss of each sequence's tokens at the given places."""
        wanted = [
            (row, at - 1, ids[at]) for row, (ids, places) in enumerate(pairs) for at in places
        ]
        rows, positions, tokens = zip(*wanted, strict=True)
        logits = logits_at(self.model, rows, positions, **self._padded([ids for ids, _ in pairs]))
        targets = torch.tensor(tokens, device=logits.device)
        return torch.nn.functional.cross_entropy(logits, targets, reduction="none")


def _is_wrapped(name: str) -> bool:
    return ".base_layer." in name and not _LORA_WEIGHT.search(name)


class LanguageLora(Lora):
    """A LoRA that is tested by its perplexity."""

    def score(self, results: Sequence[EvalResult]) -> float:
        return math.exp(min(super().score(results), _LARGEST_LOSS))


class LoraOnText(LanguageLora):
    learning_rate = 5e-4

    def blocks(self, text: str, seed: int) -> tuple[list[list[int]], list[list[int]]]:
        """Cuts a text into blocks: those for training, and the last tenth to hold out."""
        ids, size = encode_corpus(self.tokenizer, text), min(_BLOCK, self.context - 1)
        starts = range(0, len(ids) - 1, size - 1)
        blocks = [self.tokenizer.start_ids + ids[at : at + size] for at in starts]
        if len(blocks) < 3:
            raise LmtuiError(
                f"The text has {len(ids)} tokens. Tuning needs at least {2 * size + 1}."
            )
        cut = len(blocks) - max(1, len(blocks) // 10)
        return random.Random(seed).sample(blocks[:cut], cut), blocks[cut:]

    def evaluate(self, examples: Sequence[list[int]], shots: Sequence[Row]) -> Iterator[EvalResult]:
        for block in examples:
            self.report(PULSE)
            with torch.no_grad():
                loss = float(self.loss([block]))
            yield from (EvalResult(loss) for _ in block[1:])

    def size(self, example: list[int]) -> RowSize:
        return RowSize(len(example), len(example) - 1)

    def loss(self, batch: Sequence[list[int]]) -> torch.Tensor:
        return self._answer_loss([(block, 1) for block in batch])


class LoraOnTask(Lora):
    """Trains a LoRA on a task. If the training answers have thoughts, the model learns them, and is
    tested thinking."""

    def __init__(self, base: BaseModel, task: Task, train: list[Row], test: list[Row]) -> None:
        super().__init__(base)
        self._task, self._backend = task, TorchBackend(self.model, self.context)
        self.context = self._backend.context
        runner = LocalRunner(LocalModel(self._backend, self.tokenizer, self.info), self.report)
        self._thinks = any(map(self._has_thoughts, train))
        golds = list(map(self._without_thoughts, test))
        self._grader = Grader(runner, task, thinking=self._thinks, rows=golds)

    def truncate(self, example: Row) -> Row | None:
        return example if self._grader.fit([], example) else None

    def evaluate(self, examples: Sequence[Row], shots: Sequence[Row]) -> Iterator[EvalResult]:
        self._backend.reset()  # what it has cached came from earlier weights
        queries = [self._query(shots, self._without_thoughts(row)) for row in examples]
        for query, grade in zip(queries, self._grader.grade(queries), strict=True):
            yield EvalResult(grade.correct, len(query.encoded.ids), len(query.shots))

    def size(self, example: Row) -> RowSize:
        ids, given = self._encode(example)
        tokens = min(len(ids), self.context)
        return RowSize(tokens, tokens - given)

    def loss(self, batch: Sequence[Row]) -> torch.Tensor:
        encoded = map(self._encode, batch)
        return self._answer_loss([(ids[: self.context], given) for ids, given in encoded])

    def _encode(self, row: Row) -> tuple[list[int], int]:
        """Returns a row's prompt and answer, and the length of the prompt."""
        task = self._task
        if self._thinks:
            query = task.user_turn(row)
            messages = [*opening(task, []), Message("user", query)]
            prompt, ids = self.tokenizer.chat.encode_with_thoughts(messages, task.response(row))
            return ids, common_prefix(prompt, ids)
        encoded = self._query([], row).encoded
        return encoded.ids + self._grader.encoder.answer_ids(row, encoded), len(encoded.ids)

    def _has_thoughts(self, row: Row) -> bool:
        is_written = self._task.kind == "text" and not self._task.reasoning
        if not is_written or self.tokenizer.chat_template is None:
            return False
        return self.tokenizer.chat.has_thoughts(self._task.word(row))

    def _without_thoughts(self, row: Row) -> Row:
        """Removes the thoughts, since only the answer proper is graded."""
        if not self._has_thoughts(row):
            return row
        return row | {self._task.answer_key: split_thinking(self._task.word(row), opened=True)[1]}

    def _query(self, shots: Sequence[Row], row: Row) -> Query:
        query = self._grader.fit(shots, row)
        assert query is not None  # the rows have been through `truncate`
        return query
