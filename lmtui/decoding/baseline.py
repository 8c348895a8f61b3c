"""Each candidate's probability without steering or ablation, to show beside the one with them.

It takes a second KV cache, and a second pass for each token.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from statistics import fmean
from time import perf_counter
from typing import TypeVar

from msgspec import structs

from lmtui.backends.base import Backend
from lmtui.backends.ids import GrowingIds, IdSlice
from lmtui.backends.intervention import Intervention
from lmtui.backends.rows import Logits, Rows
from lmtui.decoding.events import BeamStep, Done, Prediction, Token
from lmtui.decoding.request import Request
from lmtui.text.tokenizer import common_prefix
from lmtui.util.progress import Report

Predicted = TypeVar("Predicted", bound=Prediction)
Event = BeamStep | Token | Done


def add_to_prediction(
    backend: Backend, request: Request, prediction: Prediction, report: Report
) -> Prediction:
    fork, intervention = _fork_for(backend, request)
    return _with_baseline(prediction, fork.logits(request.ids, report, intervention))


def add_to_forced(
    backend: Backend, request: Request, ids: list[int], tokens: Iterable[Token], report: Report
) -> Iterator[Token]:
    """Adds baseline probabilities to forced tokens, which are known ahead and so read in blocks."""
    fork, intervention = _fork_for(backend, request)
    blocks = fork.rows([*request.ids, *ids[:-1]], len(request.ids), report, intervention)
    rows = chain.from_iterable(block.numpy() for block in blocks)
    return (_with_baseline(token, row) for token, row in zip(tokens, rows, strict=False))


def add_to_stream(
    backend: Backend, requests: Sequence[Request], events: Iterable[Event], report: Report
) -> Iterator[Event]:
    """Adds baseline probabilities to a stream. The tokens of one step of a batch wait for each
    other, so that they share a pass too."""
    texts = [GrowingIds(request.ids) for request in requests]
    shared = min(common_prefix(texts[0], text[:-1]) for text in texts)
    prefix = GrowingIds(texts[0][:shared])
    unfinished = set(range(len(requests)))
    held: dict[int, Token] = {}
    times: list[list[float]] = [[] for _ in requests]  # of the second passes

    def release() -> Iterator[Event]:
        groups: dict[Intervention, list[int]] = {}
        for sample in held:
            if requests[sample].compares:
                groups.setdefault(requests[sample].intervention, []).append(sample)
        for samples in groups.values():
            started = perf_counter()
            fork, intervention = _fork_for(backend, requests[samples[0]])
            if len(texts) == 1:
                rows = fork.logits(texts[0], report, intervention)[None]
            else:
                tails = [IdSlice(texts[sample], shared, len(texts[sample])) for sample in samples]
                rows = fork.logits_after(prefix, tails, report, intervention)
            seconds = (perf_counter() - started) / len(samples)
            for sample, row in zip(samples, rows, strict=True):
                token = _with_baseline(held[sample], row)
                held[sample] = structs.replace(token, seconds=token.seconds + seconds)
                times[sample].append(seconds)
        for sample in list(held):
            texts[sample].append(held[sample].id)
            yield held.pop(sample)

    for event in events:
        if not isinstance(event, Token) or event.sample in held:
            yield from release()
        if isinstance(event, Token):
            held[event.sample] = event
            if held.keys() >= unfinished:
                yield from release()
        elif isinstance(event, Done):
            unfinished.discard(event.sample or 0)
            yield _slowed(event, times[event.sample or 0])
        else:
            yield event
    yield from release()


def _slowed(done: Done, times: list[float]) -> Done:
    if not times or not done.tokens_per_s:
        return done
    return structs.replace(
        done, tokens_per_s=1 / (1 / done.tokens_per_s + fmean(times[1:] or times))
    )


def _fork_for(backend: Backend, request: Request) -> tuple[Backend, Intervention]:
    intervention = Intervention(
        adapter=request.intervention.adapter, images=request.intervention.images
    )
    return backend.forked(intervention.adapter), intervention


def _with_baseline(prediction: Predicted, row: Logits) -> Predicted:
    ids = [candidate.id for candidate in prediction.candidates]
    logprobs = Rows(row[None]).logprobs([0] * len(ids), ids)
    candidates = [
        structs.replace(candidate, p_unsteered=math.exp(logprob))
        for candidate, logprob in zip(prediction.candidates, logprobs, strict=True)
    ]
    return structs.replace(prediction, candidates=candidates)
