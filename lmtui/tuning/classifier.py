"""A classification head on a masked model."""

from collections.abc import Sequence
from pathlib import Path

import torch
import transformers
from msgspec import structs

from lmtui.errors import LmtuiError
from lmtui.inspection import masks
from lmtui.inspection.network import Network
from lmtui.progress import PULSE
from lmtui.prompts import building
from lmtui.prompts.task import Row, Task
from lmtui.tuning.learner import Learner, Marks, Source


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
        text, mask = building.preamble(task, shots) + task.query(row), masks.mask_id(network)
        labels = [self.tokenizer.encode(task.gap + word) for word in task.labels.values()]
        logprobs = {}
        for length in set(map(len, labels)):
            ids, places = masks.with_masks(network, [text, *[""] * (length - 1), "."], mask)
            logprobs[length] = network.run(ids, head=True).logits[0, places].log_softmax(1)
        return [float(logprobs[len(each)][range(len(each)), each].sum()) for each in labels], len(
            ids
        )
