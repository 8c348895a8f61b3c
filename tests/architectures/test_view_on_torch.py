"""The view of each kind of architecture, against plain transformers."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_models import ATTENDING, CAUSAL

import lmtui
from lmtui import LmtuiError
from lmtui.inspection.view import Point, Site

pytestmark = pytest.mark.slow
IDS = [40, 7, 99, 180, 7, 63, 250, 12, 99, 31]
OTHER_IDS = [*IDS[:3], 55, *IDS[4:]]
WITH_ATTENTION = [kind for kind in CAUSAL if ATTENDING[kind]]


def output_of(model, **options):
    import torch

    return model(torch.tensor([IDS]), use_cache=False, **options)


def cut_to(model, layers):
    """A copy of the model that ends after its first layers."""
    import torch

    model = copy.deepcopy(model)
    for name, module in list(model.named_modules()):
        if isinstance(module, torch.nn.ModuleList) and len(module) == 3 and "vision" not in name:
            del module[layers:]
    return model


@pytest.mark.parametrize("kind", CAUSAL)
def test_a_row_of_the_lens_is_the_output_of_the_model_cut_there(kind, inspector_of, plain_of):
    rows = inspector_of(kind).lens(IDS).rows
    assert [row.layer for row in rows] == [0, 1, 2, 3]
    for row in rows:
        wanted = output_of(cut_to(plain_of(kind), row.layer)).logits[0, -1].softmax(0)
        ids = [each.id for each in row.candidates]
        assert_allclose([each.p for each in row.candidates], wanted[ids], rtol=1e-3)


@pytest.mark.parametrize("kind", WITH_ATTENTION)
def test_attention_is_numbered_by_the_true_layers(kind, inspector_of, plain_of):
    maps = output_of(plain_of(kind), output_attentions=True).attentions
    for layer, wanted in zip(ATTENDING[kind], maps, strict=True):
        found = inspector_of(kind).attention(IDS, layer=layer, head=3)
        assert (found.layer, found.layers, found.attending) == (layer, 3, ATTENDING[kind])
        assert_allclose(found.weights, wanted[0, 2], atol=1e-5)


@pytest.mark.parametrize("layer", [1, 3])
def test_a_layer_with_no_attention_says_so(layer, inspector_of):
    with pytest.raises(LmtuiError, match=f"Layer {layer} .* has no attention.*attend: 2"):
        inspector_of("hybrid").attention(IDS, layer=layer)


def test_the_default_layer_is_the_first_that_attends(checkpoint_of, cli):
    found = cli("attention", "a b", "-m", checkpoint_of("hybrid"), "--json").json
    assert (found["layer"], found["attending"]) == (2, [2])


def test_a_recurrent_model_says_that_it_has_no_attention(inspector_of):
    with pytest.raises(LmtuiError, match="no attention in any layer"):
        inspector_of("recurrent").attention(IDS)


@pytest.mark.parametrize("kind", CAUSAL)
def test_patching_in_a_whole_layer_gives_the_other_texts_logits(kind, inspector_of):
    view, point = inspector_of(kind).view, Point(Site.RESIDUAL, 1)
    (states,) = view.read(IDS, [point])
    assert not np.allclose(view.run(OTHER_IDS), view.run(IDS), atol=1e-4)
    assert_allclose(view.run(OTHER_IDS, {point: lambda _: states}), view.run(IDS), atol=1e-4)


PROJECTIONS = ("self_attn.o_proj", "self_attn.out_proj", "self_attention.dense", "attention.dense")


@pytest.mark.parametrize("kind", WITH_ATTENTION)
def test_zeroing_a_head_equals_zeroing_its_columns_of_the_projection(kind, inspector_of, plain_of):
    def without_third(heads):
        heads[:, 2] = 0
        return heads

    model = copy.deepcopy(plain_of(kind))
    for name, weight in model.named_parameters():
        if name.endswith("h.1.attn.c_proj.weight"):  # GPT-2 stores it transposed
            weight[16:24] = 0
        for projection in PROJECTIONS:
            if name.endswith(f".1.{projection}.weight") and "vision" not in name:
                weight[:, 16:24] = 0
    view = inspector_of(kind).view
    found = view.run(IDS, {Point(Site.HEADS, 2): without_third})
    assert not np.allclose(found, view.run(IDS), atol=1e-3)
    assert_allclose(found[0], output_of(model).logits[0, -1], atol=1e-3)


@pytest.mark.parametrize("kind", CAUSAL)
def test_the_last_layers_vectors_are_the_final_hidden_states(kind, inspector_of, plain_of):
    import torch

    inspector, sentences = inspector_of(kind), ["an x here", "it was x"]
    first, second = (
        plain_of(kind).base_model(torch.tensor([inspector.encode(text).ids]))[0][0, text.index("x")]
        for text in sentences
    )
    wanted = float(torch.cosine_similarity(first, second, dim=0))
    assert inspector.similar("x", sentences).cosine[0][1] == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize("kind", CAUSAL)
def test_every_parameter_is_put_in_a_named_part(kind, checkpoint_of, plain_of):
    found = lmtui.anatomy(checkpoint_of(kind))
    assert found.parameters == plain_of(kind).num_parameters()
    assert "other" not in found.parts
    assert ("attention" in found.parts) == bool(ATTENDING[kind])


def test_a_model_whose_logits_do_not_follow_from_its_last_layer_is_declined(checkpoint_of):
    inspector = lmtui.inspect(checkpoint_of("plain"))
    body, bypass = inspector.model.model, []
    body.embed_tokens.register_forward_hook(lambda module, args, output: bypass.append(output))
    body.norm.register_forward_hook(lambda module, args, output: output + bypass[-1])
    with pytest.raises(LmtuiError, match="differ from the model's own"):
        inspector.lens(IDS)
