import numpy as np
import pytest
import torch
from support import BERT, CAT, CAT_IDS, GPT2, plain_model, tiny_model

import lmtui
from lmtui import LmtuiError
from lmtui.inspection.inspector import Inspector
from lmtui.inspection.masks import beside

BANKS = [
    "The bank approved my loan.",
    "He sat by the river bank.",
    "The BANK was closed on Sunday.",
]


@pytest.fixture
def gpt(exact):
    return Inspector.of(exact.local)


def test_reference_cosines(gpt, bert):
    found = gpt.similar("Bank", [each.replace("BANK", "bank") for each in BANKS])
    assert (found.cosine[0][1], found.layers[6][0][1]) == pytest.approx((0.9861, 0.7633), abs=1e-3)
    assert [layer[0][2] for layer in found.layers] == pytest.approx([1.0] * 13, abs=1e-6)
    cosine = bert.similar("bank", BANKS).cosine
    assert (cosine[0][1], cosine[0][2], cosine[1][2]) == pytest.approx(
        (0.4532, 0.7427, 0.4914), abs=1e-3
    )
    with pytest.raises(LmtuiError, match="Sentence 2"):
        gpt.similar("bank", ["bank", "an embankment"])


def test_neighbours(gpt):
    assert " cats" in [each.text for each in gpt.neighbours("cat").neighbours]


def test_fill(bert, exact):
    filled = bert.fill("The [MASK] sat on the mat.")
    assert [(c.text, round(c.p, 3)) for c in filled.masks[0].candidates[:2]] == [
        ("girl", 0.069),
        ("man", 0.067),
    ]
    text = "The [MASK] sat on the [MASK]."
    ids = bert.tokenizer.core.encode("The a sat on the a.").ids
    ids[2] = ids[6] = 103
    true = (
        plain_model(BERT, "AutoModelForMaskedLM")(torch.tensor([ids])).logits[0].softmax(1).detach()
    )
    for at, mask in zip((2, 6), bert.fill(text).masks, strict=True):
        assert [c.p for c in mask.candidates] == pytest.approx(
            [float(true[at, c.id]) for c in mask.candidates], abs=1e-3
        )
    assert beside(bert.fill(f"{CAT} [mask]."), exact.runner, 1).masks[0].causal[0].text == " floor"
    assert len(bert.fill("one two three four five six seven " * 2, seed=1).masks) == 2


def test_each_model_says_what_it_cannot_do(gpt):
    with pytest.raises(LmtuiError, match="left to right"):
        gpt.fill("a [MASK]")
    with pytest.raises(LmtuiError, match="both directions"):
        lmtui.load(BERT)


def test_the_cursor_is_on_the_same_word_in_both_models(gpt, bert):
    left, both = (each.attention("Unbelievably, it purred.") for each in (gpt, bert))
    assert left.tokens.index(" it") + 1 != both.tokens.index("it")
    assert both.tokens[both.place_of(left.tokens[: left.tokens.index(" it") + 1])] == "it"


def test_attention_equals_eager_weights(gpt, bert, exact):
    for network, kind in ((gpt, "AutoModelForCausalLM"), (bert, "AutoModelForMaskedLM")):
        found = network.attention(CAT, layer=5, head=3)
        true = plain_model(network.name, kind)(
            torch.tensor([network.encode(CAT).ids]), output_attentions=True
        )
        np.testing.assert_allclose(found.weights, true.attentions[4][0, 2].detach(), atol=1e-4)
        assert np.triu(found.weights, 1).any() != found.causal
    assert exact.local.backend.model.config._attn_implementation == "sdpa"


def test_the_last_row_of_the_lens_is_the_bars(gpt, exact):
    found = gpt.lens(CAT_IDS)
    assert [c.p for c in found.rows[-1].candidates] == pytest.approx(
        [c.p for c in exact.next(CAT, top=5).candidates], abs=1e-5
    )
    assert found.answer == " floor" and found.rows[found.first_leads].answer_rank == 1


def test_tokens_and_anatomy():
    splits = lmtui.tokens("unhappily 🦦", [GPT2, BERT])
    assert [each.method for each in splits] == ["BPE", "WordPiece", "Words", "Characters"]
    assert (
        bytes.fromhex("".join(piece.hex for piece in splits[0].pieces)).decode() == "unhappily 🦦"
    )
    shape = lmtui.anatomy(GPT2)
    assert (shape.layers, shape.parameters, shape.kv_bytes_per_token) == (12, 124_439_808, 36_864)


def test_gpt1_which_has_no_cache(tmp_path):
    folder = tiny_model(tmp_path / "gpt1", "openai-gpt", n_embd=32, n_layer=2, n_head=2)
    network = lmtui.inspect(folder)
    assert lmtui.anatomy(folder).kv_bytes_per_token == 0
    assert not np.triu(network.attention("a b c", layer=2).weights, 1).any()
    assert len(network.lens("a b c").rows) == 3
