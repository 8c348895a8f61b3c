"""One query under one prompt, and how much each shot and their order matter to it."""

import math
import random
from collections.abc import Iterator, Sequence
from itertools import islice, permutations

from msgspec import structs

from lmtui.decoding.request import Request
from lmtui.decoding.runner import Runner
from lmtui.decoding.settings import Settings
from lmtui.errors import LmtuiError
from lmtui.fewshot import scoring
from lmtui.fewshot.encoding import Encoded, Encoder
from lmtui.fewshot.lint import lint
from lmtui.fewshot.prompt_analysis import PromptAnalysis
from lmtui.fewshot.results import calibrate, shares
from lmtui.prompts.building import stop_strings
from lmtui.prompts.task import Row, Task

_ORDERS = 8
_ANSWER_TOKENS = 32


def probe(runner: Runner, task: Task, row: Row, chat: bool | None) -> Iterator[PromptAnalysis]:
    encoder, tokenizer = Encoder(runner.tokenizer, task, chat), runner.tokenizer
    room = runner.info.context - (0 if task.labels else _ANSWER_TOKENS)
    if (encoded := encoder.fit(task.examples, row, room)) is None:
        raise LmtuiError("The query does not fit in the context, even with no shots. Shorten it.")
    shots = task.examples[len(task.examples) - encoded.shots :]
    stop = () if encoder.chat else stop_strings(task)
    reading = PromptAnalysis(
        pieces=[tokenizer.piece(token) for token in encoded.ids],
        label_pieces=[[tokenizer.piece(token) for token in each] for each in encoded.labels],
        chat=encoder.chat,
        warnings=lint(task, row, encoded),
        top=runner.predict(Request.after(encoded.ids, top=5)),
    )
    gold = task.word(row) if task.answer_key in row else None
    words = list(task.labels.values())
    if words:
        (logprobs,) = scoring.label_logprobs(runner, [encoded])
        target = gold or words[logprobs.index(max(logprobs))]
        share = shares(logprobs)[words.index(target)]
        yield (
            reading := structs.replace(reading, logprobs=logprobs, target=target, p_target=share)
        )
        calibrated = calibrate(logprobs, scoring.label_bias(runner, encoder, shots))
        yield (reading := structs.replace(reading, calibrated=calibrated))
    else:
        settings = Settings(temperature=0.0, max_tokens=_ANSWER_TOKENS)
        output = runner.complete([Request.after(encoded.ids, settings, stop=stop)])[0].text
        target = gold or output.strip()
        yield (reading := structs.replace(reading, output=output, target=target))

    def chance(some: Sequence[Row]) -> float:
        query = encoder.encode(some, row)
        if words:
            return shares(scoring.label_logprobs(runner, [query])[0])[words.index(target)]
        answer = tokenizer.encode_continuation(task.gap * (not encoder.chat) + target)
        whole = Encoded(query.ids, [answer[:_ANSWER_TOKENS]], len(some), False)
        return math.exp(scoring.label_logprobs(runner, [whole])[0][0])

    if not target:
        return
    without: list[float | None] = [None] * len(task.examples)
    reading = structs.replace(reading, p_target=chance(shots))
    for back in range(1, len(shots) + 1):  # from the last, which shares most with the cache
        without[-back] = chance([*shots[:-back], *shots[len(shots) - back + 1 :]])
        yield (reading := structs.replace(reading, without=list(without)))
    for order in _shuffles(shots):
        yield (reading := structs.replace(reading, orders=[*reading.orders, chance(order)]))


def _shuffles(shots: list[Row]) -> list[Sequence[Row]]:
    if len(shots) < 2:
        return []
    if len(shots) <= 3:
        return list(islice(permutations(shots), _ORDERS))
    return [random.Random(seed).sample(shots, len(shots)) for seed in range(_ORDERS)]
