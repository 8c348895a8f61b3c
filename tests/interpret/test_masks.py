from types import SimpleNamespace

import pytest
from random_models import encoder_checkpoint
from support import BERT, CAT, plain_model

import lmtui
from lmtui import LmtuiError
from lmtui.interpret.masks import beside

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def roberta(tmp_path_factory):
    """It fills every gap with the token that its vocabulary spells ĠcafÃ©."""
    inspector = lmtui.inspect(encoder_checkpoint(tmp_path_factory.mktemp("roberta"), "roberta"))
    (cafe,) = inspector.tokenizer.encode(" café")
    inspector.model.get_output_embeddings().bias.data[cafe] = 50
    return inspector


def prompts_beside(filled, model):
    """The texts that the causal model is given."""
    given = []

    def predict(request):
        given.append(model.tokenizer.decode(request.ids))
        return model.runner.predict(request)

    beside(filled, SimpleNamespace(info=model.info, tokenizer=model.tokenizer, predict=predict), 1)
    return given


def test_berts_reference_guesses(bert):
    guesses = bert.fill("The [MASK] sat on the mat.").masks[0].candidates[:2]
    assert [(each.text, round(each.p, 3)) for each in guesses] == [("girl", 0.069), ("man", 0.067)]


def test_several_masks_are_filled_in_one_pass(bert):
    import torch

    ids = bert.encode("The a sat on the a.").ids
    ids[2] = ids[6] = 103
    with torch.no_grad():
        true = plain_model(BERT, "AutoModelForMaskedLM")(torch.tensor([ids])).logits[0].softmax(1)
    for at, mask in zip((2, 6), bert.fill("The [MASK] sat on the [mask].").masks, strict=True):
        wanted = [float(true[at, each.id]) for each in mask.candidates]
        assert [each.p for each in mask.candidates] == pytest.approx(wanted, abs=1e-3)


def test_fifteen_percent_are_masked_at_random(bert):
    assert len(bert.fill("one two three four five six seven " * 2, seed=1).masks) == 2


def test_the_causal_model_guesses_from_the_left_side(bert, exact):
    assert beside(bert.fill(f"{CAT} [MASK]."), exact.runner, 1).masks[0].causal[0].text == " floor"


def test_a_causal_model_cannot_fill(gpt):
    with pytest.raises(LmtuiError, match="left to right"):
        gpt.fill("a [MASK]")


def test_byte_level_tokens_are_shown_as_text(roberta):
    assert roberta.fill("A <mask>.").masks[0].candidates[0].text == " café"
    assert roberta.attention("A café").tokens == ["<s>", "A", " café", "</s>"]


def test_the_causal_model_is_given_a_byte_level_guess_as_text(roberta, exact):
    assert prompts_beside(roberta.fill("A [MASK] in [MASK]."), exact) == ["A", "A café in"]


def test_the_causal_model_is_given_hidden_text_as_it_was_typed(roberta, exact):
    text = "Ünï 鬱鬱鬱 café 🦦🦦🦦 Paris, naïve café"
    for seed in range(5):
        filled = roberta.fill(text, seed=seed)
        assert "".join(mask.before + mask.filler for mask in filled.masks) + filled.after == text
        assert all(text.startswith(each) for each in prompts_beside(filled, exact)[1:])
