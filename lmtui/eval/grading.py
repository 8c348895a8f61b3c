"""Putting a task's queries to a model, and grading its answers.

Experiments, the workbench, the search, task vectors and fine-tuning's tests all grade here.
`Grader` gets the model's answers; `grade_labels` and `grade_text` judge them, and need no model.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol
from weakref import WeakKeyDictionary

from msgspec import Struct, structs

from lmtui.decoding.events import Done
from lmtui.decoding.request import Request
from lmtui.decoding.settings import Settings
from lmtui.eval import metrics
from lmtui.eval.design import ANSWER_TOKENS, THINKING_TOKENS, VOTE_TEMPERATURE
from lmtui.eval.encoding import EncodedQuery, Encoder
from lmtui.eval.results import shares
from lmtui.models.options import ModelInfo
from lmtui.tasks.building import encode_chat, stop_strings, use_chat, worked_answers
from lmtui.tasks.task import Row, Task
from lmtui.text.prompt import Message
from lmtui.text.thinking import Style, opening_style, split_thinking
from lmtui.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from lmtui.decoding.runner import Continuation, Likelihood


_CONTENT_FREE = ("N/A", "", "[MASK]")
_MARKER_TOKENS = 24
"""Room for the markers that close a thinking block."""
_REASONING_TOKENS = 128
_MEASURED = 50
"""How many of the longest gold answers are counted in tokens."""

_observed_styles: WeakKeyDictionary["GradedModel", Style | None] = WeakKeyDictionary()


class GradedModel(Protocol):
    """The part of a `Runner` that grading needs."""

    info: ModelInfo
    tokenizer: Tokenizer

    def logprobs(self, continuations: Sequence["Continuation"]) -> list[float]: ...

    def likelihoods(self, continuations: Sequence["Continuation"]) -> list["Likelihood"]: ...

    def complete(self, requests: Sequence[Request]) -> list[Done]: ...


class Query(NamedTuple):
    row: Row
    shots: list[Row]
    """Those that fit in the context."""
    encoded: EncodedQuery
    turn: int = 0
    """The row's place in its file. It keys the noise of sampled answers."""


class _Written(NamedTuple):
    output: str
    answer: str
    cut: bool


class Grade(Struct, frozen=True, kw_only=True):
    gold: str | None
    """In the form in which it is matched. A query that was typed has none."""
    predicted: str
    logprobs: list[float] = []
    """Of each whole label."""
    normalized_predicted: str | None = None
    score: float | None = None
    """By the task's metric, where there are no labels or choices."""
    tie: bool = False
    answer: str | None = None
    """A generated answer as it was written, without any thoughts."""
    answers: list[str] = []
    """That of each sample."""
    output: str | None = None
    """All that the model wrote."""
    cut: bool = False
    """Whether that reached the limit on tokens, or the end of the context."""

    @property
    def value(self) -> float:
        return float(self.predicted == self.gold) if self.score is None else self.score

    @property
    def correct(self) -> bool:
        return self.value == 1


def grade_labels(task: Task, row: Row, logprobs: Sequence[float]) -> Grade:
    names = option_names(task, row)
    return Grade(
        gold=names[task.gold_place(row)] if task.answer_key in row else None,
        predicted=best_label(names, logprobs),
        logprobs=list(logprobs),
        tie=logprobs.count(max(logprobs)) > 1,
    )


def grade_text(task: Task, row: Row, answers: Sequence[str]) -> Grade:
    """Grades a generated answer. Of several samples' answers, the majority's is graded."""
    answer = answers[metrics.majority(task, answers)]
    predicted = metrics.matched_form(task, metrics.extracted(task, answer))
    grade = Grade(gold=None, predicted=predicted, answer=answer, answers=list(answers))
    if task.answer_key not in row:
        return grade
    score, gold = metrics.best_match(task, row, answer)
    return structs.replace(grade, gold=metrics.matched_form(task, gold), score=score)


def option_names(task: Task, row: Row) -> list[str]:
    """Returns the options, with a number after any that repeats an earlier one of its row."""
    words = task.options(row)
    if not task.choices:
        return words
    return [f"{word} (#{at + 1})" if word in words[:at] else word for at, word in enumerate(words)]


def best_label(names: Sequence[str], scores: Sequence[float]) -> str:
    """Returns the label with the highest score: of those that tie, the first."""
    return names[scores.index(max(scores))]


class Grader:
    """Puts a task's queries to a model, and grades its answers.

    With `thinking` left as None, labels are scored with no thoughts before them, and an answer is
    generated as the model's chat template has it.

    With `max_tokens` left as None, an answer has room for more than the longest gold one among
    `rows` and the task's examples, and than any answer that its instruction works out.
    """

    def __init__(
        self,
        runner: GradedModel,
        task: Task,
        *,
        chat: bool | None = None,
        thinking: bool | None = None,
        max_tokens: int | None = None,
        thinking_tokens: int = THINKING_TOKENS,
        rows: Sequence[Row] = (),
        samples: int = 1,
        temperature: float = VOTE_TEMPERATURE,
    ) -> None:
        self.task, self._runner = task, runner
        self._samples, self._temperature = samples, temperature
        self._thinking_tokens = min(thinking_tokens, runner.info.context)
        self._writes = task.kind == "text" or bool(task.reasoning)
        known = [row for row in (*task.examples, *rows) if self._writes and task.answer_key in row]
        self.max_tokens = max_tokens or self._room_for(known)
        several_lines = [row for row in known if "\n" in task.response(row)]
        several_lines.sort(key=lambda row: task.ending not in task.response(row))
        self._several_lines = several_lines[:1]
        """It stands in for the shots of a prompt with none, to show where an answer may end."""
        observed = observed_style(runner) if use_chat(runner.tokenizer, chat, task) else None
        self.encoder = Encoder(runner.tokenizer, task, chat, thinking, observed)
        self._thinks = self.encoder.thinking == "on"

    def fit(self, shots: Sequence[Row], row: Row, turn: int = 0) -> Query | None:
        """Returns a query with as many of the last shots as fit.

        None if the row does not fit even alone.
        """
        room = self._runner.info.context
        if self.task.reasoning:
            room -= self.max_tokens + self._after_reasoning
        elif self._writes:
            room -= self.max_tokens
        elif self._thinks:
            room -= _MARKER_TOKENS
        if (encoded := self.encoder.fit(shots, row, room)) is None:
            return None
        return Query(row, list(shots[len(shots) - encoded.shots :]), encoded, turn)

    def grade(self, queries: Sequence[Query]) -> list[Grade]:
        """Grades queries.

        Give it many at once: they share their prefixes, and are decoded together.
        """
        if self.task.kind == "text":
            return self._generate(queries)
        if not self._thinks and not self.task.reasoning:
            return self._score(queries)
        grades = []
        for query, done in zip(queries, self._think(queries), strict=True):
            thoughts = done.text
            if not self.task.reasoning:
                thoughts = split_thinking(done.text, opened=True)[0] or ""
            encoded = self._after_thoughts(query, thoughts)
            (grade,) = self._score([query._replace(encoded=encoded)])
            grades.append(structs.replace(grade, output=thoughts, cut=_is_cut(done)))
        return grades

    def option_priors(self, rows: Sequence[Row]) -> list[list[float]]:
        """Returns the log-probability of each row's options with no prompt, which acc_pmi
        subtracts. A task with no question has nothing to subtract.
        """
        if not self.task.has_question:
            return [[0.0] * len(self.task.options(row)) for row in rows]
        return label_logprobs(self._runner, list(map(self.encoder.unconditional, rows)))

    def label_bias(self, shots: Sequence[Row]) -> list[float]:
        """Returns the labels' shares for an empty query, for contextual calibration (Zhao et al.
        2021).
        """
        rows = [dict.fromkeys(self.task.inputs, text) for text in _CONTENT_FREE]
        queries = [self.fit(shots, row) for row in rows if shots or self.task.query(row).strip()]
        vectors = [grade.logprobs for grade in self.grade([each for each in queries if each])]
        return mean_shares(vectors or [[0.0] * len(self.task.labels)])

    @property
    def _after_reasoning(self) -> int:
        """Room for the words that lead to the answer, and for the answer."""
        lead_in = len(self._runner.tokenizer.encode(self.task.lead_in))
        return lead_in + (ANSWER_TOKENS if self.task.kind == "text" else 0)

    def _room_for(self, rows: Sequence[Row]) -> int:
        responses = sorted(map(self.task.response, rows), key=lambda text: len(text.encode()))
        encode = self._runner.tokenizer.encode
        longest = max((len(encode(text)) for text in responses[-_MEASURED:]), default=0)
        # A few worked answers tell less about the longest one than all the gold ones do.
        worked = worked_answers(self.task) if self._writes else []
        longest = max([longest, *(2 * len(encode(text)) for text in worked)])
        wanted = min(math.ceil(1.25 * longest) + 8, self._runner.info.context // 2)
        if self.task.reasoning or self.task.extract:  # the gold answers need not show all of it
            wanted = max(wanted, min(_REASONING_TOKENS, self._runner.info.context // 4))
        return max(ANSWER_TOKENS, wanted)

    def _score(self, queries: Sequence[Query]) -> list[Grade]:
        groups: dict[str, list[int]] = {}  # those with the same shots, which are read only once
        for at, query in enumerate(queries):
            groups.setdefault(repr(query.shots), []).append(at)
        score = self._score_gold if self.task.kind == "likelihood" else self._classify
        grades: dict[int, Grade] = {}
        for group in groups.values():
            grades.update(zip(group, score([queries[at] for at in group]), strict=True))
        return [grades[at] for at in range(len(queries))]

    def _classify(self, queries: Sequence[Query]) -> list[Grade]:
        task, grades = self.task, []
        found = label_logprobs(self._runner, [query.encoded for query in queries])
        for (row, _, encoded, _), logprobs in zip(queries, found, strict=True):
            lengths = [max(len(ids) - given, 1) for ids, given in encoded.continuations]
            if task.choices and not task.channel:
                lengths = list(map(len, task.options(row)))
            means = [value / length for value, length in zip(logprobs, lengths, strict=True)]
            normalized = best_label(option_names(task, row), means)
            grade = grade_labels(task, row, logprobs)
            grades.append(structs.replace(grade, normalized_predicted=normalized))
        return grades

    def _score_gold(self, queries: Sequence[Query]) -> list[Grade]:
        wanted = [query.encoded.continuations[0] for query in queries]
        grades = []
        for query, found in zip(queries, self._runner.likelihoods(wanted), strict=True):
            gold, score = self.task.word(query.row), float(found.is_greedy)
            predicted = gold if found.is_greedy else ""
            grades.append(
                Grade(gold=gold, predicted=predicted, logprobs=[found.logprob], score=score)
            )
        return grades

    def _generate(self, queries: Sequence[Query]) -> list[Grade]:
        asked = [query for query in queries for _ in range(self._samples)]
        written = self._reason_and_answer(asked) if self.task.reasoning else self._answer(asked)
        grades = []
        for at, query in enumerate(queries):
            own = written[at * self._samples : (at + 1) * self._samples]
            answers = [each.answer for each in own]
            winner = own[metrics.majority(self.task, answers)]
            grade = grade_text(self.task, query.row, answers)
            grades.append(structs.replace(grade, output=winner.output, cut=winner.cut))
        return grades

    def _answer(self, queries: Sequence[Query]) -> list[_Written]:
        written = []
        for done in self._write(queries, self.max_tokens, list(map(self._stop, queries))):
            _, answer = split_thinking(done.text, opened=done.thinking is not None)
            ends = [answer.index(stop) for stop in self.task.stop if stop in answer]
            cut = done.thoughts_cut if ends else _is_cut(done)
            written.append(_Written(done.text, answer[: min(ends, default=None)], cut))
        return written

    def _reason_and_answer(self, queries: Sequence[Query]) -> list[_Written]:
        """Generates the reasoning, and then the answer.

        The words that lead to the answer are given, so a model that omits them still answers.
        """
        reasonings = self._think(queries)
        settings = Settings(temperature=0.0, max_tokens=ANSWER_TOKENS)
        requests = [
            Request.after(self._after_thoughts(query, done.text).ids, settings, stop=stop)
            for query, done in zip(queries, reasonings, strict=True)
            for stop in [(*self._stop(query), "\n")]
        ]
        written = []
        for first, second in zip(reasonings, self._complete(requests), strict=True):
            output = first.text.strip() + self.task.lead_in + second.text.strip()
            written.append(_Written(output, second.text, _is_cut(first) or _is_cut(second)))
        return written

    def _stop(self, query: Query) -> tuple[str, ...]:
        """Returns what ends the writing. Thoughts may hold a stop, so `_answer` cuts after them."""
        if self.encoder.chat:
            return () if self._thinks else self.task.stop
        return stop_strings(self.task.with_examples(query.shots or self._several_lines))

    def _think(self, queries: Sequence[Query]) -> list[Done]:
        if self.task.reasoning:
            stops = [(self.task.lead_in.strip(), *self._stop(query)) for query in queries]
            return self._write(queries, self.max_tokens, stops)
        stops = [(self.encoder.style.close,) for _ in queries]
        return self._write(queries, 0, stops)

    def _write(
        self, queries: Sequence[Query], limit: int, stops: Sequence[tuple[str, ...]]
    ) -> list[Done]:
        """Generates a text for each query.

        Each query stands `samples` times in a row. A sample's number is its seed. Thoughts have
        their budget on top of `limit`.
        """
        greedy = Settings(temperature=0.0, max_tokens=limit)
        if self._thinks:
            budget = self._thinking_tokens
            greedy = greedy.replace(max_tokens=limit + budget)
            if self._runner.info.capabilities.full_logits:  # a server cannot be made to close them
                greedy = greedy.replace(
                    max_tokens=limit + budget + _MARKER_TOKENS, thinking_tokens=budget
                )
        requests = []
        for at, (query, stop) in enumerate(zip(queries, stops, strict=True)):
            settings = greedy
            if self._samples > 1:
                settings = greedy.replace(temperature=self._temperature, seed=at % self._samples)
            requests.append(Request.after(query.encoded.ids, settings, stop=stop, turn=query.turn))
        return self._complete(requests)

    def _after_thoughts(self, query: Query, thoughts: str) -> EncodedQuery:
        """Encodes a query with its thoughts.

        Thoughts that filled the context lose their end, to make room for the labels.
        """
        while True:
            encoded = self.encoder.encode(query.shots, query.row, thoughts)
            if not thoughts or encoded.length <= self._runner.info.context:
                return encoded
            thoughts = thoughts[: len(thoughts) * 19 // 20]

    def _complete(self, requests: list[Request]) -> list[Done]:
        return self._runner.complete(requests) if requests else []


def _is_cut(done: Done) -> bool:
    return done.thoughts_cut or done.reason in ("max_tokens", "context_full")


def observed_style(runner: GradedModel) -> Style | None:
    """Returns the style in which a model thinks unasked, if it does.

    A model may think although its chat template says nothing of it. It is asked once.
    """
    if runner.tokenizer.chat.style:
        return None
    if runner not in _observed_styles:
        ids = encode_chat(runner.tokenizer, [Message("user", "What is 17 times 24?")])
        if len(ids) >= runner.info.context:
            return None
        request = Request.after(ids, Settings(temperature=0.0, max_tokens=5))
        _observed_styles[runner] = opening_style(runner.complete([request])[0].text)
    return _observed_styles[runner]


def label_logprobs(runner: GradedModel, queries: Sequence[EncodedQuery]) -> list[list[float]]:
    """Returns, for each query, the log-probability of each whole label."""
    wanted = [own for each in queries for own in each.continuations]
    values = iter(runner.logprobs(wanted) if wanted else ())
    return [[next(values) for _ in each.labels] for each in queries]


def mean_shares(logprobs: Sequence[Sequence[float]]) -> list[float]:
    """Returns each label's mean probability over several queries, as a share of all the labels'."""
    top = max(map(max, logprobs))
    totals = [sum(math.exp(v - top) for v in label) for label in zip(*logprobs, strict=True)]
    return shares([math.log(max(total, 1e-300)) for total in totals])
