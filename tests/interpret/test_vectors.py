import pytest
from support import GPT2, plain_model

from lmtui import LmtuiError

pytestmark = pytest.mark.slow
BANKS = [
    "The bank approved my loan.",
    "He sat by the river bank.",
    "The bank was closed on Sunday.",
]


def test_gpt2s_reference_cosines(either_gpt):
    found = either_gpt.similar("Bank", BANKS)
    assert (found.cosine[0][1], found.layers[6][0][1]) == pytest.approx((0.9861, 0.7633), abs=1e-3)


def test_a_causal_model_gives_the_same_vector_after_the_same_words(either_gpt):
    found = either_gpt.similar("bank", BANKS)
    assert [layer[0][2] for layer in found.layers] == pytest.approx([1.0] * 13, abs=1e-9)


def test_berts_reference_cosines(bert):
    cosine = bert.similar("BANK", BANKS).cosine
    assert (cosine[0][1], cosine[0][2], cosine[1][2]) == pytest.approx(
        (0.4532, 0.7427, 0.4914), abs=1e-3
    )


def test_part_of_a_longer_word_is_not_the_word(gpt):
    with pytest.raises(LmtuiError, match="Sentence 2"):
        gpt.similar("bank", ["bank", "an embankment"])


def test_the_nearest_embeddings_are_those_of_the_plain_table(either_gpt):
    import torch

    table = plain_model(GPT2).get_input_embeddings().weight.detach()
    wanted = torch.cosine_similarity(table, table[3797][None]).topk(4)
    found = either_gpt.neighbours("cat", top=3).neighbours
    assert [each.id for each in found] == wanted.indices[1:].tolist()
    assert [each.cosine for each in found] == pytest.approx(wanted.values[1:].tolist(), abs=1e-3)
