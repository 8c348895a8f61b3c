"""A classification head on a masked model."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
import transformers
from msgspec import structs

from lmtui.eval.grading import grade_labels
from lmtui.inspection.network import InspectedModel, encode_marked
from lmtui.inspection.torch_subject import load_any_head, subject_of
from lmtui.interpret import masks
from lmtui.tasks import building
from lmtui.tasks.task import Row, Task
from lmtui.training.micro_batches import RowSize
from lmtui.training.objective import BaseModel, EvalResult, TuningObjective
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import PULSE

_UNSTATED_CONTEXT = 512


class Classifier(TuningObjective):
    """Trains a classification head. Before it has one, BERT answers by filling masks in the place
    of the label."""

    learning_rate = 5e-5

    def __init__(self, base: BaseModel, task: Task | None) -> None:
        super().__init__(base)
        name = self.checkpoint.name
        if task is None or not task.labels:
            raise LmtuiError(f"{name} writes no text. Tune it on a task with [labels].")
        if self.options.bits:
            raise LmtuiError(f"All of {name}'s weights are trained. Leave out --bits.")
        self._task = task
        task.check_direct("A classifier")
        self._labels = [self.tokenizer.encode(task.gap + word) for word in task.labels.values()]
        # Every weight is trained, and half precision would round the small updates away.
        self.options = structs.replace(self.options, dtype=self.options.dtype or "float32")
        kind = transformers.AutoModelForMaskedLM
        self.model = load_any_head(kind, self.checkpoint, self.options, self.report)
        subject = subject_of(name, self.model, causal=False)
        self.context = min(subject.context or _UNSTATED_CONTEXT, self.options.context or 2048)
        self.can_be_prompted = subject.predicts_tokens
        self._filler = (
            InspectedModel(name, self.tokenizer, subject) if self.can_be_prompted else None
        )

    def truncate(self, example: Row) -> Row | None:
        """Fits a row in the context. A row that is too long loses the ends of its longest fields,
        as is usual with BERT."""
        if self._fits([], example):
            return example

        def cut(length: int) -> Row:
            return example | {field: example[field][:length] for field in self._task.inputs}

        longest = max((len(example[field]) for field in self._task.inputs), default=0)
        lengths = range(1, min(longest, 100 * self.context))
        fitting = bisect_right(lengths, False, key=lambda length: not self._fits([], cut(length)))
        return cut(lengths[fitting - 1]) if fitting else None

    def prepare(self) -> None:
        names = dict(enumerate(self._task.labels.values()))
        self.model = self._filler = None  # so that the two models are not in memory together
        self.model = self._load(
            transformers.AutoModelForSequenceClassification,
            fresh_head=True,
            ignore_mismatched_sizes=True,  # it may have a head already, for other labels
            id2label=names,
            label2id={word: number for number, word in names.items()},
            problem_type="single_label_classification",
        )

    def evaluate(self, examples: Sequence[Row], shots: Sequence[Row]) -> Iterator[EvalResult]:
        for row in examples:
            self.report(PULSE)
            if self._filler:
                yield self._fill_in(self._filler, shots, row)
            else:
                yield self._classify(row)

    def size(self, example: Row) -> RowSize:
        return RowSize(len(self._ids(example)))

    def loss(self, batch: Sequence[Row]) -> torch.Tensor:
        inputs = self._padded([self._ids(row) for row in batch])
        labels = torch.tensor([self._label(row) for row in batch], device=self.model.device)
        loss: torch.Tensor = self.model(**inputs, labels=labels).loss
        return loss

    def save_weights(self, folder: Path) -> None:
        self.model.save_pretrained(folder)

    def _label(self, row: Row) -> int:
        return list(self._task.labels).index(row[self._task.answer_key])

    def _ids(self, row: Row) -> list[int]:
        text = " ".join(row[field] for field in self._task.inputs)
        return encode_marked(self.tokenizer, text.strip() or ".").ids

    def _prompt(self, shots: Sequence[Row], row: Row) -> str:
        return building.preamble(self._task, shots) + self._task.query(row)

    def _fits(self, shots: Sequence[Row], row: Row) -> bool:
        """Returns whether a row fits. Both ways of asking must fit, so that every row of the table
        reads the same text."""
        prompt = encode_marked(self.tokenizer, self._prompt(shots, row).rstrip(" ")).ids
        ending = max(map(len, self._labels)) + len(self.tokenizer.encode("."))
        return max(len(prompt) + ending, len(self._ids(row))) <= self.context

    def _classify(self, row: Row) -> EvalResult:
        ids = self._ids(row)
        with torch.no_grad():
            scores = self.model(**self._padded([ids])).logits[0].log_softmax(0).tolist()
        return EvalResult(grade_labels(self._task, row, scores).correct, len(ids))

    def _fill_in(self, filler: InspectedModel, shots: Sequence[Row], row: Row) -> EvalResult:
        while shots and not self._fits(shots, row):
            shots = shots[1:]
        text, mask = self._prompt(shots, row), masks.mask_id(filler)
        logprobs = {}  # by the number of tokens in a label: (masks, vocabulary)
        for length in sorted(set(map(len, self._labels))):
            between = ["" for _ in range(length - 1)]
            ids, places = masks.with_masks(filler, [text, *between, "."], mask)
            logits = torch.from_numpy(filler.view.run(ids, positions=places))
            logprobs[length] = logits.log_softmax(1)
        scores = [float(logprobs[len(each)][range(len(each)), each].sum()) for each in self._labels]
        return EvalResult(grade_labels(self._task, row, scores).correct, len(ids), len(shots))
