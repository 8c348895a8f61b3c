"""When a seeded text repeats on llama.cpp, which rounds a batch differently from single steps."""

import pytest
from support import SMOL, written

import lmtui
from lmtui import Settings
from lmtui.comparison.windows import sample_text
from lmtui.decoding import generation
from lmtui.decoding.request import Request

pytestmark = pytest.mark.slow
SETTINGS = Settings(seed=1, max_tokens=16)


@pytest.fixture
def model(smol):
    smol.local.backend.reset()
    return smol.local._replace(speculates=False)


def logprobs(model, request):
    return [(t.id, t.logprob) for t in written(generation.generate(model, request))[0]]


def test_an_answer_that_is_reopened_goes_on_bit_for_bit(model):
    prompt = model.tokenizer.encode(sample_text())[:70]
    whole = logprobs(model, Request.after(prompt, SETTINGS))
    model.backend.reset()
    ids = prompt + [token for token, _ in whole[:10]]
    rest = Request(ids=ids, answer_start=len(prompt), settings=SETTINGS, spent=10)
    assert logprobs(model, rest) == whole[10:]


def test_repeatable_mode_forgets_how_the_cache_was_filled():
    with lmtui.load(SMOL, backend="llama", quant="Q4_0") as model:
        model.local.backend.make_repeatable()
        ids = model.tokenizer.encode("One red kite flew over the wall. " * 3)
        first = logprobs(model.local, Request.after(ids, SETTINGS))
        model.local.backend.reset()
        model.local.backend.logits(ids[:9])
        events = model.runner.generate([Request.after(ids, SETTINGS)] * 2)
        tokens, _ = written(event for event in events if event.sample == 1)
        assert [(token.id, token.logprob) for token in tokens] == first


@pytest.fixture(scope="module", params=[SMOL, "distilbert/distilgpt2"])
def repeatable(request):
    """GPT-2's output layer stays in F16."""
    with lmtui.load(
        request.param, backend="llama", quant="Q8_0", context=256, repeatable=True
    ) as model:
        yield model


def test_repeatable_q8_0_speculates_and_gives_the_bits_of_single_steps(repeatable):
    local, backend = repeatable.local, repeatable.local.backend
    ids = local.tokenizer.encode("One red kite flew over the wall. " * 9 + "One red")
    request = Request.after(ids, SETTINGS.replace(temperature=0.0))
    backend.reset()
    tokens, done = written(generation.generate(local, request))
    assert done.accepted and len(ids) > 64  # where attention would take another kernel
    backend.reset()
    for length in (*range(1, 6), 30):
        backend.logits(ids[:length])
    stepped = logprobs(local._replace(speculates=False), request)
    assert [(token.id, token.logprob) for token in tokens] == stepped


@pytest.mark.parametrize("room", [700, 36])
def test_repeatable_q8_0_batches_answers_that_end_at_different_times(repeatable, room, monkeypatch):
    """With little room, the slots of those that ended must be freed on the way."""
    backend, ids = repeatable.local.backend, repeatable.tokenizer.encode("The harbour was")
    monkeypatch.setattr(backend, "slots", len(ids) + room)
    monkeypatch.setattr("lmtui.decoding.batching._HEADROOM", 1)
    requests = [Request.after(ids, Settings(seed=n, max_tokens=n)) for n in (4, 7, 16, 17)]
    before = backend.passes
    tokens, _ = written(repeatable.runner.generate(requests))
    assert backend.passes - before < len(tokens) / 2
    backend.reset()
    together = [(token.id, token.logprob) for token in tokens if token.sample == 3]
    assert together == logprobs(repeatable.local, requests[3])
