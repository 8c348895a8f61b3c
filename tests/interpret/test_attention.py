import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import BERT, CAT, CAT_IDS, GPT2, plain_model

pytestmark = pytest.mark.slow


def plain_weights(name, auto_class, ids):
    import torch

    with torch.no_grad():
        output = plain_model(name, auto_class)(torch.tensor([ids]), output_attentions=True)
    return output.attentions[4][0]


def test_gpt2s_weights_are_those_of_eager_transformers(either_gpt):
    found = either_gpt.attention(CAT, layer=5, head=3)
    wanted = plain_weights(GPT2, "AutoModelForCausalLM", CAT_IDS)[2]
    assert_allclose(found.weights, wanted, atol=5e-3 if "llama" in found.engine else 1e-4)
    assert not np.triu(found.weights, 1).any()


def test_berts_weights_are_those_of_eager_transformers(bert):
    found = bert.attention(CAT, layer=5, head=3)
    wanted = plain_weights(BERT, "AutoModelForMaskedLM", bert.encode(CAT).ids)[2]
    assert_allclose(found.weights, wanted, atol=1e-4)


def test_the_overview_is_each_heads_adaptive_max_pool(gpt):
    import torch

    ids = gpt.encode("one two three " * 4).ids
    weights = plain_weights(GPT2, "AutoModelForCausalLM", ids)
    wanted = torch.nn.functional.adaptive_max_pool2d(weights, 8)
    assert_allclose(gpt.attention(ids, layer=5).overview, wanted, atol=1e-4)


def test_the_loaded_model_gets_its_fast_attention_back(gpt):
    before = gpt.model.config._attn_implementation
    gpt.attention(CAT)
    assert gpt.model.config._attn_implementation == before != "eager"


def test_the_cursor_is_on_the_same_word_in_both_models(gpt, bert):
    left, both = (each.attention("Unbelievably, it purred.") for each in (gpt, bert))
    assert left.tokens.index(" it") + 1 != both.tokens.index("it")
    assert both.tokens[both.place_of(left.tokens[: left.tokens.index(" it") + 1])] == "it"
