"""Requests that join and leave a running batch get what each would get alone."""

import random

import pytest

from lmtui import Done, Settings, Token
from lmtui.decoding.batching import Member
from lmtui.decoding.open_batch import OpenBatch
from lmtui.decoding.request import Request
from lmtui.util.progress import ignore


@pytest.fixture(params=["torch", "llama"])
def model(request, loaded, tiny, monkeypatch):
    model = loaded(str(tiny), request.param)
    backend = model.local.backend
    backend.logits_after([1], [[2], [3]])  # which runs its self-check
    backend.reset()
    monkeypatch.setattr(backend, "chunk", 16)
    return model


def asking(ids, tokens=8, **settings):
    return Request.after(ids, Settings(seed=len(ids), max_tokens=tokens, **settings))


def text(seed, length):
    return random.Random(seed).choices(range(100, 5000), k=length)


def run(model, arrivals, leaving=()):
    """`arrivals` are pairs of a step and a request. Returns each one's events, and the order of
    the ends."""
    batch = OpenBatch(model.local, ignore, lambda sample, error: pytest.fail(str(error)))
    events, ends, step = [[] for _ in arrivals], [], 0
    while batch or step <= max(at for at, _ in arrivals):
        for sample, (at, request) in enumerate(arrivals):
            if at == step:
                batch.add(Member(model.local, sample, request))
        batch.remove(sample for at, sample in leaving if at == step)
        for event in batch.step() if batch else ():
            events[event.sample].append(event)
            ends += [event.sample] * isinstance(event, Done)
        step += 1
    return events, ends


def check_against_plain_passes(model, request, events):
    tokens = [each for each in events if isinstance(each, Token)]
    model.local.backend.reset()
    plain = list(model.runner.teacher_force(request, [each.id for each in tokens], "chosen"))
    tolerance = 1e-4 if model.info.backend == "torch" else 2e-3
    for ours, theirs in zip(tokens, plain, strict=True):
        assert ours.logprob == pytest.approx(theirs.logprob, abs=tolerance)


@pytest.mark.parametrize("seed", range(3))
def test_any_order_of_arrivals_gives_each_its_own_probabilities(model, seed):
    chance, system = random.Random(seed), text(seed, 40)
    arrivals = [
        (
            chance.randrange(25),
            asking(
                system[: chance.choice([0, 10, 40])] + text(at % 5, chance.choice([1, 5, 90])),
                chance.choice([0, 1, 6, 12]),
                presence_penalty=chance.choice([0.0, 0.5]),
            ),
        )
        for at in range(8)
    ]
    events, ends = run(model, arrivals, leaving=[(arrivals[0][0] + 2, 0)])
    assert set(ends) >= set(range(1, 8))
    for (_, request), own in zip(arrivals, events, strict=True):
        check_against_plain_passes(model, request, own)


def test_a_long_prompt_joins_and_nothing_is_read_twice(model, monkeypatch):
    monkeypatch.setattr("lmtui.decoding.generation.proposer_for", lambda *_: None)
    backend, first, second = model.local.backend, asking(text(0, 100), 30), asking(text(1, 100), 4)
    read, passes = backend.tokens_read, backend.passes
    events, ends = run(model, [(0, first), (10, second)])
    assert ends == [1, 0] and backend.tokens_read - read == 100 + 29 + 100 + 3
    assert backend.passes - passes <= 7 + 29 + 2  # the second was read in passes of the first
    whole = first.ids + [each.id for each in events[0][:-1]]
    assert backend.cached_length(whole) == len(whole) - 1


def test_a_conversation_that_is_cached_apart_waits_and_is_not_read_again(model):
    known, other = text(0, 200), asking(text(1, 100), 3)
    run(model, [(0, asking(known, 1))])
    turn = asking([*known, 7, 8])
    events, ends = run(model, [(0, other), (1, turn)])
    assert ends == [0, 1] and events[1][-1].cached_tokens == 200
    check_against_plain_passes(model, turn, events[1])
