"""Running a sweep, a batch of test rows at a time."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import msgspec
from msgspec import structs

from lmtui.decoding.request import Request
from lmtui.decoding.runner import Runner
from lmtui.decoding.settings import Settings
from lmtui.errors import LmtuiError
from lmtui.fewshot import scoring
from lmtui.fewshot.checkpoint import ExperimentCheckpoint
from lmtui.fewshot.data import read_rows
from lmtui.fewshot.design import MAX_ITEMS, Cell, Design
from lmtui.fewshot.encoding import Encoded, Encoder
from lmtui.fewshot.results import Item, Run, calibrate
from lmtui.fewshot.shots import Draw
from lmtui.prompts.building import stop_strings
from lmtui.prompts.task import Row
from lmtui.text.thinking import split_thinking

_BATCH = 32
_GENERATED_BATCH = 8


class Experiment:
    """Making one reads and checks the data, so that mistakes show before a model loads."""

    def __init__(self, design: Design) -> None:
        self.design, task = design, design.task
        assert task.test is not None
        test = read_rows(Path(task.test), task)
        if design.shots is None:
            self.pool = task.examples
        else:
            self.pool = read_rows(Path(task.train), task) if task.train else task.examples or test
        self.test = test[: design.limit]
        if (size := len(self.test) * design.size) > MAX_ITEMS:
            raise LmtuiError(
                f"The sweep would score {size:,} items, and the limit is {MAX_ITEMS:,}. "
                "Use --limit, or fewer runs."
            )
        self.hashes = {"test": _sha256(self.test), "shots": _sha256(self.pool)}
        for each in (task, *design.templates):
            if len(set(each.labels.values())) < len(each.labels):
                raise LmtuiError(f"Two labels of '{each.name}' have the same word. Change one.")
        widest = max(design.cells(), key=lambda cell: cell.shots or 0)
        Draw(self.pool, widest, design.balanced)

    def run(self, runner: Runner) -> Iterator[Run]:
        """Each run in parts. What an interrupted sweep had finished comes first, at no cost."""
        checkpoint = ExperimentCheckpoint(self.design, runner.info, self.hashes)
        twins: dict[bytes, list[Run]] = {}  # runs with the same prompts, as at zero shots
        for number, cell in enumerate(self.design.cells()):
            job = _Job(self, runner, number, cell)
            parts = twins.setdefault(job.identity, []) or checkpoint.parts(number)
            own = {"number": number, "seed": cell.seed, "order": cell.order}
            yield from (structs.replace(part, variant=cell.variant, **own) for part in parts)
            twins[job.identity] = parts
            for part in job.parts(start=sum(part.done for part in parts)):
                checkpoint.write(part)
                parts.append(part)
                yield part


class _Query(NamedTuple):
    number: int
    row: Row
    places: list[int]
    encoded: Encoded


class _Job:
    """One run."""

    def __init__(self, experiment: Experiment, runner: Runner, number: int, cell: Cell) -> None:
        self._experiment, self._runner, self._number, self._cell = experiment, runner, number, cell
        design = experiment.design
        self._draw = Draw(experiment.pool, cell, design.balanced)
        self._task = self._draw.task
        self._encoder = Encoder(runner.tokenizer, self._task, design.chat)
        self._room = runner.info.context - (0 if self._task.labels else design.max_tokens)
        self._biases: dict[tuple[int, ...], list[float]] = {}
        places = self._draw.places
        self.identity = msgspec.json.encode([self._task, places, self._shots(places)])

    def parts(self, start: int) -> Iterator[Run]:
        test, size = self._experiment.test, _BATCH if self._task.labels else _GENERATED_BATCH
        for first in range(start, len(test), size):
            started, numbers = perf_counter(), range(first, min(first + size, len(test)))
            queries = {number: self._query(number) for number in numbers}
            groups: dict[tuple[int, ...], list[_Query]] = {}  # those that share a prefix
            for query in filter(None, queries.values()):
                groups.setdefault(tuple(query.places), []).append(query)
            answer = self._classify if self._task.labels else self._generate
            items = [item for group in groups.values() for item in answer(group)]
            used = {*self._draw.places, *(place for places in groups for place in places)}
            yield structs.replace(
                self._header,
                examples={place: self._draw.shown(place) for place in used},
                items=sorted(items, key=lambda item: item.index),
                skipped=[number for number, query in queries.items() if query is None],
                seconds=perf_counter() - started,
            )

    @cached_property
    def _header(self) -> Run:
        cell, total = self._cell, len(self._experiment.test)
        if (first := next(filter(None, map(self._query, range(total))), None)) is None:
            raise LmtuiError(
                f"No test row fits in the context of {self._runner.info.context:,} tokens, even "
                "with no shots. Shorten the instruction or the rows, or raise --context."
            )
        return Run(
            number=self._number,
            model=self._runner.info,
            template=self._task.with_examples([]),
            variant=cell.variant,
            shots=len(self._draw.places),
            seed=cell.seed,
            order=cell.order,
            chat=self._encoder.chat,
            shot_rows=self._draw.places,
            examples={},
            prompt=self._runner.tokenizer.decode(first.encoded.ids),
            data_sha256=self._experiment.hashes,
            total=total,
        )

    def _shots(self, places: Sequence[int]) -> list[Row]:
        return [self._draw.shown(place) for place in places]

    def _query(self, number: int) -> _Query | None:
        row = self._experiment.test[number]
        places = self._draw.for_item(row)
        encoded = self._encoder.fit(self._shots(places), row, self._room)
        return encoded and _Query(number, row, places[len(places) - encoded.shots :], encoded)

    def _classify(self, group: list[_Query]) -> Iterator[Item]:
        words, places = list(self._task.labels.values()), tuple(group[0].places)
        if places not in self._biases:
            shots = self._shots(places)
            self._biases[places] = scoring.label_bias(self._runner, self._encoder, shots)

        def best(values: Sequence[float]) -> str:
            return words[values.index(max(values))]

        scores = scoring.label_logprobs(self._runner, [query.encoded for query in group])
        for query, logprobs in zip(group, scores, strict=True):
            pairs = zip(logprobs, query.encoded.labels, strict=True)
            yield structs.replace(
                self._item(query, self._task.word(query.row), best(logprobs)),
                normalized_predicted=best([value / len(tokens) for value, tokens in pairs]),
                calibrated_predicted=best(calibrate(logprobs, self._biases[places])),
                logprobs=dict(zip(words, logprobs, strict=True)),
                tie=logprobs.count(max(logprobs)) > 1,
            )

    def _generate(self, group: list[_Query]) -> Iterator[Item]:
        task = self._task.with_examples(self._shots(group[0].places))
        stop = () if self._encoder.chat else stop_strings(task)
        settings = Settings(temperature=0.0, max_tokens=self._experiment.design.max_tokens)
        requests = [Request.after(query.encoded.ids, settings, stop=stop) for query in group]
        for query, done in zip(group, self._runner.complete(requests), strict=True):
            answer = split_thinking(done.text, opened=done.thinking is not None)[1]
            gold, predicted = map(scoring.normalize, (task.word(query.row), answer))
            yield structs.replace(self._item(query, gold, predicted), output=done.text)

    def _item(self, query: _Query, gold: str, predicted: str) -> Item:
        prompt = self._runner.tokenizer.decode(query.encoded.ids)
        keep = len(os.path.commonprefix([prompt, self._header.prompt]))  # noqa: RUF071
        return Item(
            index=query.number,
            row=query.row,
            gold=gold,
            predicted=predicted,
            shots=len(query.places),
            shot_rows=None if query.places == self._draw.places else query.places,
            prompt_tokens=len(query.encoded.ids),
            prompt_keep=keep,
            prompt_rest=prompt[keep:],
        )


def _sha256(rows: Sequence[Row]) -> str:
    """Of the rows as they were read, so that the same data in another file format agrees."""
    return hashlib.sha256(msgspec.json.encode(rows, order="sorted")).hexdigest()
