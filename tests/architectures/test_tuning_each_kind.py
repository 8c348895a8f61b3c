"""Tuning each kind of architecture on a text, against plain transformers."""

import math
from functools import cache

import pytest
from random_models import CAUSAL, plain

import lmtui

pytestmark = pytest.mark.slow
BLOCK = "the ferry leaves at six and those who miss it wait until noon. "
"""63 bytes, the stride of the blocks: so every block is these and the first of them again."""


@pytest.fixture(scope="module")
def tuned(checkpoint_of, tmp_path_factory):
    def tune(kind, dtype=None):
        output = str(tmp_path_factory.mktemp("tuned"))
        plan = lmtui.Plan(text=BLOCK * 4 + "t", output=output, steps=2, batch=1, learning_rate=0.02)
        return lmtui.tune(lmtui.ModelOptions(model=str(checkpoint_of(kind)), dtype=dtype), plan)

    return cache(tune)


def perplexity(model, inspector):
    import torch

    ids = torch.tensor(inspector.encode(BLOCK + "t").ids)
    logits = model(ids[None], use_cache=False).logits[0, :-1].float()
    return math.exp(torch.nn.functional.cross_entropy(logits, ids[1:]))


@pytest.mark.parametrize("kind", CAUSAL)
def test_the_loss_is_the_models_own(kind, tuned, plain_of, inspector_of):
    wanted = perplexity(plain_of(kind), inspector_of(kind))
    found = tuned(kind)
    assert found.table[0].score == pytest.approx(wanted, rel=1e-3)


@pytest.mark.parametrize("kind", CAUSAL)
def test_the_saved_weights_are_those_that_were_scored(kind, tuned, inspector_of):
    before, after = (row.score for row in tuned(kind).table)
    assert abs(after / before - 1) > 0.01
    assert after == pytest.approx(perplexity(plain(tuned(kind).path), inspector_of(kind)), rel=1e-3)


def test_in_half_precision_the_rounding_of_the_merge_is_scored_too(tuned, tmp_path):
    first = tuned("experts", "bfloat16")
    plan = lmtui.Plan(text=BLOCK * 4 + "t", output=str(tmp_path / "again"), steps=1, batch=1)
    again = lmtui.tune(lmtui.ModelOptions(model=first.path, dtype="bfloat16"), plan)
    assert again.table[0].score == pytest.approx(first.table[-1].score, rel=1e-5)
