"""Running a sweep, a batch of test rows at a time."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import msgspec
from msgspec import structs

from lmtui.decoding.runner import Runner
from lmtui.errors import LmtuiError
from lmtui.fewshot import metrics
from lmtui.fewshot.checkpoint import Checkpoint
from lmtui.fewshot.data import read_rows
from lmtui.fewshot.design import MAX_ITEMS, Cell, Design, sample_places
from lmtui.fewshot.formats import in_format
from lmtui.fewshot.grading import Grade, Grader, Query, best_label, option_names
from lmtui.fewshot.results import Item, Run, calibrate
from lmtui.fewshot.retrieval import Retriever
from lmtui.fewshot.shots import Draw
from lmtui.progress import Report, ignore
from lmtui.prompts.task import Row

_BATCH = 32
_Priors = dict[tuple[str, ...], list[float]]
"""The log-probabilities of options with no prompt, which every run on a model shares."""


class Experiment:
    """Making one reads and checks the data, so that mistakes show before a model loads."""

    def __init__(self, design: Design, report: Report = ignore) -> None:
        self.design, task = design, design.task
        assert task.test is not None
        test = read_rows(Path(task.test), task)
        if design.shots is not None and task.train:
            self.pool = read_rows(Path(task.train), task)
        elif design.shots is not None and not task.examples:
            self.pool = test
        else:
            self.pool = task.with_checked_examples().examples
        places = sample_places(len(test), design.limit, design.limit_seed or 0)
        self.file_indices = places if design.limit else []
        """The places of the test rows in their file, if they are a sample."""
        self.test = [test[at] for at in places[: design.first]]
        self._check_rows()
        if (size := len(self.test) * design.size) > MAX_ITEMS:
            raise LmtuiError(
                f"The sweep would score {size:,} items, and the limit is {MAX_ITEMS:,}. "
                "Use --limit, or fewer runs."
            )
        self.hashes = {"test": _sha256(self.test), "shots": _sha256(self.pool)}
        for each in (task, *design.templates):
            if len(set(each.labels.values())) < len(each.labels):
                raise LmtuiError(f"Two labels of '{each.name}' have the same word. Change one.")
            in_format(each, design.formats - 1)  # it has so many
        widest = max(design.cells(), key=lambda cell: cell.shots or 0)
        Draw(self.pool, widest, design.balanced).for_item(self.test[0])  # there are enough shots
        self.retriever = None
        if design.retrieve:
            self.retriever = Retriever(design.retrieve, task, self.pool, report)

    def _check_rows(self) -> None:
        design = self.design
        for task in (design.task, *design.templates):
            key = task.reasoning_key
            has_shots = design.shots is None or any(design.shots)
            if key and has_shots and (lacking := sum(not row[key] for row in self.pool)):
                raise LmtuiError(
                    f"{lacking:,} of the {len(self.pool):,} rows that shots come from have no "
                    f"'{task.reasoning}'. A shot must show its reasoning."
                )
            metrics.check_gold(task, self.test)

    def run(self, runner: Runner) -> Iterator[Run]:
        """Each run in parts. What an interrupted sweep had finished comes first, at no cost."""
        runner = runner.under(self.design.intervention)
        checkpoint = Checkpoint(self.design, runner.info, self.hashes)
        twins: dict[bytes, list[Run]] = {}  # runs with the same prompts, as at zero shots
        priors: _Priors = {}
        for number, cell in enumerate(self.design.cells()):
            job = _Job(self, runner, number, cell, priors)
            parts = twins.get(job.identity) or checkpoint.parts(number, job.thinking, job.room)
            twins[job.identity] = parts
            yield from map(job.adopt, parts)
            for part in job.parts(start=sum(part.done for part in parts)):
                checkpoint.write(part)
                parts.append(part)
                yield part


class _Asked(NamedTuple):
    number: int
    places: list[int]
    """Those of its shots, in the pool."""
    query: Query


class _Job:
    """One run."""

    def __init__(
        self, experiment: Experiment, runner: Runner, number: int, cell: Cell, priors: _Priors
    ) -> None:
        self._experiment, self._runner, self._number, self._cell = experiment, runner, number, cell
        design = experiment.design
        self._draw = Draw(experiment.pool, cell, design.balanced, experiment.retriever)
        self._task = self._draw.task
        self._grader = Grader(
            runner,
            self._task,
            chat=design.chat,
            thinking=design.thinking,
            max_tokens=design.max_tokens,
            thinking_tokens=design.thinking_tokens,
            rows=experiment.test,
            samples=design.samples,
            temperature=design.temperature,
        )
        self.room = self._grader.max_tokens
        self._priors = priors
        self._biases: dict[tuple[int, ...], list[float]] = {}
        self.thinking = self._grader.encoder.thinking
        places = self._draw.places
        self.identity = msgspec.json.encode(
            [self._task, places, self._shots(places), cell.retrieve]
        )

    def adopt(self, part: Run) -> Run:
        """A part that was scored on the same prompts, as a part of this run."""
        cell = self._cell
        return structs.replace(
            part,
            number=self._number,
            model=self._runner.info,
            template=self._task.with_examples([]),
            wording=cell.wording,
            variant=cell.variant,
            seed=cell.seed,
            order=cell.order,
            format=cell.format,
            retrieve=cell.retrieve,
        )

    def parts(self, start: int) -> Iterator[Run]:
        total = len(self._experiment.test)
        for first in range(start, total, _BATCH):
            started, numbers = perf_counter(), range(first, min(first + _BATCH, total))
            batch = [asked for number in numbers if (asked := self._ask(number))]
            grades = self._grader.grade([asked.query for asked in batch])
            rotations = self._rotations(batch, grades)
            self._find_priors([asked.query.row for asked in batch])
            used = {*self._draw.places, *(place for asked in batch for place in asked.places)}
            yield structs.replace(
                self._header,
                examples={place: self._draw.shown(place) for place in used},
                items=list(map(self._item, batch, grades, rotations)),
                skipped=sorted(set(numbers) - {asked.number for asked in batch}),
                seconds=perf_counter() - started,
            )

    @cached_property
    def _header(self) -> Run:
        cell, total = self._cell, len(self._experiment.test)
        if (first := next(filter(None, map(self._ask, range(total))), None)) is None:
            beside = ""
            if self._task.kind == "text" or self._task.reasoning:
                beside = f" beside an answer of {self.room:,} (--max-tokens)"
            raise LmtuiError(
                f"No test row fits in the context of {self._runner.info.context:,} tokens{beside}, "
                "even with no shots. Shorten the instruction or the rows, or raise --context."
            )
        return Run(
            number=self._number,
            model=self._runner.info,
            template=self._task.with_examples([]),
            wording=cell.wording,
            variant=cell.variant,
            shots=len(self._draw.places),
            seed=cell.seed,
            order=cell.order,
            format=cell.format,
            retrieve=cell.retrieve,
            chat=self._grader.encoder.chat,
            max_tokens=self.room,
            thinking=self.thinking,
            shot_rows=self._draw.places,
            examples={},
            prompt=self._runner.tokenizer.decode(first.query.encoded.ids),
            data_sha256=self._experiment.hashes,
            total=total,
        )

    def _shots(self, places: Sequence[int]) -> list[Row]:
        return [self._draw.shown(place) for place in places]

    def _ask(self, number: int) -> _Asked | None:
        row = self._experiment.test[number]
        places = self._draw.for_item(row)
        if (query := self._grader.fit(self._shots(places), row)) is None:
            return None
        return _Asked(number, places[len(places) - len(query.shots) :], query)

    def _rotations(self, batch: list[_Asked], grades: list[Grade]) -> list[list[int]]:
        """For each item, the place of the option that it chose in each rotation."""
        if not self._experiment.design.rotate:
            return [[] for _ in batch]
        encode, queries = self._grader.encoder.encode, []
        for _, _, (row, shots, encoded) in batch:
            rows = [self._task.rotated(row, steps) for steps in range(1, len(encoded.labels))]
            queries += [Query(each, shots, encode(shots, each)) for each in rows]
        others = iter(self._grader.grade(queries))
        rounds = [[grade, *islice(others, len(grade.logprobs) - 1)] for grade in grades]
        return [[each.logprobs.index(max(each.logprobs)) for each in own] for own in rounds]

    def _prior_key(self, row: Row) -> tuple[str, ...]:
        return (self._task.gap, *self._task.options(row))

    def _find_priors(self, rows: list[Row]) -> None:
        if self._task.choices:
            new = {key: row for row in rows if (key := self._prior_key(row)) not in self._priors}
            found = self._grader.option_priors(list(new.values()))
            self._priors.update(zip(new, found, strict=True))

    def _calibrated(self, asked: _Asked, grade: Grade) -> str | None:
        names = option_names(self._task, asked.query.row)
        if self._task.choices:
            pairs = zip(grade.logprobs, self._priors[self._prior_key(asked.query.row)], strict=True)
            return best_label(names, [given - alone for given, alone in pairs])
        if not self._task.labels:
            return None
        if (places := tuple(asked.places)) not in self._biases:
            self._biases[places] = self._grader.label_bias(asked.query.shots)
        return best_label(names, calibrate(grade.logprobs, self._biases[places]))

    def _item(self, asked: _Asked, grade: Grade, rotations: list[int]) -> Item:
        ids = asked.query.encoded.ids
        prompt = self._runner.tokenizer.decode(ids)
        keep = len(os.path.commonprefix([prompt, self._header.prompt]))  # noqa: RUF071
        assert grade.gold is not None
        names, sample = option_names(self._task, asked.query.row), self._experiment.file_indices
        return Item(
            index=asked.number,
            file_index=sample[asked.number] if sample else None,
            row=asked.query.row,
            gold=grade.gold,
            predicted=grade.predicted,
            normalized_predicted=grade.normalized_predicted,
            calibrated_predicted=self._calibrated(asked, grade),
            logprobs=dict(zip(names or [grade.gold], grade.logprobs, strict=bool(names))),
            score=grade.score,
            rotations=rotations,
            answers=grade.answers,
            tie=grade.tie,
            output=grade.output,
            cut=grade.cut,
            shots=len(asked.places),
            shot_rows=None if asked.places == self._draw.places else asked.places,
            prompt_tokens=len(ids),
            prompt_keep=keep,
            prompt_rest=prompt[keep:],
        )


def _sha256(rows: Sequence[Row]) -> str:
    """Of the rows as they were read, so that the same data in another file format agrees."""
    return hashlib.sha256(msgspec.json.encode(rows, order="sorted")).hexdigest()
