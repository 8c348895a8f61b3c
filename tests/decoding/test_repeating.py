"""When a seeded text repeats on llama.cpp, which rounds a batch differently from single steps."""

import pytest
from support import SMOL, written

from lmtui import Settings
from lmtui.analysis.results import sample_text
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
    import lmtui

    with lmtui.load(SMOL, backend="llama", quant="Q4_0") as model:
        model.local.backend.make_repeatable()
        ids = model.tokenizer.encode("One red kite flew over the wall. " * 3)
        first = logprobs(model.local, Request.after(ids, SETTINGS))
        model.local.backend.reset()
        model.local.backend.logits(ids[:9])
        events = model.runner.generate([Request.after(ids, SETTINGS)] * 2)
        tokens, _ = written(event for event in events if event.sample == 1)
        assert [(token.id, token.logprob) for token in tokens] == first
