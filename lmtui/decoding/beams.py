"""Beam search, by the rules of transformers' `generate`, with all beams in one pass."""

from collections import Counter
from collections.abc import Iterator
from time import perf_counter
from typing import Literal, NamedTuple

import numpy as np
from msgspec import structs

from lmtui.backends.loading import LocalModel
from lmtui.backends.rows import largest
from lmtui.decoding import generation
from lmtui.decoding.candidates import Floats
from lmtui.decoding.events import Beam, BeamStep, Done, Token
from lmtui.decoding.processors import ADJUSTMENTS
from lmtui.decoding.request import Request
from lmtui.decoding.sampler import raw_candidates
from lmtui.decoding.sequence import SequenceState
from lmtui.util.progress import Report, ignore


class _Path(NamedTuple):
    sequence: SequenceState
    logprob: float
    total: float
    """The log-probability after penalties."""
    parent: int


class _Offer(NamedTuple):
    total: float
    logprob: float
    parent: int
    token: int


def search(model: LocalModel, request: Request, report: Report = ignore) -> Iterator[BeamStep]:
    """Runs a beam search, with one event per token. The last holds only finished beams, best
    first."""
    root, intervention = generation.start(model, request)
    model.backend.prepare_to_decode()
    settings = request.settings
    start, width = len(request.ids), settings.beams
    live = [] if root.reason else [_Path(root, 0.0, 0.0, 0)]
    finished: list[_Path] = []

    def score(path: _Path) -> float:
        return float(path.total / (len(path.sequence.ids) - start) ** settings.length_penalty)

    def beam(path: _Path, state: Literal["grew", "split", "finished", "pruned"]) -> Beam:
        sequence = path.sequence
        return Beam(
            ids=sequence.ids[start:],
            text=sequence.text,
            logprob=path.logprob,
            score=score(path),
            state=state,
            reason=sequence.reason,
        )

    while live:
        tails = [path.sequence.ids[start:] for path in live]
        rows = model.backend.logits_after(request.ids, tails, report, intervention)
        # So many that `width` stay alive even if every end token is among them.
        count = width * max(2, 1 + len(model.tokenizer.end_ids))
        offers = [o for at, row in enumerate(rows) for o in _offers(live[at], at, row, count)]
        grown, ended = _choose(live, sorted(offers, key=lambda o: -o.total)[:count], width)
        finished = sorted(finished + ended, key=score, reverse=True)[:width]
        if len(finished) == width and grown and score(grown[0]) <= score(finished[-1]):
            grown = []
        heirs = Counter(path.parent for path in grown + ended)
        pruned = [path for at, path in enumerate(live) if grown and at not in heirs]
        live = grown
        beams = [beam(path, "finished") for path in finished]
        beams += [beam(path, "split" if heirs[path.parent] > 1 else "grew") for path in live]
        yield BeamStep(len(tails[0]) + 1, beams + [beam(path, "pruned") for path in pruned])


def generate_by_beams(
    model: LocalModel, request: Request, report: Report = ignore
) -> Iterator[BeamStep | Token | Done]:
    """Yields the steps of the search, then the tokens of its best beam."""
    beams: list[Beam] = []
    times, started = [], perf_counter()
    for step in search(model, request, report):
        times.append(perf_counter() - started)
        beams = step.beams
        yield step
        started = perf_counter()
    sequence, intervention = generation.start(model, request)
    best = beams[0].ids if beams else []
    yield from generation.teacher_force(model, sequence, best, "beam", report, intervention)
    done = structs.replace(sequence.finish([]), beams=beams)
    if times:
        done = structs.replace(done, tokens_per_s=max(len(best) - 1, 1) / sum(times[1:] or times))
    yield done


def _offers(path: _Path, parent: int, row: Floats, count: int) -> Iterator[_Offer]:
    logprobs = row - np.float32(raw_candidates(row).log_total)
    steps = [name for name in path.sequence.settings.steps if name in ADJUSTMENTS]
    candidates = path.sequence.apply_samplers(logprobs, steps).final
    for place in largest(candidates.scores, count):
        token = int(candidates.ids[place])
        total = path.total + float(candidates.scores[place])
        yield _Offer(total, path.logprob + float(logprobs[token]), parent, token)


def _choose(live: list[_Path], offers: list[_Offer], width: int) -> tuple[list[_Path], list[_Path]]:
    """Returns the best offers that go on, and those that end while among the best."""
    grown: list[_Path] = []
    ended: list[_Path] = []
    for rank, offer in enumerate(offers):
        if len(grown) == width:
            break
        sequence = live[offer.parent].sequence.copy()
        sequence.add(offer.token)
        if not sequence.reason or rank < width:
            path = _Path(sequence, offer.logprob, offer.total, offer.parent)
            if sequence.reason:
                ended.append(path)
            else:
                grown.append(path)
    return grown, ended
