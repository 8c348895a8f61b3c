"""One query under one prompt, and how much each shot and their order matter to it."""

import math
import random
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice, permutations

from msgspec import structs

from lmtui.decoding.request import Request
from lmtui.decoding.runner import Runner
from lmtui.errors import LmtuiError
from lmtui.fewshot.design import ANSWER_TOKENS
from lmtui.fewshot.grading import Grader, Query
from lmtui.fewshot.lint import lint
from lmtui.fewshot.prompt_analysis import PromptAnalysis
from lmtui.fewshot.results import calibrate, shares
from lmtui.fewshot.summary import thinking_note
from lmtui.prompts.task import Row, Task

_ORDERS = 8


def probe(
    runner: Runner, task: Task, row: Row, chat: bool | None, thinking: bool | None = None
) -> Iterator[PromptAnalysis]:
    grader, tokenizer = Grader(runner, task, chat=chat, thinking=thinking), runner.tokenizer
    if (query := grader.fit(task.examples, row)) is None:
        raise LmtuiError("The query does not fit in the context, even with no shots. Shorten it.")
    shots, encoded = query.shots, query.encoded
    top = runner.predict(Request.after(encoded.ids, top=5))
    (grade,) = grader.grade([query])
    if task.answer_key in row:
        target = task.word(row)
    else:
        target = grade.predicted if grade.answer is None else grade.answer.strip()
    analysis = PromptAnalysis(
        pieces=[tokenizer.piece(token) for token in encoded.ids],
        label_pieces=[[tokenizer.piece(token) for token in each] for each in encoded.labels],
        chat=grader.encoder.chat,
        note=thinking_note("The model", grader.encoder.thinking, task),
        warnings=lint(task, row, encoded),
        top=top,
        logprobs=grade.logprobs,
        output=grade.answer,
        target=target,
    )
    if task.labels:
        analysis = structs.replace(analysis, p_target=_share(task, grade.logprobs, target))
        yield analysis
        calibrated = calibrate(grade.logprobs, grader.label_bias(shots))
        analysis = structs.replace(analysis, calibrated=calibrated)
        chance = partial(_label_chance, grader, row, target)
    else:
        yield analysis
        if not target:
            return
        # The probability of a text is taken where the answer goes, with no thoughts before it.
        direct = Grader(runner, task, chat=chat, thinking=False)
        chance = partial(_text_chance, runner, direct, row, target)
        analysis = structs.replace(analysis, p_target=chance(shots))
    yield analysis
    without: list[float | None] = [None] * len(task.examples)
    for back in range(1, len(shots) + 1):  # from the last, which shares most with the cache
        without[-back] = chance([*shots[:-back], *shots[len(shots) - back + 1 :]])
        analysis = structs.replace(analysis, without=list(without))
        yield analysis
    for order in _shuffles(shots):
        analysis = structs.replace(analysis, orders=[*analysis.orders, chance(order)])
        yield analysis


def _share(task: Task, logprobs: list[float], word: str) -> float:
    return shares(logprobs)[list(task.labels.values()).index(word)]


def _label_chance(grader: Grader, row: Row, word: str, shots: Sequence[Row]) -> float:
    (grade,) = grader.grade([Query(row, list(shots), grader.encoder.encode(shots, row))])
    return _share(grader.task, grade.logprobs, word)


def _text_chance(
    runner: Runner, grader: Grader, row: Row, text: str, shots: Sequence[Row]
) -> float:
    ids = grader.encoder.encode(shots, row).ids
    answer = grader.encoder.text_ids(text)[:ANSWER_TOKENS]
    return math.exp(runner.logprobs([(ids + answer, len(ids))])[0])


def _shuffles(shots: list[Row]) -> list[Sequence[Row]]:
    if len(shots) < 2:
        return []
    if len(shots) <= 3:
        return list(islice(permutations(shots), _ORDERS))
    return [random.Random(seed).sample(shots, len(shots)) for seed in range(_ORDERS)]
