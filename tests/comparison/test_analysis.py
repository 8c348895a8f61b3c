import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import GPT2, SMOL, plain_logprobs

import lmtui
from lmtui import LmtuiError, ModelOptions, Settings, Side
from lmtui.comparison import sides as running
from lmtui.comparison.perplexity import perplexity
from lmtui.comparison.race import divergence
from lmtui.comparison.windows import ScoringProtocol, sample_text, windows

TEXT = sample_text()[:600]


def test_arithmetic():
    assert perplexity(np.log([0.5, 0.25, 0.1, 0.4])) == pytest.approx(3.7606, abs=1e-4)


@given(st.integers(2, 90), st.integers(2, 20), st.integers(1, 20), st.booleans())
def test_each_token_is_scored_once(length, window, stride, bos):
    spans = list(windows(length, ScoringProtocol(window, min(stride, window), bos)))
    assert [at for span in spans for at in range(span.first, span.end)] == list(
        range(not bos, length)
    )
    assert all(bos + span.end - 1 - span.begin <= window for span in spans)


@pytest.mark.slow
def test_a_ragged_last_window(gpt2):
    ids, values, done = gpt2.tokenizer.encode(TEXT), [], 1
    for begin in range(0, len(ids), 48):
        rows, end = plain_logprobs(GPT2, ids[begin : begin + 64]), min(begin + 64, len(ids))
        values += [rows[at - begin - 1, ids[at]] for at in range(done, end)]
        done = end
    score = gpt2.score(TEXT, window=64, stride=48, tokens=1000)
    assert score.perplexity == pytest.approx(math.exp(-np.mean(values)), rel=0.003)
    assert score.scored_tokens == len(ids) - 1 == len(score.tokens) - 1
    assert score.surprising[0].logprob == pytest.approx(min(values), abs=0.05)


@pytest.mark.slow
def test_every_window_opens_with_bos(tiny_sentencepiece):
    model = lmtui.load(tiny_sentencepiece, backend="torch")
    ids = model.tokenizer.encode("the red kite flew far")
    score = model.score("the red kite flew far", window=5, stride=4, tokens=99)
    assert score.bos and score.scored_tokens == len(ids)
    assert score.tokens[5].logprob == pytest.approx(
        plain_logprobs(tiny_sentencepiece, [1, ids[4]])[1, ids[5]], abs=1e-4
    )


def test_texts_that_cannot_be_scored(loaded, fake_raw):
    for text, sizes, cause in (
        ("", {}, "empty"),
        ("a", {}, "one token"),
        (TEXT, {"window": 8, "stride": 9}, "above the window"),
    ):
        with pytest.raises(LmtuiError, match=cause):
            loaded(str(fake_raw), "llama").score(text, **sizes)


@pytest.mark.slow
def test_greedy_is_blander_than_a_person(smol):
    given, greedy, beam, sampled = smol.contrast(TEXT[:150])
    assert max(greedy.perplexity, beam.perplexity) < given.perplexity and len(sampled.p) == len(
        given.p
    )


@pytest.mark.slow
def test_kl_grows_down_the_ladder(loaded):
    rungs = lmtui.ladder(TEXT[:300], GPT2, ["F16", "Q8_0", "Q4_0"]).rungs
    assert rungs[0].mean_kl < 1e-3 and rungs[0].mean_kl < rungs[1].mean_kl < rungs[2].mean_kl
    ids, model = [token.id for token in rungs[2].tokens], loaded(GPT2, "llama", "Q4_0")
    p, q = plain_logprobs(GPT2, ids[:-1]), next(model.local.backend.rows(ids[:-1], 1)).log_softmax()
    assert rungs[2].mean_kl == pytest.approx((np.exp(p) * (p - q)).sum(1).mean(), rel=0.02)


@pytest.mark.slow
def test_a_long_text_goes_in_stretches_with_the_same_result(tiny, monkeypatch):
    sides = (
        ModelOptions(model=str(tiny), backend="torch"),
        ModelOptions(model=str(tiny), quant="Q4_0"),
    )
    whole = lmtui.compare(TEXT, *sides, window=64)
    monkeypatch.setattr(running, "SCRATCH_BYTES", 1)
    assert lmtui.compare(TEXT, *sides, window=64).mean_kl == pytest.approx(whole.mean_kl, rel=0.02)


@pytest.mark.slow
def test_other_vocabularies_are_compared_by_bits_per_byte():
    result = lmtui.compare(TEXT[:100], GPT2, SMOL)
    assert result.mean_kl is None and "vocabularies differ" in result.mismatches[0]
    assert 0 < result.second.bits_per_byte < 3


def test_free_running_uses_the_same_draws(fake_raw):
    side = Side(
        ModelOptions(model=str(fake_raw)), Settings(temperature=3, max_tokens=6, regex="[a-z ]{60}")
    )
    first, second = lmtui.race("Once", side, side)
    assert len(first) > 2 and [token.id for token in first] == [token.id for token in second]


def test_free_running_finds_where_two_sides_part(fake_raw):
    options, greedy = ModelOptions(model=str(fake_raw)), Settings(temperature=0.0, max_tokens=4)
    usual, _ = lmtui.race("The cat sat on the", Side(options, greedy), Side(options, greedy))
    banning = Side(options, greedy.replace(ban=usual[1].id))
    assert divergence(*lmtui.race("The cat sat on the", Side(options, greedy), banning)) == 1
