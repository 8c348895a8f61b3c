"""Attention and vectors on an encoder with any head, or none."""

import pytest
from numpy.testing import assert_allclose
from random_models import encoder_checkpoint, plain

import lmtui
from lmtui import LmtuiError

pytestmark = pytest.mark.slow
HEADS = [
    "",
    "ForMaskedLM",
    "ForPreTraining",
    "ForSequenceClassification",
    "ForTokenClassification",
    "ForQuestionAnswering",
    "ForNextSentencePrediction",
]
ENCODERS = [("bert", head) for head in HEADS]
ENCODERS += [("albert", ""), ("distilbert", ""), ("mpnet", ""), ("electra", "ForPreTraining")]


@pytest.fixture(scope="module", params=ENCODERS, ids="".join)
def folder(request, tmp_path_factory):
    return encoder_checkpoint(tmp_path_factory.mktemp("encoder"), *request.param)


def plain_output(folder, ids):
    import torch

    return plain(folder, "AutoModel")(torch.tensor([ids]), output_attentions=True)


def test_attention_is_the_encoders(folder):
    inspector = lmtui.inspect(folder)
    wanted = plain_output(folder, inspector.encode("a good film").ids).attentions[1][0, 3]
    assert_allclose(inspector.attention("a good film", layer=2, head=4).weights, wanted, atol=1e-5)


def test_vectors_are_the_encoders(folder):
    assert_vectors_are_plain(folder)


def assert_vectors_are_plain(folder):
    import torch

    inspector, sentences = lmtui.inspect(folder), ["good film", "bad film a"]
    first, second = (plain_output(folder, inspector.encode(s).ids)[0][0, 2] for s in sentences)
    wanted = float(torch.cosine_similarity(first, second, dim=0))
    assert inspector.similar("film", sentences).cosine[0][1] == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize("head", ["", "ForTokenClassification", "ForSequenceClassification"])
def test_without_its_own_head_it_does_not_fill_gaps(head, tmp_path):
    with pytest.raises(LmtuiError, match="no head for filling gaps"):
        lmtui.inspect(encoder_checkpoint(tmp_path / "encoder", head=head)).fill("a [MASK]")


def test_an_encoder_on_llama_is_sent_to_pytorch(tmp_path):
    options = lmtui.ModelOptions(model=str(encoder_checkpoint(tmp_path / "bert")), backend="llama")
    with pytest.raises(LmtuiError, match="only on PyTorch"):
        lmtui.inspect(options)


@pytest.fixture(scope="module")
def longformer(tmp_path_factory):
    """It pads its input to a multiple of its window, and its weights are no square map."""
    return encoder_checkpoint(tmp_path_factory.mktemp("long"), "longformer", attention_window=8)


def test_an_encoder_that_pads_its_input_has_vectors(longformer):
    assert_vectors_are_plain(longformer)


def test_attention_that_cannot_be_read_is_not_called_absent(longformer):
    with pytest.raises(LmtuiError, match="does not expose the attention weights of layer 1"):
        lmtui.inspect(longformer).attention("good film")
