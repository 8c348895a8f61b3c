"""Running a sweep, a batch of test rows at a time."""

import hashlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from msgspec import structs

from lmtui.backends.head_means import HeadMeans
from lmtui.backends.intervention import Intervention
from lmtui.eval import metrics
from lmtui.eval.checkpoint import ExperimentLog, date_of
from lmtui.eval.design import MAX_ITEMS, Cell, Design, sample_places
from lmtui.eval.formats import in_format
from lmtui.eval.grading import GradedModel
from lmtui.eval.rescoring import rescore
from lmtui.eval.results import Results, Run
from lmtui.eval.run_prompts import RunPrompts
from lmtui.eval.run_scorer import Priors, RunScorer, WordingData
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


_MeansOf = Callable[[RunPrompts], HeadMeans]


class PlannedRun(NamedTuple):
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
        self.data: list[WordingData] = []
        with recording_warnings(recorded_warnings()) as self._warnings:
            for task in (design.task, *design.templates):
                self.data.append(self._read(task, report))
        self.test, self.pool = self.data[0].test, self.data[0].pool
        cells = design.cells()
        if (size := sum(len(self.data[cell.wording].test) for cell in cells)) > MAX_ITEMS:
            raise LmtuiError(
                f"The sweep would score {size:,} items, and the limit is {MAX_ITEMS:,}. "
                "Use --limit, or fewer runs."
            )
        for wording, data in enumerate(self.data):
            own = (cell for cell in cells if cell.wording == wording)
            widest = {cell.selection: cell for cell in sorted(own, key=lambda c: c.shots or 0)}
            for cell in widest.values():  # each has enough shots
                Draw(data.pool, cell._replace(corrupt=0), design.balanced).for_item(data.test[0])

    def first_prompts(self, runner: GradedModel) -> RunPrompts:
        """Returns the prompts of the first run, and scores nothing."""
        cell = self.plan(runner.tokenizer)[0].cell
        return RunScorer(self.design, self.data[cell.wording], runner, 0, cell, {}).prompts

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

    def scorer(
        self, number: int, plain: "Runner", intervention: Intervention, means_of: _MeansOf
    ) -> RunScorer:
        """Returns the scorer of one of the design's cells, to be run apart from the others."""
        design, cell = self.design, self.design.cells()[number]
        chat = use_chat(plain.tokenizer, design.chat, cell.template)
        cell = cell._replace(template=with_system(cell.template, design.system, chat))
        data, over = self.data[cell.wording], None
        if intervention.lacks_means:
            means = means_of(RunScorer(design, data, plain, number, cell, {}).prompts)
            intervention, over = intervention.with_means(means), means.over
        runner = plain.with_intervention(intervention)
        return RunScorer(design, data, runner, number, cell, {}, over)

    def _parts(self, plain: "Runner", means_of: _MeansOf | None, held: ExitStack) -> Iterator[Run]:
        design, runner = self.design, plain.with_intervention(self.design.intervention)
        plan = self.plan(runner.tokenizer)
        facts: dict[str, object] = {
            "date": self._date,
            "versions": Provenance.of(runner.info).versions,
            "planned": sum(len(self.data[each.cell.wording].test) for each in plan),
            "left_out": design.size - len(plan),
        }
        checkpoints = [ExperimentLog(design, runner.info, data.hashes) for data in self.data]
        for checkpoint in checkpoints:
            held.callback(checkpoint.close)
        scored: dict[str, list[Run]] = {}  # two conditions may share a run by chance
        priors: Priors = {}
        for number, cell, prompts in plan:
            if means_of and design.intervention.lacks_means:
                scorer = self.scorer(number, plain, design.intervention, means_of)
            else:
                scorer = RunScorer(design, self.data[cell.wording], runner, number, cell, priors)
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

    def plan(self, tokenizer: Tokenizer | None) -> list[PlannedRun]:
        """Returns the sweep without the runs and whole conditions that repeat an earlier one.

        With no tokenizer, only those are left out that do so on every model.
        """
        conditions: dict[Hashable, dict[str, PlannedRun]] = {}
        for number, cell in enumerate(self.design.cells()):
            chat = tokenizer is not None and use_chat(tokenizer, self.design.chat, cell.template)
            cell = cell._replace(template=with_system(cell.template, self.design.system, chat))
            key = (cell.wording, cell.variant, cell.shots, cell.selection)
            own = conditions.setdefault(key, {})
            prompts = self._prompts(cell, chat)
            own.setdefault(prompts, PlannedRun(number, cell, prompts))
        distinct: dict[frozenset[str], dict[str, PlannedRun]] = {}
        for own in conditions.values():
            distinct.setdefault(frozenset(own), own)
        plan = [each for own in distinct.values() for each in own.values()]
        wordings = {each.cell.wording for each in plan}
        for wording, task in enumerate(self.design.templates, 1):
            if wording not in wordings:
                warn(f"'{task.name}' has the very prompts of an earlier wording, so it is not run.")
        return plan

    def _prompts(self, cell: Cell, chat: bool) -> str:
        data = self.data[cell.wording]
        draw = Draw(data.pool, cell, self.design.balanced, data.retriever)
        task, shots = draw.task, [draw.shown(place) for place in draw.places]
        is_separated = not chat and (shots or task.instruction or task.kind == "text")
        wording = [task.instruction, task.example, task.separator if is_separated else ""]
        scoring = [task.labels, task.letters, task.extract, task.reasoning]
        scoring += [task.channel, task.stop, chat]
        retrieval = [data.hashes, cell.variant] if cell.retrieve and shots else None
        return _sha256([wording, scoring, shots, retrieval, data.hashes["test"]])

    def _read(self, task: Task, report: Report) -> WordingData:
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
        retriever = next((data.retriever for data in self.data if data.hashes == hashes), None)
        if design.retrieve and not retriever:
            retriever = make_retriever(design, task, pool, report)
        return WordingData(test, places if design.limit else [], pool, hashes, retriever, rows)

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
