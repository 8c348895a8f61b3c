"""Scoring one run of an experiment, a part of its test rows at a time."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from statistics import fmean
from time import perf_counter
from typing import NamedTuple

from msgspec import structs

from lmtui.backends.head_means import MeanSource
from lmtui.eval.design import Cell, Design
from lmtui.eval.grading import Grade, GradedModel, Grader, Query, best_label, option_names
from lmtui.eval.results import Item, Run, calibrate
from lmtui.eval.retrieval import Retriever
from lmtui.eval.run_prompts import RunPrompts
from lmtui.eval.shots import Draw
from lmtui.tasks.task import Row
from lmtui.util.errors import LmtuiError

_PART = 32
_REREADING = 8
"""A batch's rows have about this many times the tokens of the prefix that they share."""
_MEASURED_ROWS = 50
Priors = dict[tuple[str, ...], list[float]]
"""The log-probabilities of options with no prompt, which every run on a model shares."""
SharedPriors = dict[tuple[tuple[str, ...], ...], list[list[float]]]
"""The same by the parts that they were scored in, since what else is in a pass changes rounding."""


class WordingData(NamedTuple):
    """The rows of one wording."""

    test: list[Row]
    file_indices: list[int]
    """The places of the test rows in their file, if they are a sample."""
    pool: list[Row]
    """The rows that shots come from."""
    hashes: dict[str, str]
    retriever: Retriever | None
    test_file: list[Row]


class _Asked(NamedTuple):
    number: int
    places: list[int]
    """Those of its shots, in the pool."""
    query: Query


class RunScorer:
    """Scores one run."""

    def __init__(
        self,
        design: Design,
        data: WordingData,
        runner: GradedModel,
        number: int,
        cell: Cell,
        priors: Priors,
        means_over: MeanSource | None = None,
    ) -> None:
        self._design, self._data, self._runner = design, data, runner
        self._number, self._cell, self._means_over = number, cell, means_over
        self._draw = Draw(data.pool, cell, design.balanced, data.retriever)
        self._task = self._draw.task
        self._grader = Grader(
            runner,
            self._task,
            chat=design.chat,
            thinking=design.thinking,
            max_tokens=design.max_tokens,
            thinking_tokens=design.thinking_tokens,
            rows=data.test,
            samples=design.samples,
            temperature=design.temperature,
        )
        self.room = self._grader.max_tokens
        self._priors = priors
        self._biases: dict[tuple[int, ...], list[float]] = {}
        self.thinking = self._grader.encoder.thinking

    @property
    def prompts(self) -> RunPrompts:
        def ask(number: int) -> Query | None:
            asked = self._ask(number)
            return asked.query if asked else None

        data, encoder = self._data, self._grader.encoder
        return RunPrompts(
            self._draw, encoder, data.pool, data.test_file, data.hashes, len(data.test), ask
        )

    def can_resume(self, part: Run) -> bool:
        """Whether a checkpoint's part had this run's prompts. A release may word a chat anew."""
        has_prompts = not part.chat or part.prompt == self._header.prompt
        has_labels = all(row == self._draw.shown(at) for at, row in part.examples.items())
        return has_prompts and has_labels and part.shot_rows == self._draw.places

    def adopt(self, part: Run) -> Run:
        """Returns a part that was scored on the same prompts, as a part of this run."""
        return structs.replace(
            placed(part, self._cell),
            number=self._number,
            model=self._runner.info,
            template=self._task.with_examples([]),
            means_over=self._means_over,
        )

    def batch(
        self, start: int, empty_cache: Callable[[], None], known: SharedPriors
    ) -> Iterator[Run]:
        """Yields some parts from `start` on, whose every bit is the same whatever ran before.

        How the cached shots were read changes rounding, so they are read again. A batch with many
        shots has more rows, to pay for that.
        """
        shared, own = prompt_sizes(self._draw, self._data, bool(self._cell.retrieve))
        size = _PART * max(math.ceil(_REREADING * shared / (_PART * max(own, 1))), 1)
        stop = min(start + size, len(self._data.test))
        self._biases, self._priors = {}, {}
        for first in range(start, stop if self._task.choices else start, _PART):
            asked = filter(None, map(self._ask, range(first, min(first + _PART, stop))))
            rows = {self._prior_key(each.query.row): each.query.row for each in asked}
            if (keys := tuple(rows)) not in known:
                empty_cache()
                known[keys] = self._grader.option_priors(list(rows.values()))
            self._priors.update(zip(keys, known[keys], strict=True))
        empty_cache()
        return self.parts(start, stop)

    def parts(self, start: int, stop: int | None = None) -> Iterator[Run]:
        total = stop or len(self._data.test)
        for first in range(start, total, _PART):
            started, numbers = perf_counter(), range(first, min(first + _PART, total))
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
        cell, total = self._cell, len(self._data.test)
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
            selection=cell.selection,
            chat=self._grader.encoder.chat,
            max_tokens=self.room,
            thinking=self.thinking,
            shot_rows=self._draw.places,
            examples={},
            prompt=self._runner.tokenizer.decode(first.query.encoded.ids),
            data_sha256=self._data.hashes,
            means_over=self._means_over,
            total=total,
        )

    def _shots(self, places: Sequence[int]) -> list[Row]:
        return [self._draw.shown(place) for place in places]

    def _ask(self, number: int) -> _Asked | None:
        row = self._data.test[number]
        places = self._draw.for_item(row)
        in_file = self._data.file_indices[number] if self._data.file_indices else number
        if (query := self._grader.fit(self._shots(places), row, in_file)) is None:
            return None
        return _Asked(number, places[len(places) - len(query.shots) :], query)

    def _rotations(self, batch: list[_Asked], grades: list[Grade]) -> list[list[int]]:
        """Returns, for each item, the place of the option that it chose in each rotation."""
        if not self._design.rotate:
            return [[] for _ in batch]
        encode, queries = self._grader.encoder.encode, []
        for _, _, (row, shots, encoded, _) in batch:
            rows = [self._task.rotated(row, steps) for steps in range(1, len(encoded.labels))]
            queries += [Query(each, shots, encode(shots, each)) for each in rows]
        others = iter(self._grader.grade(queries))
        rounds = [[grade, *islice(others, len(grade.logprobs) - 1)] for grade in grades]
        return [[each.logprobs.index(max(each.logprobs)) for each in own] for own in rounds]

    def _prior_key(self, row: Row) -> tuple[str, ...]:
        return (str(self._task.has_question), self._task.gap, *self._task.options(row))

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
        names, sample = option_names(self._task, asked.query.row), self._data.file_indices
        return Item(
            index=asked.number,
            file_index=sample[asked.number] if sample else None,
            row=asked.query.row,
            gold=grade.gold,
            predicted=grade.predicted,
            normalized_predicted=grade.normalized_predicted,
            calibrated_predicted=self._calibrated(asked, grade),
            logprobs=dict(zip(names or [grade.gold], grade.logprobs, strict=bool(names))),
            score=float(grade.predicted == grade.gold) if grade.score is None else grade.score,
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


def placed(run: Run, cell: Cell) -> Run:
    """Returns a run as the one at this place in a sweep."""
    return structs.replace(
        run,
        wording=cell.wording,
        variant=cell.variant,
        seed=cell.seed,
        order=cell.order,
        format=cell.format,
        retrieve=cell.retrieve,
        selection=cell.selection,
    )


def prompt_sizes(draw: Draw, data: WordingData, is_retrieved: bool) -> tuple[float, float]:
    """Returns about how many characters a run's prompts share, and how many each row adds."""
    task, rows = draw.task, data.test[:_MEASURED_ROWS]
    shots = sum(len(task.shot(draw.shown(place)) + task.separator) for place in draw.places)
    own = fmean(len(task.shot(row)) + len("".join(task.options(row)[1:])) for row in rows)
    shared = len(task.instruction)
    return (shared, own + shots) if is_retrieved else (shared + shots, own)
