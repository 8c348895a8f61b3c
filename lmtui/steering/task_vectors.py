"""Task vectors (Hendel et al. 2023): the shots' effect as one hidden state.

The state is read where the answer is about to be written. It then takes the place of the state
at that point of a prompt with no shots, after one layer at a time.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from lmtui.backends.rows import Rows
from lmtui.errors import LmtuiError
from lmtui.fewshot.design import Design
from lmtui.fewshot.encoding import Encoded, Encoder
from lmtui.fewshot.experiment import Experiment
from lmtui.fewshot.shots import Draw, input_key
from lmtui.inspection.network import Network
from lmtui.inspection.view import Array, Hooks, Point, Site
from lmtui.models.options import ModelInfo
from lmtui.progress import Progress, Report
from lmtui.prompts.task import Row
from lmtui.steering.results import FEWEST_SHOTS, TaskVectorPlan, TaskVectorResult

_MOST_QUERIES = 10
"""How many of the shots take a turn as the query."""


class TaskVectorExperiment:
    """Making one reads and checks the data, so that mistakes show before a model loads."""

    def __init__(self, plan: TaskVectorPlan) -> None:
        self._plan, self._task = plan, plan.task
        if plan.task.reasoning:
            raise LmtuiError(
                f"'{plan.task.name}' reasons before it answers, and a task vector stands for the "
                "step just before the answer. Take out the task's reasoning field."
            )
        design = Design(task=plan.task, shots=plan.shots_to_draw, seeds=(plan.seed,))
        data = Experiment(design)
        self._shots = [data.pool[at] for at in Draw(data.pool, design.cells()[0], False).places]
        if len(self._shots) < FEWEST_SHOTS:
            raise LmtuiError(f"A task vector needs at least {FEWEST_SHOTS} shots.")
        shown = {input_key(plan.task, shot) for shot in self._shots}
        self._rows = [row for row in data.test if input_key(plan.task, row) not in shown]
        del self._rows[plan.limit :]
        if not self._rows:
            name = Path(plan.task.test or "").name
            raise LmtuiError(f"Every row of {name} is among the shots. Use fewer shots.")

    def run(self, network: Network, model: ModelInfo, report: Report) -> Iterator[TaskVectorResult]:
        """The accuracies so far, after each test row."""
        judge = _Judge(network, Encoder(network.tokenizer, self._task, self._plan.chat))
        layers = self._layers(network)
        points = [Point(Site.RESIDUAL, layer) for layer in layers]
        prompts = [(judge.encode([], row), judge.encode(self._shots, row)) for row in self._rows]
        vectors = self._vectors(network, judge, points, report)
        right = np.zeros(2 + len(layers))  # zero-shot, few-shot, then each layer
        for done, (row, (bare, full)) in enumerate(zip(self._rows, prompts, strict=True), 1):
            right[:2] += [judge.is_right(row, bare, {}), judge.is_right(row, full, {})]
            for at, (point, vector) in enumerate(zip(points, vectors, strict=True), 2):
                report(Progress("Trying the task vector", done - 1, len(self._rows), "rows"))
                hooks = {point: partial(_put, vector, len(bare.ids) - 1)}
                right[at] += judge.is_right(row, bare, hooks)
            zero_shot, few_shot, *by_layer = (right / done).tolist()
            yield TaskVectorResult(
                task=self._task.name,
                model=model,
                shots=len(self._shots),
                seed=self._plan.seed,
                chat=judge.encoder.chat,
                generated=not judge.has_options,
                done=done,
                total=len(self._rows),
                zero_shot=zero_shot,
                few_shot=few_shot,
                layers=layers,
                by_layer=by_layer,
                best_layer=layers[by_layer.index(max(by_layer))],
            )

    def _layers(self, network: Network) -> list[int]:
        count, wanted = network.view.layers, self._plan.layers
        if wanted is None:
            return list(range(1, count + 1))
        if not wanted or not all(1 <= layer <= count for layer in wanted):
            raise LmtuiError(f"Choose layers from 1 to {count} of {network.name}.")
        return sorted(set(wanted))

    def _vectors(
        self, network: Network, judge: "_Judge", points: list[Point], report: Report
    ) -> Array:
        """(layers, width). Each shot is in turn the query after the others. The mean over them
        keeps the task and loses any one answer, and no test row has a part in it."""
        shots, states = self._shots, []
        queries = shots[:_MOST_QUERIES]
        for at, query in enumerate(queries):
            report(Progress("Reading the shots", at, len(queries), "prompts"))
            ids = judge.encode([*shots[:at], *shots[at + 1 :]], query).ids
            states.append(np.concatenate(network.view.read(ids, points, [len(ids) - 1])))
        mean: Array = np.mean(states, axis=0)
        return mean


class _Judge:
    """Of labels or choices, the likeliest is the answer. Any other answer is right if greedy
    decoding would begin with all of its tokens."""

    def __init__(self, network: Network, encoder: Encoder) -> None:
        self._network, self.encoder, self._task = network, encoder, encoder.task
        self.has_options = self._task.kind in ("labels", "choices")

    def encode(self, shots: Sequence[Row], row: Row) -> Encoded:
        encoded = self.encoder.encode(shots, row)
        if self._task.kind == "text":
            answers = self._task.right_answers(row)
            encoded = encoded._replace(labels=list(map(self.encoder.text_ids, answers)))
        if encoded.length > self._network.limit:
            raise LmtuiError(
                f"A prompt with {len(shots)} shots has {encoded.length:,} tokens, and a task "
                f"vector takes up to {self._network.limit:,}. Use fewer shots or shorter rows."
            )
        return encoded

    def is_right(self, row: Row, encoded: Encoded, hooks: Hooks) -> bool:
        prompt, passes = encoded.ids, {}
        for lead in {tuple(label[:-1]) for label in encoded.labels}:  # one for one-token labels
            ids = [*prompt, *lead]
            passes[lead] = Rows(
                self._network.view.run(ids, hooks, range(len(prompt) - 1, len(ids)))
            )
        read = [(passes[tuple(label[:-1])], label) for label in encoded.labels]
        if not self.has_options:
            return any(rows.argmax() == label for rows, label in read)
        totals = [sum(rows.logprobs(range(len(label)), label)) for rows, label in read]
        return totals.index(max(totals)) == self._task.gold_place(row)


def _put(vector: Array, position: int, states: Array) -> Array:
    states[position] = vector
    return states
