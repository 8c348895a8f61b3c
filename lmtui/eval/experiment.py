"""Running a sweep, a batch of test rows at a time."""

import hashlib
import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from itertools import islice, takewhile
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from msgspec import structs

from lmtui.backends.head_means import HeadMeans
from lmtui.eval import metrics
from lmtui.eval.checkpoint import ExperimentLog, date_of
from lmtui.eval.design import MAX_ITEMS, Cell, Design, sample_places
from lmtui.eval.formats import in_format
from lmtui.eval.grading import Grade, GradedModel, Grader, Query, best_label, option_names
from lmtui.eval.rescoring import rescore
from lmtui.eval.results import Item, Results, Run, calibrate
from lmtui.eval.retrieval import Retriever
from lmtui.eval.run_prompts import RunPrompts
from lmtui.eval.shots import Draw, make_retriever
from lmtui.result import Provenance
from lmtui.tasks.building import use_chat, with_system
from lmtui.tasks.task import Row, Task
from lmtui.tasks.task_file import read_rows
from lmtui.text.tokenizer import Tokenizer
from lmtui.util.clock import frozen_date, today
from lmtui.util.errors import LmtuiError, recorded_warnings, recording_warnings, warn
from lmtui.util.progress import Report, ignore

if TYPE_CHECKING:
    from lmtui.decoding.runner import Runner


_BATCH = 32
_Priors = dict[tuple[str, ...], list[float]]
"""The log-probabilities of options with no prompt, which every run on a model shares."""
_MeansOf = Callable[[RunPrompts], HeadMeans]


class _Data(NamedTuple):
    """The rows of one wording."""

    test: list[Row]
    file_indices: list[int]
    """The places of the test rows in their file, if they are a sample."""
    pool: list[Row]
    """The rows that shots come from."""
    hashes: dict[str, str]
    retriever: Retriever | None
    test_file: list[Row]


class _Planned(NamedTuple):
    number: int
    cell: Cell
    prompts: str
    """A hash that runs share if all their prompts are the same."""


class Experiment:
    """Holds a design's checked data, and scores its runs on a model."""

    def __init__(self, design: Design, report: Report = ignore) -> None:
        design.check_functions()
        self.design = design
        self._date = design.date or date_of(design) or today().isoformat()
        self._files: dict[Hashable, list[Row]] = {}
        self._data: list[_Data] = []
        with recording_warnings(recorded_warnings()) as self._warnings:
            for task in (design.task, *design.templates):
                self._data.append(self._read(task, report))
        self.test, self.pool = self._data[0].test, self._data[0].pool
        cells = design.cells()
        if (size := sum(len(self._data[cell.wording].test) for cell in cells)) > MAX_ITEMS:
            raise LmtuiError(
                f"The sweep would score {size:,} items, and the limit is {MAX_ITEMS:,}. "
                "Use --limit, or fewer runs."
            )
        for wording, data in enumerate(self._data):
            own = (cell for cell in cells if cell.wording == wording)
            widest = {cell.selection: cell for cell in sorted(own, key=lambda c: c.shots or 0)}
            for cell in widest.values():  # each has enough shots
                Draw(data.pool, cell._replace(corrupt=0), design.balanced).for_item(data.test[0])

    def first_prompts(self, runner: GradedModel) -> RunPrompts:
        """Returns the prompts of the first run, and scores nothing."""
        cell = self._plan(runner.tokenizer)[0].cell
        return _RunScorer(self.design, self._data[cell.wording], runner, 0, cell, {}).prompts

    def run(self, runner: "Runner", means_of: _MeansOf | None = None) -> Iterator[Run]:
        """Yields each run in parts.

        What an interrupted sweep had finished comes first, at no cost. `means_of` measures the
        heads' means for each run, if the design ablates to them.
        """
        raised = [*self._warnings, *(runner.info.warnings or ())]
        with ExitStack() as held:
            parts = self._parts(runner, means_of, held)
            while True:
                with frozen_date(self._date), recording_warnings(raised):
                    part = next(parts, None)
                if part is None:
                    return
                yield structs.replace(part, warnings=list(dict.fromkeys([*raised, *part.warnings])))

    def _parts(self, plain: "Runner", means_of: _MeansOf | None, held: ExitStack) -> Iterator[Run]:
        design, runner = self.design, plain.with_intervention(self.design.intervention)
        plan = self._plan(runner.tokenizer)
        facts: dict[str, object] = {
            "date": self._date,
            "versions": Provenance.of(runner.info).versions,
            "planned": sum(len(self._data[each.cell.wording].test) for each in plan),
            "left_out": design.size - len(plan),
        }
        checkpoints = [ExperimentLog(design, runner.info, data.hashes) for data in self._data]
        for checkpoint in checkpoints:
            held.callback(checkpoint.close)
        scored: dict[str, list[Run]] = {}  # two conditions may share a run by chance
        priors: _Priors = {}
        for number, cell, prompts in plan:
            data = self._data[cell.wording]
            if means_of and design.intervention.lacks_means:
                means = means_of(_RunScorer(design, data, plain, number, cell, {}).prompts)
                runner = plain.with_intervention(design.intervention.with_means(means))
                facts["means_over"], priors = means.over, {}
            scorer = _RunScorer(design, data, runner, number, cell, priors)
            checkpoint = checkpoints[cell.wording]
            if prompts not in scored:
                kept = checkpoint.parts(number, scorer.thinking, scorer.room)
                scored[prompts] = list(map(_graded_as_now, takewhile(scorer.can_resume, kept)))
            parts = scored[prompts]
            for part in parts:
                yield structs.replace(scorer.adopt(part), **facts)
            for part in scorer.parts(start=sum(part.done for part in parts)):
                checkpoint.write(part := structs.replace(part, **facts))
                parts.append(part)
                yield part

    def _plan(self, tokenizer: Tokenizer) -> list[_Planned]:
        """Returns the sweep without the runs and whole conditions that repeat an earlier one."""
        conditions: dict[Hashable, dict[str, _Planned]] = {}
        for number, cell in enumerate(self.design.cells()):
            chat = use_chat(tokenizer, self.design.chat, cell.template)
            cell = cell._replace(template=with_system(cell.template, self.design.system, chat))
            key = (cell.wording, cell.variant, cell.shots, cell.selection)
            own = conditions.setdefault(key, {})
            prompts = self._prompts(cell, chat)
            own.setdefault(prompts, _Planned(number, cell, prompts))
        distinct: dict[frozenset[str], dict[str, _Planned]] = {}
        for own in conditions.values():
            distinct.setdefault(frozenset(own), own)
        plan = [each for own in distinct.values() for each in own.values()]
        wordings = {each.cell.wording for each in plan}
        for wording, task in enumerate(self.design.templates, 1):
            if wording not in wordings:
                warn(f"'{task.name}' has the very prompts of an earlier wording, so it is not run.")
        return plan

    def _prompts(self, cell: Cell, chat: bool) -> str:
        data = self._data[cell.wording]
        draw = Draw(data.pool, cell, self.design.balanced, data.retriever)
        task, shots = draw.task, [draw.shown(place) for place in draw.places]
        is_separated = not chat and (shots or task.instruction or task.kind == "text")
        wording = [task.instruction, task.example, task.separator if is_separated else ""]
        scoring = [task.labels, task.letters, task.extract, task.reasoning]
        scoring += [task.channel, task.stop, chat]
        retrieval = [data.hashes, cell.variant] if cell.retrieve and shots else None
        return _sha256([wording, scoring, shots, retrieval, data.hashes["test"]])

    def _read(self, task: Task, report: Report) -> _Data:
        """Reads a wording's own shots and test rows, or the design's task's where it has none."""
        design, main = self.design, self.design.task
        owner = task if task.test else main
        rows = self._rows(owner, owner.test, owner.test_labels)
        places = sample_places(len(rows), design.limit, design.limit_seed or 0)[: design.first]
        test = [rows[at] for at in places]
        is_drawn = not design.has_own_shots
        owner = task if task.examples or (is_drawn and task.train) else main
        if is_drawn and owner.train:
            pool = self._rows(owner, owner.train, owner.train_labels)
        elif is_drawn and not owner.examples:
            pool = rows
        else:
            pool = owner.with_checked_examples().examples
        self._check(task, test, pool)
        hashes = {"test": _sha256(test), "shots": _sha256(pool)}
        retriever = next((data.retriever for data in self._data if data.hashes == hashes), None)
        if design.retrieve and not retriever:
            retriever = make_retriever(design, task, pool, report)
        return _Data(test, places if design.limit else [], pool, hashes, retriever, rows)

    def _rows(self, task: Task, name: str | None, labels: str | None) -> list[Row]:
        """Reads a file's rows.

        A file that the design's task names is read as that task reads it, and only once.
        """
        assert name is not None
        main = self.design.task
        if (name, labels) in ((main.test, main.test_labels), (main.train, main.train_labels)):
            task = main
        if (key := (name, id(task))) not in self._files:
            self._files[key] = read_rows(Path(name), task)
        return self._files[key]

    def _check(self, task: Task, test: list[Row], pool: list[Row]) -> None:
        design, key = self.design, task.reasoning_key
        has_shots = any(cell.shots != 0 for cell in design.cells())
        if key and has_shots and (lacking := sum(not row[key] for row in pool)):
            raise LmtuiError(
                f"{lacking:,} of the {len(pool):,} rows that shots come from have no "
                f"'{task.reasoning}'. A shot must show its reasoning."
            )
        metrics.check_gold(task, test)
        if len(set(task.labels.values())) < len(task.labels):
            raise LmtuiError(f"Two labels of '{task.name}' have the same word. Change one.")
        in_format(task, design.formats - 1)  # it has so many


class _Asked(NamedTuple):
    number: int
    places: list[int]
    """Those of its shots, in the pool."""
    query: Query


class _RunScorer:
    """Scores one run."""

    def __init__(
        self,
        design: Design,
        data: _Data,
        runner: GradedModel,
        number: int,
        cell: Cell,
        priors: _Priors,
    ) -> None:
        self._design, self._data, self._runner = design, data, runner
        self._number, self._cell = number, cell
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
            selection=cell.selection,
        )

    def parts(self, start: int) -> Iterator[Run]:
        total = len(self._data.test)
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


def _sha256(rows: Sequence[object]) -> str:
    """Hashes the rows as they were read, so that the same data in another file format agrees."""
    return hashlib.sha256(msgspec.json.encode(rows, order="sorted")).hexdigest()


def _graded_as_now(part: Run) -> Run:
    """Grades a resumed part again if it needs that.

    A run has one grader, even if a release that recorded no versions began it.
    """
    task = part.template
    if part.versions or task.kind != "text" or task.metric == "likelihood":
        return part
    return structs.replace(part, items=rescore(Results([part])).runs[0].items)
