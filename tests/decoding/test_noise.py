"""Draws follow the softmax, whatever part of the key varies, and rounding moves few of them."""

from collections import Counter

import numpy as np
import pytest
from fake_model import ODDS
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2_contingency, chisquare
from support import SMOL, softmax, written

import lmtui
from lmtui.backends.noise import gumbel, winner
from lmtui.backends.noise_key import NoiseKey
from lmtui.comparison.windows import sample_text
from lmtui.text.prompt import Message

UNLIKELY = 0.001
"""The p-value under which a chi-square test fails."""


def draw(key, p):
    return winner(key, np.arange(len(p)), p.astype(np.float32), p.argmax())


@given(st.integers(0, 2**63 - 1), st.integers(0, 2**32), st.sampled_from([0.1, 3, 30]))
def test_the_winner_has_the_highest_logit_plus_noise(seed, turn, spread):
    random, key = np.random.default_rng(seed), NoiseKey(seed, turn, 7)
    ids = np.sort(random.choice(250_000, 3000, replace=False))
    logits = random.normal(0, spread, len(ids))
    p = softmax(logits).astype(np.float32)
    assert winner(key, ids, p, p.argmax()) == (logits + gumbel(key, ids)).argmax()


@pytest.mark.parametrize("part", NoiseKey._fields)
def test_draws_follow_the_softmax_as_one_part_of_the_key_varies(part):
    """Neighbouring ids are likely together, which a weak hash would show."""
    p = softmax(-1.1 * np.log(np.arange(1, 301)))
    keys = (NoiseKey(1, 2, 3)._replace(**{part: each}) for each in range(10_000))
    counts = np.bincount([draw(key, p) for key in keys], minlength=len(p))
    assert chisquare(counts, p / p.sum() * counts.sum()).pvalue > UNLIKELY


def test_a_later_turn_under_the_same_seed_is_independent_of_the_first(fake):
    """The fake model has the same odds in each turn, so shared noise would repeat each answer."""
    history = [Message("user", "Hello"), Message("assistant", "The")]
    with lmtui.load(fake, backend="llama", quant="F16") as model:

        def draws(**more):
            prompt = model.prompt("Hello", **more)
            prompt.ids.extend(model.tokenizer.encode("The cat sat on the"))
            tokens, _ = written(model.generate(prompt, seed=1, samples=400, max_tokens=1, top_k=4))
            return [token.text for token in sorted(tokens, key=lambda token: token.sample)]

        first, later = draws(), draws(history=history)
        assert draws(system="Be brief") == first and draws(turn=1) == later
    odds, pairs = ODDS[" the"], Counter(zip(first, later, strict=True))
    p = np.array(list(odds.values())) / sum(odds.values())
    for texts in (first, later):
        assert chisquare([texts.count(word) for word in odds], p * len(texts)).pvalue > UNLIKELY
    common = list(odds)[:3]
    assert chi2_contingency([[pairs[a, b] for a in common] for b in common]).pvalue > UNLIKELY


def test_the_command_keys_its_noise_on_the_turn(cli, fake):
    def answers(*flags):
        asked = ("Hello", "-m", fake, "--seed", 1, "--samples", 8, "--json", *flags)
        endings = [line for line in cli("generate", *asked).lines if line["event"] == "done"]
        return {line["turn"] for line in endings}, {e["seed"]: e["text"] for e in endings}

    (first_turns, first), (later_turns, later) = answers(), answers("--turn", 2)
    assert (first_turns, later_turns) == ({0}, {2})
    assert first.keys() == later.keys() and first != later


@pytest.mark.slow
def test_a_written_answer_replays_in_one_pass_with_its_keys(exact):
    prompt = exact.prompt("The harbour was", turn=3)
    tokens, done = written(exact.generate(prompt, seed=5, max_tokens=12))
    ids, backend = [token.id for token in tokens], exact.local.backend
    rows = next(backend.rows(prompt.ids + ids[:-1], len(prompt.ids))).numpy()
    noise = [gumbel(NoiseKey(done.seed, done.turn, at), range(rows.shape[1])) for at in range(12)]
    assert (rows + noise).argmax(axis=1).tolist() == ids


@pytest.mark.slow
def test_f16_and_q8_0_disagree_little_more_often_than_they_must(loaded):
    """No two samplers can agree more often than their distributions overlap."""
    models = [loaded(SMOL, "llama", quant) for quant in ("F16", "Q8_0")]
    ids = models[0].tokenizer.encode(sample_text())[:48]
    rows = [next(model.local.backend.rows(ids, 1)).numpy() for model in models]
    least, moved = [], []
    for place, pair in enumerate(zip(*rows, strict=True)):
        p, q = map(softmax, pair)
        least.append(np.abs(p - q).sum() / 2)
        keys = [NoiseKey(seed, 0, place) for seed in range(60)]
        moved += [draw(key, p) != draw(key, q) for key in keys]
    assert 0 < np.mean(moved) <= 1.5 * np.mean(least)
