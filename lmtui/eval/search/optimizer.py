"""Choosing a prompt on development rows, and testing it on rows that the choice never saw."""

import math
import random
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress
from time import perf_counter

from lmtui.decoding.runner import Runner
from lmtui.eval.grading import Grade, Grader
from lmtui.eval.leaks import leak_warning
from lmtui.eval.search.candidates import propose
from lmtui.eval.search.halving import Standing, cost, estimate, schedule
from lmtui.eval.search.plan import Found, Search, Trial
from lmtui.eval.search.split import split_rows
from lmtui.eval.significance import Difference, corrected, paired_test
from lmtui.result import Provenance, measured
from lmtui.tasks.task import Row, Task
from lmtui.text.figures import count
from lmtui.util.errors import LmtuiError, recording_warnings
from lmtui.util.progress import Progress, Report, ignore

_USUAL_SHOTS = 4
_BATCH = 32
_ROWS_PER_RANDOM_PROMPT = 5
"""Many prompts on a few rows each find their mean far better than a few prompts on every row."""
_FEWEST_RANDOM_PROMPTS = 30
_Marks = list[Standing | None]
"""For each row. One that does not fit in the context, even with no shots, has none."""


class Optimizer:
    """Making one reads and splits the data, so that mistakes show before a model loads."""

    def __init__(self, search: Search) -> None:
        self.search, task = search, search.task.with_checked_examples()
        self._start = task
        self._shots = len(task.examples)
        if search.shots is not None:
            self._shots = search.shots
        elif "shots" in search.vary:
            self._shots = self._shots or _USUAL_SHOTS
        self._about_data: list[str] = []
        with recording_warnings(self._about_data):
            self.split = split_rows(search, self._shots)
        rows = len(self.split.development)
        wanted = schedule(search.budget, rows)[0].candidates
        self.candidates = propose(search, self.split.pool, self._shots, wanted)
        if len(self.candidates) < 2:
            raise LmtuiError("These settings leave only one prompt to try. Let more of it vary.")
        self._rounds = schedule(search.budget, rows, len(self.candidates))

    def run(self, runner: Runner, report: Report = ignore) -> Iterator[Trial | Found]:
        provenance = Provenance.of(runner.info, data=self.split.hashes, seeds=[self.search.seed])
        return measured(self._search(runner, report), provenance)

    def _search(self, runner: Runner, report: Report) -> Iterator[Trial | Found]:
        started = perf_counter()
        scorer = _Scorer(runner, self.search, [*self.split.pool, *self.split.development], report)
        marks: list[_Marks] = [[] for _ in self.candidates]
        alive, trials = list(range(len(self.candidates))), []
        scorer.begin("Trying prompts", cost(self._rounds))
        for number, (survivors, rows) in enumerate(self._rounds, 1):
            alive, best = alive[:survivors], 0.0
            for at in alive:
                fresh = self.split.development[len(marks[at]) : rows]
                marks[at] += scorer.marks(self.candidates[at], fresh)
                score = estimate([mark for mark in marks[at] if mark])
                best = max(best, score)
                trial = Trial(
                    candidate=at, round=number, rows=rows, score=score, best=best, spent=scorer.done
                )
                trials.append(trial)
                yield trial
            alive = _ranked({at: marks[at] for at in alive})
        if not any(marks[alive[0]]):
            raise scorer.nothing_fits("development")
        yield self._test(scorer, self.candidates[alive[0]], trials, started)

    def finish(self, runner: Runner, report: Report = ignore) -> Found:
        *_, found = self.run(runner, report)
        assert isinstance(found, Found)
        return found

    def _test(self, scorer: "_Scorer", winner: Task, trials: list[Trial], started: float) -> Found:
        unseen, start = self.split.unseen, self._start
        scorer.begin("Testing the winner", len(unseen) * (3 if start.examples else 2))
        won = scorer.marks(winner, unseen)
        given = scorer.marks(start, unseen) if start.examples else won
        # The random prompts have the start's wording, so a row fits them if it fits that.
        kept = [at for at, fits in enumerate(scorer.fitting(start, unseen)) if fits and won[at]]
        if len(kept) < 2:
            raise scorer.nothing_fits("unseen")
        left_out, unseen = len(unseen) - len(kept), [unseen[at] for at in kept]
        scores = _scores([won[at] for at in kept])
        block = min(_ROWS_PER_RANDOM_PROMPT, math.ceil(len(unseen) / _FEWEST_RANDOM_PROMPTS))
        drawn = self._random_scores(scorer, unseen, block)
        tests = [paired_test(("a random prompt", "The winner"), drawn, scores, block)]
        if start.examples:
            names = ("the task's own prompt", "The winner")
            tests.append(paired_test(names, _scores([given[at] for at in kept]), scores))
        tests = corrected(tests)
        majority = max(Counter(row[start.answer_key] for row in unseen).values()) / len(unseen)
        score = statistics.fmean(scores)
        beats_random = tests[0].is_significant and tests[0].difference > 0
        return Found(
            task=winner,
            model=scorer.runner.info,
            candidates=len(self.candidates),
            development_rows=trials[-1].rows,
            development_score=trials[-1].best,
            rows=len(unseen),
            score=score,
            random_score=tests[0].first_score,
            start_score=tests[1].first_score if start.examples else None,
            majority_baseline=majority,
            comparisons=tests,
            gain=beats_random and score > majority,
            verdict=_verdict(tests, beats_random, score > majority),
            warnings=self._warnings(scorer, left_out),
            trials=trials,
            seconds=perf_counter() - started,
        )

    def _random_scores(self, scorer: "_Scorer", unseen: list[Row], block: int) -> list[float]:
        chance = random.Random(f"baseline {self.search.seed}")
        pool = [*self.split.pool, *self.split.development]
        scores = []
        for at in range(0, len(unseen), block):
            task = self._start.with_examples(chance.sample(pool, self._shots))
            scores += _scores(scorer.marks(task, unseen[at : at + block]))
        return scores

    def _warnings(self, scorer: "_Scorer", left_out: int) -> list[str]:
        found = list(self._about_data)
        if leak := leak_warning(self._start, self.split.unseen):
            found.append(leak)
        if self.split.uses_test_file:
            found.append(
                "With too few training rows, the search chose on a part of the test file, and "
                "these figures are from the rest. A later run on the whole file will flatter it."
            )
        if scorer.shortened:
            found.append(f"{count(scorer.shortened, 'prompt')} lost shots to fit the context.")
        if scorer.unfit:
            found.append(
                f"{count(len(scorer.unfit), 'row')} did not fit in the context even with no shots "
                f"({left_out:,} of the unseen ones). Prompts are compared on the others."
            )
        if scorer.empty:
            found.append(f"{count(scorer.empty, 'answer')} held no text, which counts as wrong.")
        if scorer.cut:
            found.append(f"{count(scorer.cut, 'answer')} reached the limit on tokens.")
        return found


class _Scorer:
    """Scores prompts on rows, and keeps count."""

    def __init__(self, runner: Runner, search: Search, known: list[Row], report: Report) -> None:
        """The `known` rows' answers decide how long a generated one may be."""
        self.runner, self._search, self._known, self._report = runner, search, known, report
        self.done = self.shortened = self.empty = self.cut = 0
        self.unfit: set[str] = set()
        self._label, self._total = "", 0

    def begin(self, label: str, total: int) -> None:
        self._label, self._total, self.done = label, total, 0

    def fitting(self, task: Task, rows: Sequence[Row]) -> list[bool]:
        """Whether each row fits in the context, if it has no shots."""
        grader = self._grader(task)
        fits = [grader.fit([], row) is not None for row in rows]
        self.unfit |= {repr(row) for row, it_fits in zip(rows, fits, strict=True) if not it_fits}
        return fits

    def nothing_fits(self, which: str) -> LmtuiError:
        return LmtuiError(
            f"Too few {which} rows fit in the context of {self.runner.info.context:,} tokens, even "
            "with no shots. Shorten the instruction or the rows, or raise --context."
        )

    def marks(self, task: Task, rows: Sequence[Row]) -> _Marks:
        grader = self._grader(task)
        marks: _Marks = []
        for first in range(0, len(rows), _BATCH):
            batch = rows[first : first + _BATCH]
            queries = [grader.fit(task.examples, row) for row in batch]
            grades = iter(grader.grade([query for query in queries if query]))
            for row, query in zip(batch, queries, strict=True):
                label = row[task.answer_key] if task.labels else ""
                if query is None:
                    self.unfit.add(repr(row))
                    marks.append(None)
                    continue
                grade = next(grades)
                self.shortened += len(query.shots) < len(task.examples)
                self.cut += grade.cut
                self.empty += grade.answer is not None and not grade.answer.strip()
                marks.append(Standing(grade.value, _margin(task, row, grade), label))
            self.done += len(batch)
            self._report(Progress(self._label, self.done, self._total, "items"))
        return marks

    def _grader(self, task: Task) -> Grader:
        """Every prompt gets the same room for its answer, whichever shots it has."""
        chat, thinking, bare = self._search.chat, self._search.thinking, task.with_examples([])
        return Grader(self.runner, bare, chat=chat, thinking=thinking, rows=self._known)


def _ranked(marks: dict[int, _Marks]) -> list[int]:
    """The candidates, best first, by the rows that fit them all. One that none fits is last."""
    scored = [at for at, own in marks.items() if any(own)]
    shared = [all(row) for row in zip(*(marks[at] for at in scored), strict=True)]
    scored.sort(key=lambda at: -estimate(list(filter(None, compress(marks[at], shared)))))
    return scored + [at for at in marks if at not in scored]


def _scores(marks: _Marks) -> list[float]:
    return [mark.score for mark in marks if mark]


def _margin(task: Task, row: Row, grade: Grade) -> float | None:
    if len(grade.logprobs) < 2:
        return None
    others = list(grade.logprobs)
    return others.pop(task.gold_place(row)) - max(others)


def _verdict(tests: list[Difference], beats_random: bool, beats_majority: bool) -> str:
    if not beats_random:
        return "No gain is shown: on unseen rows, the winner is not clearly above a random prompt."
    if not beats_majority:
        return "No gain is shown: always giving the commonest answer does as well as the winner."
    if len(tests) > 1 and not (tests[1].is_significant and tests[1].difference > 0):
        return "With these shots, the winner beats a random prompt, but not clearly the task's own."
    return "The gain holds on unseen rows, for these shots: others may not share it."
