"""Tries a task vector after each layer, and grades the answers as an experiment does."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from msgspec import structs

from lmtui.backends.rows import Rows
from lmtui.decoding.events import Done
from lmtui.decoding.request import Request
from lmtui.decoding.runner import Continuation, Likelihood
from lmtui.decoding.sequence import SequenceState
from lmtui.eval import metrics
from lmtui.eval.design import Design, sample_places
from lmtui.eval.experiment import Experiment
from lmtui.eval.grading import Grade, Grader, Query
from lmtui.eval.leaks import leak_warning
from lmtui.eval.shots import Draw, input_key
from lmtui.inspection.network import InspectedModel
from lmtui.inspection.view import Array, Point, Site
from lmtui.interpret.steering.task_vectors import FEWEST_SHOTS, TaskVectorResult, TryTaskVector
from lmtui.models.options import ModelInfo
from lmtui.result import Provenance, sha256
from lmtui.tasks.task import Row
from lmtui.text.figures import count
from lmtui.text.thinking import Scan, split_thinking
from lmtui.util.errors import LmtuiError, recording_warnings
from lmtui.util.progress import PULSE, Progress, Report

_MOST_QUERIES = 10
"""How many of the shots take a turn as the query."""


class LayerSweep:
    """One run of `TryTaskVector`. Making it reads and checks the data, and needs no model."""

    def __init__(self, plan: TryTaskVector) -> None:
        self._plan, self._task = plan, plan.task
        if plan.task.reasoning:
            raise LmtuiError(
                f"'{plan.task.name}' reasons before it answers, and a task vector stands for the "
                "step just before the answer. Take out the task's reasoning field."
            )
        design = Design(task=plan.task, shots=plan.shots_to_draw, seeds=(plan.seed,))
        self._warnings: list[str] = []
        with recording_warnings(self._warnings):
            data = Experiment(design)
        self._hashes = {"test": sha256(data.test), "shots": sha256(data.pool)}
        self._shots = [data.pool[at] for at in Draw(data.pool, design.cells()[0], False).places]
        if len(self._shots) < FEWEST_SHOTS:
            raise LmtuiError(f"A task vector needs at least {FEWEST_SHOTS} shots.")
        shown = {input_key(plan.task, shot) for shot in self._shots}
        plan.task.check_direct("A task vector")
        rows = [row for row in data.test if input_key(plan.task, row) not in shown]
        self._rows = [rows[at] for at in sample_places(len(rows), plan.limit, plan.seed)]
        if not self._rows:
            name = Path(plan.task.test or "").name
            raise LmtuiError(f"Every row of {name} is among the shots. Use fewer shots.")
        if leak := leak_warning(plan.task, self._rows):
            self._warnings.append(leak)

    def run(self, network: InspectedModel, report: Report) -> Iterator[TaskVectorResult]:
        """Gives the mean scores so far, after each test row."""
        info = network.info
        provenance = Provenance.of(info, data=self._hashes, seeds=[self._plan.seed])
        model = PatchedModel(network, structs.replace(info, context=network.limit), report)
        task = self._task
        grader = Grader(model, task, chat=self._plan.chat, thinking=False, rows=self._rows)
        layers = self._layers(network)
        points = [Point(Site.RESIDUAL, layer) for layer in layers]
        ask = partial(_query, grader, network.limit)
        queries = [(ask([], row), ask(self._shots, row)) for row in self._rows]
        vectors = self._vectors(network, ask, points, report)
        patches = [{}, *({point: vector} for point, vector in zip(points, vectors, strict=True))]
        totals, cut = np.zeros(2 + len(layers)), 0  # few-shot, zero-shot, then each layer
        for done, (bare, full) in enumerate(queries, 1):
            model.is_wanted = partial(_may_score, grader, bare.row)
            grades: list[Grade] = []
            for query, patch in [(full, {}), *((bare, patch) for patch in patches)]:
                report(Progress("Trying the task vector", done - 1, len(queries), "rows"))
                model.vectors = patch
                grades += grader.grade([query])
            totals += [grade.value for grade in grades]
            cut += sum(grade.cut for grade in grades)
            few_shot, zero_shot, *by_layer = (totals / done).tolist()
            warnings = list(self._warnings)
            if cut:
                warnings.append(f"{count(cut, 'answer')} reached the limit on tokens.")
            has_options = task.kind in ("labels", "choices")
            yield TaskVectorResult(
                task=task.name,
                model=info,
                shots=len(self._shots),
                seed=self._plan.seed,
                chat=grader.encoder.chat,
                generated=not has_options,
                metric=None if has_options else task.metric or "exact",
                done=done,
                total=len(queries),
                zero_shot=zero_shot,
                few_shot=few_shot,
                layers=layers,
                by_layer=by_layer,
                best_layer=layers[by_layer.index(max(by_layer))],
                warnings=warnings,
                provenance=provenance,
            )

    def _layers(self, network: InspectedModel) -> list[int]:
        last, wanted = network.view.layers, self._plan.layers
        if wanted is None:
            return list(range(1, last + 1))
        if not wanted or not all(1 <= layer <= last for layer in wanted):
            raise LmtuiError(f"Choose layers from 1 to {last} of {network.name}.")
        return sorted(set(wanted))

    def _vectors(
        self,
        network: InspectedModel,
        ask: Callable[..., Query],
        points: list[Point],
        report: Report,
    ) -> Array:
        """Returns the task vectors as (layers, width).

        Each shot is in turn the query after the others. The mean over them keeps the task and loses
        any one answer, and no test row has a part in it.
        """
        shots, states = self._shots, []
        queries = shots[:_MOST_QUERIES]
        for at, query in enumerate(queries):
            report(Progress("Reading the shots", at, len(queries), "prompts"))
            ids = ask([*shots[:at], *shots[at + 1 :]], query).encoded.ids
            states.append(np.concatenate(network.view.read(ids, points, [len(ids) - 1])))
        mean: Array = np.mean(states, axis=0)
        return mean


class PatchedModel:
    """A model to be graded, with `vectors` in the place of its states at each prompt's last token.

    It writes greedily. Its passes have hooks and no cache, so it makes as few as it can.
    """

    def __init__(self, network: InspectedModel, info: ModelInfo, report: Report) -> None:
        self.info, self.tokenizer = info, network.tokenizer
        self.vectors: dict[Point, Array] = {}
        self.is_wanted: Callable[[str], bool] = lambda text: True
        """Whether an answer that begins so is worth finishing."""
        self._view, self._report = network.view, report
        self._last_answer: list[int] = []

    def logprobs(self, continuations: Sequence[Continuation]) -> list[float]:
        return [each.logprob for each in self.likelihoods(continuations)]

    def likelihoods(self, continuations: Sequence[Continuation]) -> list[Likelihood]:
        passes: dict[tuple[int, ...], Rows] = {}  # labels of one token share one
        found = []
        for ids, given in continuations:
            if (key := (given, *ids[:-1])) not in passes:
                passes[key] = self._rows(ids[:-1], given, given)
            rows, tokens = passes[key], ids[given:]
            logprob = sum(rows.logprobs(range(len(tokens)), tokens))
            found.append(Likelihood(logprob, rows.argmax() == tokens))
        return found

    def complete(self, requests: Sequence[Request]) -> list[Done]:
        return [self._write(request.seeded()) for request in requests]

    def _write(self, request: Request) -> Done:
        """Layers next to each other often write the same, so the last answer is a draft."""
        sequence, given = SequenceState(self.tokenizer, self.info, request), len(request.ids)
        draft = self._last_answer[: sequence.room - 1]
        while not sequence.reason:
            self._report(PULSE)
            best = self._rows(sequence.ids + draft, given, len(sequence.ids)).argmax()
            for token, drafted in zip(best, [*draft, None], strict=True):
                sequence.add(token)
                if not sequence.reason and not self.is_wanted(sequence.text):
                    sequence.end("stop")
                if sequence.reason or token != drafted:
                    break
            draft = []
        self._last_answer = sequence.ids[given:-1]
        return sequence.finish([])

    def _rows(self, ids: list[int], given: int, start: int) -> Rows:
        """Returns the logits after ids[:start] and each later token. The prompt is ids[:given]."""
        hooks = {point: partial(_put, vector, given - 1) for point, vector in self.vectors.items()}
        return Rows(self._view.run(ids, hooks, range(start - 1, len(ids))))


def _query(grader: Grader, limit: int, shots: Sequence[Row], row: Row) -> Query:
    query = grader.fit(shots, row)
    if query is None or len(query.shots) < len(shots):
        raise LmtuiError(
            f"A prompt with {count(len(shots), 'shot')} and its answer do not fit in the "
            f"{limit:,} tokens that a task vector takes. Use fewer shots or shorter rows."
        )
    return query


def _may_score(grader: Grader, row: Row, written: str) -> bool:
    if Scan.start(opened=False).after(written).phase != "answer":
        return True
    return metrics.may_match(grader.task, row, split_thinking(written, opened=False)[1])


def _put(vector: Array, position: int, states: Array) -> Array:
    states[position] = vector
    return states
