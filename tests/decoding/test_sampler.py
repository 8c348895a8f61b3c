"""Each step against transformers' or llama.cpp's own, on random logits."""

import ctypes
from types import SimpleNamespace

import llama_cpp
import numpy as np
import pytest
import torch
import transformers as hf
from hypothesis import example, given
from hypothesis import strategies as st
from support import softmax

from lmtui import LmtuiError, Settings
from lmtui.backends.rows import largest
from lmtui.decoding.candidates import nucleus
from lmtui.decoding.processors import StepContext, next_mu
from lmtui.decoding.sampler import Distribution

pytestmark = pytest.mark.slow
SIZE = 3000
LETTERS = SimpleNamespace(size=SIZE, piece=lambda token: b"x")
seeds, shares = st.integers(0, 10**6), st.floats(0.05, 0.95)
histories = st.lists(st.integers(0, 5), min_size=1, max_size=40)


def row_of(seed):
    return np.random.default_rng(seed).normal(0, 3, SIZE).astype(np.float32)


def weigh(row, ids=(0,), **settings):
    return Distribution(
        np.asarray(row, np.float32), StepContext(Settings(**settings), LETTERS, list(ids))
    )


def ours(row, ids=(0,), **settings):
    final, p = weigh(row, ids, **settings).final, np.zeros(len(row))
    p[final.ids] = final.p
    return p


def by_transformers(row, ids, *steps):
    return softmax(
        hf.LogitsProcessorList(steps)(torch.tensor([ids]), torch.tensor(row)[None])[0].numpy()
    )


def by_llama(row, ids, *samplers):
    data = (llama_cpp.llama_token_data * SIZE)(
        *((token, logit, 0) for token, logit in enumerate(row))
    )
    array = llama_cpp.llama_token_data_array(data, SIZE, -1, False)
    for sampler in samplers:
        for token in ids:
            llama_cpp.llama_sampler_accept(sampler, token)
        llama_cpp.llama_sampler_apply(sampler, ctypes.byref(array))
        llama_cpp.llama_sampler_free(sampler)
    logits = np.full(SIZE, -np.inf)
    for each in array.data[: array.size]:
        logits[each.id] = each.logit
    return softmax(logits)


def assert_same(first, second):
    np.testing.assert_allclose(first, second, atol=1e-4)


def test_arithmetic():
    row = [3.2, 2.8, 2.5, 1.0, 0.7, 0.3, -0.5, -1.2]
    assert_same(ours(row)[:4], [0.4079, 0.2734, 0.2025, 0.0452])
    assert_same([ours(row, temperature=t)[0] for t in (0.5, 1.5)], [0.5818, 0.3231])
    assert np.count_nonzero(p := ours(row, top_p=0.9)) == 4 and round(p[0], 4) == 0.4390


@given(seeds, histories, st.floats(0.3, 2), st.integers(1, 200), shares, shares)
def test_the_chain_of_transformers(seed, ids, temperature, k, p, typical):
    steps = (
        hf.RepetitionPenaltyLogitsProcessor(1.3),
        hf.NoRepeatNGramLogitsProcessor(2),
        hf.TemperatureLogitsWarper(temperature),
        hf.TopKLogitsWarper(k),
        hf.TopPLogitsWarper(p),
        hf.MinPLogitsWarper(0.02),
        hf.TypicalLogitsWarper(typical),
    )
    row = row_of(seed)
    row[:6] += 8
    settings = {"temperature": temperature, "top_k": k, "top_p": p, "typical_p": typical}
    mine = ours(row, ids, repetition_penalty=1.3, no_repeat_ngram=2, min_p=0.02, **settings)
    assert_same(mine, by_transformers(row, ids, *steps))


@given(seeds, st.floats(0.3, 2), shares, st.floats(1, 3))
def test_the_chain_of_llama_cpp(seed, temperature, p, sigmas):
    samplers = (
        llama_cpp.llama_sampler_init_top_n_sigma(sigmas),
        llama_cpp.llama_sampler_init_top_k(40),
        llama_cpp.llama_sampler_init_top_p(p, 1),
        llama_cpp.llama_sampler_init_min_p(0.05, 1),
        llama_cpp.llama_sampler_init_xtc(1.0, 0.1, 1, 0),
        llama_cpp.llama_sampler_init_temp(temperature),
    )
    settings = {
        "temperature": temperature,
        "top_p": p,
        "top_n_sigma": sigmas,
        "xtc_probability": 1.0,
    }
    assert_same(
        ours(row_of(seed), order="llama.cpp", top_k=40, min_p=0.05, **settings),
        by_llama(row_of(seed), [], *samplers),
    )


@given(seeds, histories)
def test_penalties_as_in_llama_cpp(seed, ids):
    row = row_of(seed)
    row[:6] += 8
    theirs = by_llama(row, ids, llama_cpp.llama_sampler_init_penalties(SIZE, 16, 1.2, 0.3, 0.5))
    settings = {"repetition_penalty": 1.2, "frequency_penalty": 0.3, "presence_penalty": 0.5}
    assert_same(ours(row, ids, penalty_window=16, **settings), theirs)


@given(seed=seeds, ids=histories)
def test_dry_as_in_llama_cpp(loaded, tiny, seed, ids):
    row, vocab = row_of(seed), loaded(tiny, "llama").local.backend.model.vocab
    row[:6] += 8
    theirs = by_llama(row, ids, llama_cpp.llama_sampler_init_dry(vocab, 0.8, 1.75, 2, 64, None, 0))
    assert_same(ours(row, ids, dry_multiplier=0.8), theirs)


@given(seeds)
def test_mirostat_as_in_llama_cpp(seed):
    theirs = by_llama(row_of(seed), [], llama_cpp.llama_sampler_init_mirostat_v2(0, 3.0, 0.1))
    assert_same(ours(row_of(seed), mirostat_tau=3.0), theirs)
    assert next_mu(StepContext(Settings(mirostat_tau=3.0), LETTERS, []), 0.5) == pytest.approx(6.2)


@given(seeds, st.floats(0, 0.9999), st.floats(0.2, 6), st.booleans())
@example(0, 0.0, 1.0, True)
def test_the_nucleus_and_entropy_equal_those_of_a_full_sort(seed, mass, spread, has_ties):
    row = np.random.default_rng(seed).normal(-100, spread, 150_000).astype(np.float32)
    pool = weigh(row.round() if has_ties else row).raw
    order = np.argsort(-pool.p, kind="stable")
    count = np.searchsorted(pool.p[order].cumsum(dtype=np.float64), mass) + 1
    assert np.array_equal(nucleus(pool.p, mass), np.sort(order[:count]))
    assert np.array_equal(largest(pool.p, 10), order[:10])
    exact = softmax(pool.scores.astype(np.float64))
    assert pool.entropy == pytest.approx(-(exact * np.log(exact)).sum(), abs=5e-5)


def test_the_order_matters():
    row, orders = np.log([0.6, 0.3, 0.1]), ("transformers", "llama.cpp", "top-p")
    assert [
        len(weigh(row, temperature=0.5, top_p=0.75, order=order).final) for order in orders
    ] == [1, 2, 2]


def test_each_cut_is_named_and_a_draw_is_explained():
    distribution = weigh([5, 4, 3, 2, 1], ban=(0,), top_k=3, top_p=0.8, seed=3)
    assert [c.cut_by for c in distribution.predict(5).candidates] == [
        "ban",
        None,
        None,
        "top-p",
        "top-k",
    ]
    why = distribution.explain(1, 5)
    assert [(s.name, s.kept) for s in why.stages] == [
        ("model", 5),
        ("ban", 4),
        ("top-k", 3),
        ("top-p", 2),
    ]
    first, second = why.race
    assert first.candidate.id == distribution.draw() and first.total > second.total
    assert np.exp(first.logprob) == pytest.approx(first.candidate.p_sampled)


@pytest.mark.parametrize("row", [[np.nan, 1], [np.inf, 1], [-np.inf, -np.inf]])
def test_broken_logits_are_reported_even_when_greedy(row):
    with pytest.raises(LmtuiError, match="not numbers"):
        weigh(row, temperature=0.0)


def test_a_tiny_temperature_is_greedy():
    assert weigh([1, 50, 2], temperature=1e-8).draw() == 1
