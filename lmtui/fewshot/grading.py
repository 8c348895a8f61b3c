"""Putting a task's queries to a model, and grading its answers.

Experiments, the workbench and fine-tuning's tests all grade here. `Grader` gets the model's
answers; `grade_labels` and `grade_text` judge them, and need no model.
"""

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from msgspec import Struct, structs

from lmtui.decoding.events import Done
from lmtui.decoding.request import Request
from lmtui.decoding.runner import Runner
from lmtui.decoding.settings import Settings
from lmtui.fewshot import scoring
from lmtui.fewshot.design import ANSWER_TOKENS, THINKING_TOKENS
from lmtui.fewshot.encoding import Encoded, Encoder
from lmtui.prompts.building import encode_chat, stop_strings, use_chat
from lmtui.prompts.task import Row, Task
from lmtui.text.prompt import Message
from lmtui.text.thinking import Style, opening_style, split_thinking

_CONTENT_FREE = ("N/A", "", "[MASK]")
_MARKER_TOKENS = 24
"""Room for the markers that close a thinking block."""

_observed_styles: WeakKeyDictionary[Runner, Style | None] = WeakKeyDictionary()


class Query(NamedTuple):
    row: Row
    shots: list[Row]
    """Those that fit in the context."""
    encoded: Encoded


class Grade(Struct, frozen=True, kw_only=True):
    gold: str | None
    """In the form in which it is matched. A query that was typed has none."""
    predicted: str
    logprobs: list[float] = []
    """Of each whole label."""
    normalized_predicted: str | None = None
    tie: bool = False
    answer: str | None = None
    """A generated answer as it was written, without any thoughts."""
    output: str | None = None
    """All that the model wrote."""
    cut: bool = False
    """Whether that reached the limit on tokens, or the end of the context."""

    @property
    def correct(self) -> bool:
        return self.predicted == self.gold


def grade_labels(task: Task, row: Row, logprobs: Sequence[float]) -> Grade:
    return Grade(
        gold=task.word(row) if task.answer_key in row else None,
        predicted=best_label(task, logprobs),
        logprobs=list(logprobs),
        tie=logprobs.count(max(logprobs)) > 1,
    )


def grade_text(task: Task, row: Row, answer: str) -> Grade:
    gold = scoring.normalize(task.word(row)) if task.answer_key in row else None
    return Grade(gold=gold, predicted=scoring.normalize(answer), answer=answer)


def best_label(task: Task, scores: Sequence[float]) -> str:
    """Of labels that tie, the first."""
    return list(task.labels.values())[scores.index(max(scores))]


class Grader:
    """With `thinking` left as None, labels are scored with no thoughts before them, and an answer
    is generated as the model's chat template has it."""

    def __init__(
        self,
        runner: Runner,
        task: Task,
        *,
        chat: bool | None = None,
        thinking: bool | None = None,
        max_tokens: int = ANSWER_TOKENS,
        thinking_tokens: int = THINKING_TOKENS,
    ) -> None:
        self.task, self._runner = task, runner
        self._max_tokens, self._thinking_tokens = (
            max_tokens,
            min(thinking_tokens, runner.info.context),
        )
        observed = _observed_style(runner) if use_chat(runner.tokenizer, chat) else None
        self.encoder = Encoder(runner.tokenizer, task, chat, thinking, observed)
        self._thinks = self.encoder.thinking == "on"

    def fit(self, shots: Sequence[Row], row: Row) -> Query | None:
        """With as many of the last shots as fit. None if the row does not fit even alone."""
        room = self._runner.info.context
        if not self.task.labels:
            room -= self._max_tokens
        elif self._thinks:
            room -= _MARKER_TOKENS
        if (encoded := self.encoder.fit(shots, row, room)) is None:
            return None
        return Query(row, list(shots[len(shots) - encoded.shots :]), encoded)

    def grade(self, queries: Sequence[Query]) -> list[Grade]:
        """Give it many at once: they share their prefixes, and are decoded together."""
        if not self.task.labels:
            return self._generate(queries)
        if not self._thinks:
            return self._classify(queries)
        grades = []
        for query, done in zip(queries, self._think(queries), strict=True):
            thoughts = split_thinking(done.text, opened=True)[0] or ""
            encoded = self._after_thoughts(query, thoughts)
            (grade,) = self._classify([query._replace(encoded=encoded)])
            grades.append(structs.replace(grade, output=thoughts, cut=_is_cut(done)))
        return grades

    def label_bias(self, shots: Sequence[Row]) -> list[float]:
        """Contextual calibration (Zhao et al. 2021): the labels' shares for an empty query."""
        rows = [dict.fromkeys(self.task.inputs, text) for text in _CONTENT_FREE]
        queries = [self.fit(shots, row) for row in rows if shots or self.task.query(row).strip()]
        vectors = [grade.logprobs for grade in self.grade([each for each in queries if each])]
        return scoring.mean_shares(vectors or [[0.0] * len(self.task.labels)])

    def _classify(self, queries: Sequence[Query]) -> list[Grade]:
        groups: dict[str, list[int]] = {}  # those with the same shots, which are read only once
        for at, query in enumerate(queries):
            groups.setdefault(repr(query.shots), []).append(at)
        logprobs: dict[int, list[float]] = {}
        for group in groups.values():
            values = scoring.label_logprobs(self._runner, [queries[at].encoded for at in group])
            logprobs.update(zip(group, values, strict=True))
        grades = []
        for at, query in enumerate(queries):
            pairs = zip(logprobs[at], query.encoded.labels, strict=True)
            per_token = best_label(self.task, [value / len(tokens) for value, tokens in pairs])
            grade = grade_labels(self.task, query.row, logprobs[at])
            grades.append(structs.replace(grade, normalized_predicted=per_token))
        return grades

    def _generate(self, queries: Sequence[Query]) -> list[Grade]:
        limit = self._max_tokens + (self._thinking_tokens if self._thinks else 0)
        settings = Settings(temperature=0.0, max_tokens=limit)
        requests = [
            Request.after(query.encoded.ids, settings, stop=self._stop(query)) for query in queries
        ]
        grades = []
        for query, done in zip(queries, self._complete(requests), strict=True):
            _, answer = split_thinking(done.text, opened=done.thinking is not None)
            grade = grade_text(self.task, query.row, answer)
            grades.append(structs.replace(grade, output=done.text, cut=_is_cut(done)))
        return grades

    def _stop(self, query: Query) -> tuple[str, ...]:
        return () if self.encoder.chat else stop_strings(self.task.with_examples(query.shots))

    def _think(self, queries: Sequence[Query]) -> list[Done]:
        settings = Settings(temperature=0.0, max_tokens=self._thinking_tokens)
        stop = (self.encoder.style.close,)
        return self._complete([Request.after(q.encoded.ids, settings, stop=stop) for q in queries])

    def _after_thoughts(self, query: Query, thoughts: str) -> Encoded:
        """Thoughts that filled the context lose their end, to make room for the labels."""
        while True:
            encoded = self.encoder.encode(query.shots, query.row, thoughts)
            if not thoughts or encoded.length <= self._runner.info.context:
                return encoded
            thoughts = thoughts[: len(thoughts) * 19 // 20]

    def _complete(self, requests: list[Request]) -> list[Done]:
        return self._runner.complete(requests) if requests else []


def _is_cut(done: Done) -> bool:
    return done.reason in ("max_tokens", "context_full")


def _observed_style(runner: Runner) -> Style | None:
    """A model may think although its chat template says nothing of it. It is asked once."""
    if runner.tokenizer.chat.style:
        return None
    if runner not in _observed_styles:
        ids = encode_chat(runner.tokenizer, [Message("user", "What is 17 times 24?")])
        if len(ids) >= runner.info.context:
            return None
        request = Request.after(ids, Settings(temperature=0.0, max_tokens=5))
        _observed_styles[runner] = opening_style(runner.complete([request])[0].text)
    return _observed_styles[runner]
