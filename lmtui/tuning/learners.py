"""The three things that can be tuned: a causal model on a task or a text, and BERT on a task."""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from msgspec import structs
from transformers.pytorch_utils import Conv1D

from lmtui.backends.loading import Loaded
from lmtui.backends.pytorch.backend import TorchBackend
from lmtui.backends.pytorch.loading import check_causal, load_network, trained_length
from lmtui.decoding.events import Draft
from lmtui.decoding.runner import LocalRunner
from lmtui.decoding.settings import Settings
from lmtui.errors import LmtuiError
from lmtui.fewshot import prompts, scoring
from lmtui.fewshot.encoding import Encoder
from lmtui.fewshot.task import Row, Task
from lmtui.inspection import masks
from lmtui.inspection.network import Network
from lmtui.models.checkpoint import Checkpoint
from lmtui.models.options import ModelInfo, ModelOptions
from lmtui.progress import PULSE, Report
from lmtui.text.checkpoint_tokenizer import CheckpointTokenizer

Source = tuple[Checkpoint, CheckpointTokenizer, ModelOptions, Report]
Marks = Iterator[tuple[float, int]]
"""For each test example: its score, and its prompt's length."""
_BLOCK = 64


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


class Lora(Learner):
    learning_rate = 1e-3

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        check_causal(self.checkpoint, self.options)
        self.model = self._load(transformers.AutoModelForCausalLM)
        self.context = min(trained_length(self.model) or 2048, self.options.context or 2048)

    def prepare(self) -> None:
        transposed = any(isinstance(module, Conv1D) for module in self.model.modules())
        config = peft.LoraConfig(
            r=8, lora_alpha=16, target_modules="all-linear", fan_in_fan_out=transposed
        )
        self._adapter = peft.get_peft_model(self.model, config)  # it changes the model in place

    def save(self, folder: Path) -> None:
        """Merged into the weights, so that the folder is an ordinary model."""
        state = {}
        for name, weight in self.model.state_dict().items():
            if name.endswith(".base_layer.weight"):
                layer = self.model.get_submodule(name.removesuffix(".base_layer.weight"))
                weight = (
                    (weight + layer.get_delta_weight("default").detach()).to(weight.dtype).cpu()
                )
            if "lora_" not in name:
                state[name.replace(".base_layer", "")] = weight
        self.model.save_pretrained(folder, state_dict=state)

    def _answer_loss(self, pairs: Sequence[tuple[list[int], int]]) -> torch.Tensor:
        """Only the tokens after each pair's prompt count, and only they get logits."""
        states = self.model.base_model(**self._padded([ids for ids, _ in pairs]), use_cache=False)[
            0
        ]
        wanted = [
            (row, at - 1, ids[at])
            for row, (ids, given) in enumerate(pairs)
            for at in range(given, len(ids))
        ]
        rows, places, tokens = map(list, zip(*wanted, strict=True))
        logits = self.model.get_output_embeddings()(states[rows, places]).float()
        return torch.nn.functional.cross_entropy(logits, torch.tensor(tokens, device=logits.device))


class LoraOnText(Lora):
    learning_rate = 5e-4

    def blocks(self, text: str, seed: int) -> tuple[list[list[int]], list[list[int]]]:
        """For training, and the last tenth to hold out."""
        ids, size = self.tokenizer.encode(text), min(_BLOCK, self.context - 1)
        starts = range(0, len(ids) - 1, size - 1)
        blocks = [self.tokenizer.start_ids + ids[at : at + size] for at in starts]
        if len(blocks) < 3:
            raise LmtuiError(
                f"The text has {len(ids)} tokens. Tuning needs at least {2 * size + 1}."
            )
        cut = len(blocks) - max(1, len(blocks) // 10)
        return random.Random(seed).sample(blocks[:cut], cut), blocks[cut:]

    def marks(self, examples: Sequence[list[int]], shots: Sequence[Row]) -> Marks:
        for block in examples:
            self.report(PULSE)
            with torch.no_grad():
                loss = float(self.loss([block]))
            yield from [(loss, 0)] * (len(block) - 1)

    def score(self, marks: Sequence[float]) -> float:
        return math.exp(super().score(marks))

    def loss(self, examples: Sequence[list[int]]) -> torch.Tensor:
        return self._answer_loss([(block, 1) for block in examples])


class LoraOnTask(Lora):
    def __init__(self, source: Source, task: Task) -> None:
        super().__init__(source)
        self._task, self._encoder = task, Encoder(self.tokenizer, task, chat=None)

    def marks(self, examples: Sequence[Row], shots: Sequence[Row]) -> Marks:
        task, words, runner = self._task, list(self._task.labels.values()), self._runner()
        queries = [self._fit(shots, row) for row in examples]
        if words:
            values = scoring.label_logprobs(runner, queries)
            answers = [words[each.index(max(each))] for each in values]
        else:
            stop = () if self._encoder.chat else prompts.stop_strings(task)
            drafts = [
                Draft(ids=each.ids, answer_start=len(each.ids), stop=stop) for each in queries
            ]
            endings = runner.complete(drafts, Settings(temperature=0.0, max_tokens=32))
            answers = [done.text for done in endings]
        for row, query, answer in zip(examples, queries, answers, strict=True):
            yield scoring.normalize(answer) == scoring.normalize(task.word(row)), len(query.ids)

    def loss(self, examples: Sequence[Row]) -> torch.Tensor:
        task, tokenizer, pairs = self._task, self.tokenizer, []
        for row in examples:
            query = self._fit([], row)
            if task.labels:
                answer = query.labels[list(task.labels).index(row[task.answer_key])]
            elif self._encoder.chat:
                answer = (
                    tokenizer.encode_continuation(task.word(row)) + sorted(tokenizer.end_ids)[-1:]
                )
            else:
                answer = tokenizer.encode_continuation(task.gap + task.word(row) + task.ending)
            pairs.append(((query.ids + answer)[: self.context], len(query.ids)))
        return self._answer_loss(pairs)

    def _fit(self, shots: Sequence[Row], row: Row) -> Any:
        if (query := self._encoder.fit(shots, row, self.context - 1)) is None:
            raise LmtuiError(f"A row is longer than the context of {self.context:,} tokens.")
        return query

    def _runner(self) -> LocalRunner:
        backend = TorchBackend(self.model, self.context)  # a new one, since the weights change
        info = ModelInfo(
            name=self.checkpoint.name,
            revision="",
            backend="torch",
            device=backend.device,
            precision=backend.precision,
            context=backend.context,
            has_chat_template=self._encoder.chat,
        )
        return LocalRunner(Loaded(backend, self.tokenizer, info), self.report)


class Classifier(Learner):
    """Before it has a head, BERT answers by filling a mask in the place of the label."""

    learning_rate = 5e-5

    def __init__(self, source: Source, task: Task | None) -> None:
        super().__init__(source)
        if task is None or not task.labels:
            raise LmtuiError(
                f"{self.checkpoint.name} writes no text. Tune it on a task with [labels]."
            )
        self._task, self._has_head = task, False
        # Every weight is trained, and half precision would round the small updates away.
        self.options = structs.replace(self.options, dtype=self.options.dtype or "float32")
        self.model = self._load(transformers.AutoModelForMaskedLM)
        self._network = Network(self.checkpoint.name, self.model, self.tokenizer, causal=False)

    def prepare(self) -> None:
        names = dict(enumerate(self._task.labels.values()))
        self.model = self._network.model = None
        kind = transformers.AutoModelForSequenceClassification
        self.model = self._load(
            kind, fresh_head=True, id2label=names, label2id={w: n for n, w in names.items()}
        )
        self._has_head = True

    def marks(self, examples: Sequence[Row], shots: Sequence[Row]) -> Marks:
        for row in examples:
            self.report(PULSE)
            with torch.no_grad():
                scores, length = self._classify(row) if self._has_head else self._cloze(row, shots)
            yield scores.index(max(scores)) == self._label(row), length

    def loss(self, examples: Sequence[Row]) -> torch.Tensor:
        labels = torch.tensor(list(map(self._label, examples)), device=self.model.device)
        loss: torch.Tensor = self.model(
            **self._padded(list(map(self._ids, examples))), labels=labels
        ).loss
        return loss

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)

    def _label(self, row: Row) -> int:
        return list(self._task.labels).index(row[self._task.answer_key])

    def _ids(self, row: Row) -> list[int]:
        ids: list[int] = self._network.encode(
            " ".join(row[f] for f in self._task.inputs) or "."
        ).ids
        if len(ids) > self._network.limit:
            raise LmtuiError(f"A row is longer than the context of {self._network.limit} tokens.")
        return ids

    def _classify(self, row: Row) -> tuple[list[float], int]:
        ids = self._ids(row)
        return self.model(**self._padded([ids])).logits[0].tolist(), len(ids)

    def _cloze(self, row: Row, shots: Sequence[Row]) -> tuple[list[float], int]:
        network, task = self._network, self._task
        text, mask = prompts.preamble(task, shots) + task.query(row), masks.mask_id(network)
        labels = [self.tokenizer.encode(task.gap + word) for word in task.labels.values()]
        logprobs = {}
        for length in set(map(len, labels)):
            ids, places = masks.with_masks(network, [text, *[""] * (length - 1), "."], mask)
            logprobs[length] = network.run(ids, head=True).logits[0, places].log_softmax(1)
        return [float(logprobs[len(each)][range(len(each)), each].sum()) for each in labels], len(
            ids
        )
