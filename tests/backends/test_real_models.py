"""Published models give transformers' numbers."""

import numpy as np
import pytest
import torch
from support import (
    CAT,
    CAT_IDS,
    DISTIL,
    GPT2,
    SMOL,
    plain_logprobs,
    softmax,
    written,
)
from transformers import AutoModelForCausalLM

import lmtui
from lmtui.backends.pytorch.backend import TorchBackend
from lmtui.backends.pytorch.kernels import use_onednn, use_transposed_products

pytestmark = pytest.mark.slow


def assert_true(row, model, ids, tolerance=0.03):
    np.testing.assert_allclose(np.log(softmax(row)), plain_logprobs(model, ids)[-1], atol=tolerance)


def test_reference_values(exact):
    result = exact.next(CAT, top=31, top_p=0.9)
    assert result.prompt_ids == CAT_IDS
    assert [each.text for each in result.candidates[:3]] == [" floor", " bed", " couch"]
    assert [each.p for each in result.candidates[:3]] == pytest.approx(
        [0.0764, 0.0653, 0.0541], abs=1e-4
    )
    assert (result.candidates[30].text, result.kept) == (" mat", 728)
    assert result.entropy_bits == pytest.approx(7.813, abs=1e-3)


def test_greedy_text(gpt2):
    assert (
        written(gpt2.generate(CAT, temperature=0, max_tokens=9))[1].text
        == " floor, and the cat was still asleep."
    )


@pytest.mark.parametrize("name", [GPT2, SMOL])
def test_probabilities_equal_transformers(loaded, name):
    model = loaded(name, "torch")
    for text in ("Steps:\n\n1. Mix 90817", "🦦鬱 日本語 a[i] + [/b]"):
        result = model.next(model.prompt(text, chat=False))
        assert result.prompt_ids == model.tokenizer.core.encode(text).ids
        true = np.exp(plain_logprobs(name, result.prompt_ids)[-1])
        assert [c.p for c in result.candidates] == pytest.approx(
            [true[c.id] for c in result.candidates], abs=1e-4
        )


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="PyTorch has no oneDNN here")
@pytest.mark.parametrize("name", [GPT2, SMOL])
@pytest.mark.parametrize("use", [use_onednn, use_transposed_products])
def test_the_kernels_for_each_maker_give_the_plain_logits(name, use):
    use(model := AutoModelForCausalLM.from_pretrained(name, dtype="float32"))
    assert type(model.lm_head) is not torch.nn.Linear
    backend = TorchBackend(model)
    for ids in (CAT_IDS, [*CAT_IDS, 13]):
        assert_true(backend.logits(ids), name, ids, 1e-3)


def test_half_precision_does_not_make_unequal_tokens_tie():
    with lmtui.load(DISTIL, backend="torch", dtype="bfloat16") as model:
        assert len({each.p for each in model.next(CAT, top=30).candidates}) == 30


def test_pythia_scores_in_as_few_passes_as_gpt2(loaded):
    """Its logits pass 1,000, so it rounds ten times as coarsely."""
    rows = [
        ("The road was wet because", " it had rained all night.", " the baker sold his bread."),
        ("She lost her key, so", " she rang for a locksmith.", " she watered the roses."),
        ("The ice melted because", " the sun came out at noon.", " the cat was asleep."),
    ]
    passes = []
    for model in (loaded(GPT2, "torch"), loaded("EleutherAI/pythia-70m", "torch")):
        backend, encode = model.local.backend, model.tokenizer.encode
        texts = [(encode(row[0] + end), len(encode(row[0]))) for row in rows for end in row[1:]]
        before = backend.passes
        found = model.runner.logprobs(texts)
        passes.append(backend.passes - before)
    assert passes == [1, 1]
    for (ids, given), value in zip(texts, found, strict=True):
        plain = plain_logprobs("EleutherAI/pythia-70m", ids)
        wanted = sum(plain[at - 1, ids[at]] for at in range(given, len(ids)))
        assert value == pytest.approx(wanted, abs=0.02)
