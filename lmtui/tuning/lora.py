"""LoRA on a causal model, for a task or a plain text."""

import math
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from transformers.pytorch_utils import Conv1D

from lmtui.backends.loading import Loaded
from lmtui.backends.pytorch.backend import TorchBackend
from lmtui.backends.pytorch.loading import check_causal, trained_length
from lmtui.decoding.request import Request
from lmtui.decoding.runner import LocalRunner
from lmtui.decoding.settings import Settings
from lmtui.errors import LmtuiError
from lmtui.fewshot import scoring
from lmtui.fewshot.encoding import Encoder
from lmtui.models.options import ModelInfo
from lmtui.progress import PULSE
from lmtui.prompts import building
from lmtui.prompts.task import Row, Task
from lmtui.tuning.learner import Learner, Marks, Source

_BLOCK = 64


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
            stop = () if self._encoder.chat else building.stop_strings(task)
            settings = Settings(temperature=0.0, max_tokens=32)
            endings = runner.complete([Request.after(q.ids, settings, stop=stop) for q in queries])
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
