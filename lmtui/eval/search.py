"""The search for a better prompt, which is `lmtui optimize`.

It chooses a prompt on development rows, and tests it on rows that the choice never saw.
"""

import math
import random
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, compress, zip_longest
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

import msgspec
from msgspec import Struct, structs

from lmtui.eval.design import Design
from lmtui.eval.experiment import Experiment
from lmtui.eval.formats import formats_of, in_format
from lmtui.eval.grading import Grade, Grader
from lmtui.eval.halving import Standing, cost, estimate, schedule
from lmtui.eval.leaks import leak_warning
from lmtui.eval.shots import input_key
from lmtui.eval.significance import Difference, corrected, paired_test
from lmtui.jobs import Job, LoadedModel
from lmtui.models.options import ModelInfo
from lmtui.result import Provenance, Result, measured, sha256
from lmtui.tasks.building import check_system, use_chat, with_system
from lmtui.tasks.task import FILE_KEYS, Row, Task
from lmtui.tasks.task_file import WholeTask
from lmtui.tasks.task_saving import save_task
from lmtui.text.figures import count
from lmtui.util.errors import LmtuiError, check_keys, recording_warnings
from lmtui.util.overwriting import check_output
from lmtui.util.progress import Progress, Report, ignore

if TYPE_CHECKING:
    from lmtui.decoding.runner import Runner


Part = Literal["shots", "order", "words", "format"]
PARTS: tuple[Part, ...] = get_args(Part)
BUDGET = 400
REPORT_ROWS = 200
_BOUNDS = {"shots": (0, 1_000), "budget": (32, 1_000_000), "limit": (8, 1_000_000)}
_FEWEST_ROWS = 8
_MOST_DEVELOPMENT_ROWS = 2_000
_SYNONYMS = (
    (("negative", "positive"), ("bad", "good"), ("terrible", "great")),
    (
        ("negative", "neutral", "positive"),
        ("bad", "okay", "good"),
        ("terrible", "okay", "great"),
    ),
    (("no", "yes"), ("false", "true"), ("incorrect", "correct")),
    (
        ("contradiction", "neutral", "entailment"),
        ("no", "maybe", "yes"),
        ("false", "neither", "true"),
    ),
)
"""Families of label words. Words at the same place in a family stand for each other."""
_ATTEMPTS = 20
"""For each candidate that is wanted, since a small task soon runs out of different ones."""
_POOL_SAMPLE = 50
"""How many rows are looked at for each shot, to find some of every class."""
_USUAL_SHOTS = 4
_BATCH = 32
_ROWS_PER_RANDOM_PROMPT = 5
"""Many prompts on a few rows each find their mean far better than a few prompts on every row."""
_FEWEST_RANDOM_PROMPTS = 30
_Marks = list[Standing | None]
"""For each row. One that does not fit in the context, even with no shots, has none."""


class Trial(Struct, frozen=True, kw_only=True, tag_field="event", tag="trial"):
    """A candidate has been scored on more development rows."""

    candidate: int
    round: int
    rows: int
    score: float
    """Its estimated score on rows like those."""
    best: float
    """The highest of this round so far. It falls when more rows show that a leader was lucky."""
    spent: int
    """Of the budget."""


class Found(Result, frozen=True, kw_only=True, tag_field="event", tag="found"):
    """The winner, and how it did on rows that had no part in choosing it."""

    task: Task
    """The winning prompt."""
    model: ModelInfo
    candidates: int
    """How many prompts were tried."""
    development_rows: int
    development_score: float
    """It was chosen for this figure, which therefore flatters it."""
    rows: int
    """How many unseen rows it was tested on."""
    score: float
    """The winner's score on the unseen rows."""
    random_score: float
    """Of the task's own wording, with as many shots drawn at random."""
    start_score: float | None
    """Of the task as it was given, if it had shots."""
    majority_baseline: float
    comparisons: list[Difference]
    """Against the random prompts, and then against the task as it was given."""
    gain: bool
    """Whether it beats the random prompts beyond chance, and also the majority baseline."""
    verdict: str
    trials: list[Trial]
    seconds: float


class Search(Job[Trial | Found], frozen=True, kw_only=True, dict=True):
    """Searches for a better prompt. It gives a `Trial` for each score, and then what it `Found`."""

    task: Task
    shots: int | None = None
    """By default, as many as the task has, or else four."""
    budget: int = BUDGET
    """How many times a candidate may be scored on a development row, in all."""
    limit: int = REPORT_ROWS
    """How many unseen rows are sampled to test the winner on."""
    seed: int = 0
    vary: tuple[Part, ...] = PARTS
    words: tuple[tuple[str, ...], ...] = ()
    """More label words to try: sets with a word for each label, in the order of the labels."""
    chat: bool | None = None
    thinking: bool | None = None
    system: str = ""
    """It comes before the task's instruction, in the winner too."""

    def __post_init__(self) -> None:
        if not self.task.test:
            raise LmtuiError(f"The task '{self.task.name}' has no test data. Add test = \"FILE\".")
        check_system(self.system)
        vary = (self.vary,) if isinstance(self.vary, str) else tuple(self.vary)
        check_keys("The list of what to vary", vary, PARTS, "part")
        structs.force_setattr(self, "vary", vary)
        structs.force_setattr(self, "words", tuple(map(tuple, self.words)))
        for name, (low, high) in _BOUNDS.items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int) and low <= value <= high):
                raise LmtuiError(f"{name} takes a number from {low} to {high:,}, not {value!r}.")
        labels = self.task.labels
        if self.words and not labels:
            raise LmtuiError("Label words can be tried only on a task with [labels].")
        for words in self.words:
            if len(words) != len(labels) or len(set(words)) != len(words):
                raise LmtuiError(
                    f"'{','.join(words)}' must have a different word for each label, in the order "
                    f"of {','.join(labels.values())}."
                )
        if "shots" not in vary and self.shots not in (None, len(self.task.examples)):
            raise LmtuiError("The task's own shots are kept, so their number cannot be set.")

    def run(self, model: LoadedModel) -> Iterator[Trial | Found]:
        return self.optimizer.run(model.runner, model.report)

    @cached_property
    def optimizer(self) -> "Optimizer":
        return Optimizer(self)

    def prepare(self) -> None:
        """Reads and splits the data now, so that mistakes show before a model loads."""
        _ = self.optimizer


def check_winner_path(task: Task, name: str | Path) -> Path:
    """Checks the winner's path before the search.

    The task that it starts from is never replaced.
    """
    if Path(name).suffix.lower() != ".toml":
        raise LmtuiError(f"End the name of {name} in .toml, since it will be a task file.")
    return check_output(name, "task", [task.source, *(getattr(task, key) for key in FILE_KEYS)])


def save_winner(found: Found, path: Path) -> None:
    save_task(WholeTask(found.task), path)


class RowSplit(NamedTuple):
    pool: list[Row]
    """What the shots are drawn from."""
    development: list[Row]
    """One of each class in turn, so that any first few are balanced."""
    unseen: list[Row]
    """A seeded sample of the test rows, in a random order."""
    hashes: dict[str, str]
    """Of the data that they were taken from."""
    uses_test_file: bool
    """Whether the first two had to be taken from the test file."""


def split_rows(search: Search, shots: int) -> RowSplit:
    task, chance = search.task, random.Random(f"split {search.seed}")
    data = Experiment(Design(task=task, shots=(0,)))
    own = task.with_checked_examples().examples
    test = _without(task, data.test, own)
    spare = _without(task, _distinct(task, data.pool), [*own, *test]) if task.train else []
    chance.shuffle(test)
    uses_test_file = len(spare) < _FEWEST_ROWS + shots
    if uses_test_file:
        test = _distinct(task, test)
        kept = min(search.limit, len(test) // 2)
        test, spare = test[:kept], spare + test[kept:]
    chance.shuffle(spare)
    drawn = max(len(spare) // 4, shots - len(own)) if "shots" in search.vary else 0
    pool, development = own + spare[:drawn], spare[drawn:]
    if min(len(development), len(test)) < _FEWEST_ROWS:
        raise LmtuiError(
            f"The task '{task.name}' has too few rows to search: beside {shots} shots, it needs "
            f"{_FEWEST_ROWS} to choose on and {_FEWEST_ROWS} others to test on, and has "
            f"{len(development)} and {len(test)}. Give it more rows, or a train file."
        )
    development = alternating(task, development)[:_MOST_DEVELOPMENT_ROWS]
    hashes = {"test": sha256(data.test), "shots": sha256(data.pool)}
    return RowSplit(pool, development, test[: search.limit], hashes, uses_test_file)


def alternating(task: Task, rows: Sequence[Row]) -> list[Row]:
    """Returns one row of each class in turn, for as long as each has any."""
    if not task.labels:
        return list(rows)
    classes: dict[str, list[Row]] = {}
    for row in rows:
        classes.setdefault(row[task.answer_key], []).append(row)
    return [row for row in chain.from_iterable(zip_longest(*classes.values())) if row is not None]


def _distinct(task: Task, rows: Iterable[Row]) -> list[Row]:
    return list({input_key(task, row): row for row in rows}.values())


def _without(task: Task, rows: Iterable[Row], others: Iterable[Row]) -> list[Row]:
    taken = {input_key(task, row) for row in others}
    return [row for row in rows if input_key(task, row) not in taken]


def propose(search: Search, pool: Sequence[Row], shots: int, wanted: int) -> list[Task]:
    """Returns different prompts. The task as it stands is the first, if it has that many shots."""
    task, chance = search.task.with_checked_examples(), random.Random(f"search {search.seed}")
    word_sets = label_words(search)
    found = {_key(task): task} if len(task.examples) == shots else {}
    for _ in range(wanted * _ATTEMPTS):
        if len(found) == wanted:
            break
        rows = list(task.examples)
        if "shots" in search.vary:
            sample = chance.sample(pool, min(len(pool), _POOL_SAMPLE * shots))
            rows = alternating(task, sample)[:shots]
        if "order" in search.vary:
            chance.shuffle(rows)
        candidate = task.with_examples(rows)
        if "words" in search.vary and task.labels:
            labels = dict(zip(task.labels, chance.choice(word_sets), strict=True))
            candidate = structs.replace(candidate, labels=labels)
        # The user's format is more often good than a random one, so half of them keep it.
        if "format" in search.vary and chance.random() < 0.5:
            candidate = in_format(candidate, chance.randrange(len(formats_of(task))))
        found.setdefault(_key(candidate), candidate)
    return list(found.values())


def label_words(search: Search) -> list[tuple[str, ...]]:
    """Returns the task's own words, the user's, and synonyms; each also in the other case."""
    own = tuple(search.task.labels.values())
    sets = [own, *search.words]
    lowered = [word.lower() for word in own]
    for family in _SYNONYMS:
        for member in family:
            if sorted(member) == sorted(lowered):
                sets += [tuple(other[member.index(w)] for w in lowered) for other in family]
    for words in list(sets):
        if all(len(word) > 1 for word in words):  # a letter names an option, in its own case
            sets.append(tuple(word[0].swapcase() + word[1:] for word in words))
    return [words for words in dict.fromkeys(sets) if len(set(words)) == len(words)]


def _key(task: Task) -> bytes:
    return msgspec.json.encode(task)


class Optimizer:
    """Holds a search's rows and candidates, and runs successive halving on them."""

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

    def run(self, runner: "Runner", report: Report = ignore) -> Iterator[Trial | Found]:
        provenance = Provenance.of(runner.info, data=self.split.hashes, seeds=[self.search.seed])
        return measured(self._search(runner, report), provenance)

    def _search(self, runner: "Runner", report: Report) -> Iterator[Trial | Found]:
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
            task=scorer.as_asked(winner),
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

    def __init__(self, runner: "Runner", search: Search, known: list[Row], report: Report) -> None:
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

    def as_asked(self, task: Task) -> Task:
        """Returns the task with the search's system prompt."""
        chat = use_chat(self.runner.tokenizer, self._search.chat, task)
        return with_system(task, self._search.system, chat)

    def _grader(self, task: Task) -> Grader:
        """Returns a prompt's grader.

        Every prompt gets the same room for its answer, whichever shots it has.
        """
        chat, thinking = self._search.chat, self._search.thinking
        bare = self.as_asked(task).with_examples([])
        return Grader(self.runner, bare, chat=chat, thinking=thinking, rows=self._known)


def _ranked(marks: dict[int, _Marks]) -> list[int]:
    """Returns the candidates, best first, by the rows that fit them all.

    One that none fits is last.
    """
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
