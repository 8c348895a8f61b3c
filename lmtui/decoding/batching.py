"""Continuous batching: many sequences decode in one pass, and one that ends makes room."""

from collections import deque
from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import NamedTuple

from msgspec import structs

from lmtui.backends.base import Backend
from lmtui.backends.intervention import Intervention
from lmtui.backends.loading import LocalModel
from lmtui.backends.token_tree import Tail, tree_size
from lmtui.decoding import beams, generation
from lmtui.decoding.events import BeamStep, Done, Origin, Token
from lmtui.decoding.request import Request
from lmtui.decoding.sequence import SequenceState
from lmtui.decoding.tokens import add_token, draw_tokens
from lmtui.text.tokenizer import common_prefix
from lmtui.util.progress import PULSE, Report

_HEADROOM = 32
"""A sequence joins the batch only while each in it has room for this many more tokens."""
_LONGEST_TAIL = 4
"""In prefill chunks. A prompt that differs from the others by more than this runs alone."""


class _Running(NamedTuple):
    sample: int
    sequence: SequenceState
    times: list[float]


def generate(
    model: LocalModel, requests: Sequence[Request], report: Report
) -> Iterator[BeamStep | Token | Done]:
    """Requests under the same intervention share passes. A beam search is a batch of its own."""
    groups: dict[tuple[Intervention, Tail], list[_Running]] = {}
    alone: list[int] = []
    for sample, request in enumerate(requests):
        sequence, intervention = generation.start(model, request)
        if request.settings.beams > 1 or sequence.reason or model.backend.max_sequences == 1:
            alone.append(sample)
        else:
            # All that comes up to an image's end is read as one, so a batch must share it.
            head = tuple(request.ids[: model.backend.images_end(request.ids, intervention)])
            groups.setdefault((intervention, head), []).append(_Running(sample, sequence, []))
    for (intervention, _), group in groups.items():
        longest = len(_shared_prefix(group)) + _LONGEST_TAIL * model.backend.chunk
        batched = [each for each in group if len(each.sequence.ids) <= longest]
        if len(batched) > 1:
            yield from _decode(model.backend, batched, intervention, report)
            group = [each for each in group if len(each.sequence.request.ids) > longest]
        alone += [each.sample for each in group]
    for sample in sorted(alone):
        request = requests[sample]
        run = beams.generate_by_beams if request.settings.beams > 1 else generation.generate
        for event in run(model, request, report):
            yield structs.replace(event, sample=sample)


def teacher_force(
    model: LocalModel,
    request: Request,
    continuations: Sequence[list[int]],
    origin: Origin,
    report: Report,
) -> Iterator[Token]:
    """Forces several continuations together. Their tokens come out one continuation at a time."""
    backend, longest = model.backend, max(map(len, continuations), default=0)
    backend.check_length(len(request.ids) + longest)
    intervention = backend.resolve(request.intervention, len(request.ids) + longest - 1)
    sequences = [SequenceState(model.tokenizer, model.info, request) for _ in continuations]
    written: list[list[Token]] = [[] for _ in continuations]
    for depth in range(longest):
        report(PULSE)
        live = [sample for sample, tokens in enumerate(continuations) if depth < len(tokens)]
        tails = [continuations[sample][:depth] for sample in live]
        rows = backend.logits_after(request.ids, tails, report, intervention)
        for sample, row in zip(live, rows, strict=True):
            token = add_token(sequences[sample], row, origin, continuations[sample][depth])
            written[sample].append(structs.replace(token, sample=sample))
    for tokens in written:
        yield from tokens


def _decode(
    backend: Backend, group: list[_Running], intervention: Intervention, report: Report
) -> Iterator[Token | Done]:
    prefix, waiting = _shared_prefix(group), deque(group)
    running: list[_Running] = []
    while running or waiting:
        started = perf_counter()
        _schedule(backend, len(prefix), running, waiting)
        tokens: list[Token] = []
        for rows in backend.rows_after(prefix, _tails(running, len(prefix)), report, intervention):
            sequences = [each.sequence for each in running[len(tokens) : len(tokens) + len(rows)]]
            tokens += draw_tokens(sequences, rows)
        seconds = (perf_counter() - started) / len(tokens)
        for each, token in zip(running, tokens, strict=True):
            each.times.append(seconds)
            yield structs.replace(token, sample=each.sample, seconds=seconds)
            if each.sequence.reason:
                yield structs.replace(each.sequence.finish(each.times), sample=each.sample)
        running = [each for each in running if not each.sequence.reason]


def _schedule(
    backend: Backend, shared: int, running: list[_Running], waiting: deque[_Running]
) -> None:
    """Preempts the newest sequences while the cache is too full, or else admits waiting ones."""

    def fits(batch: list[_Running], headroom: int) -> bool:
        room = backend.slots - shared - headroom * len(batch)
        if sum(len(each.sequence.ids) - shared for each in batch) <= room:
            return True
        return tree_size(_tails(batch, shared))[1] + len(batch) <= room

    while len(running) > 1 and not fits(running, 0):
        waiting.appendleft(running.pop())
    prefilled = 0  # kept near one chunk a step, so that the others are not held up
    while waiting and len(running) < backend.max_sequences and prefilled < backend.chunk:
        if running and not fits([*running, waiting[0]], _HEADROOM):
            break
        running.append(waiting.popleft())
        prefilled += len(running[-1].sequence.ids) - shared


def _tails(batch: list[_Running], shared: int) -> list[Tail]:
    return [tuple(each.sequence.ids[shared:]) for each in batch]


def _shared_prefix(group: list[_Running]) -> list[int]:
    """Returns the shared prefix. It stops short of each prompt's last token, whose logits are
    wanted."""
    first = group[0].sequence.ids
    return first[: min(common_prefix(first, each.sequence.ids[:-1]) for each in group)]
