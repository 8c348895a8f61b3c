"""Direct effects and patching in each kind of architecture: right, or declined with the reason."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_models import ATTENDING, CAUSAL

import lmtui
from lmtui import LmtuiError
from lmtui.inspection.view import HookedModel, Point, Site

pytestmark = pytest.mark.slow
IDS = [40, 7, 99, 180, 7, 63, 250, 12, 99, 31]
OTHER_IDS = [*IDS[:5], 55, *IDS[6:]]
PAIR = {"answer": 70, "versus": 90}


def by_transformers(model, norm, projections, multiplier=1.0):
    """Each head's columns of its projection, through the final norm at the scale of the whole."""
    import torch

    read = {}
    hooks = [
        module.register_forward_pre_hook(lambda own, args: read.update({own: args[0][0, -1]}))
        for module in (norm, *projections)
    ]
    model(torch.tensor([IDS]), use_cache=False)
    for hook in hooks:
        hook.remove()
    table, is_centred = model.get_output_embeddings().weight, isinstance(norm, torch.nn.LayerNorm)
    direction = (table[70] - table[90]) * norm.weight
    direction = direction - direction.mean() if is_centred else direction
    scale = read[norm].std(correction=0) if is_centred else read[norm].square().mean().sqrt()
    pushes = [(direction @ each.weight * read[each]).reshape(4, -1).sum(1) for each in projections]
    return torch.stack(pushes).numpy() * multiplier / float(scale)


@pytest.mark.parametrize("backend", ["torch", "llama"])
@pytest.mark.parametrize("kind", ["plain", "experts", "parallel blocks"])
def test_direct_effects(kind, backend, inspector_of, plain_of):
    body = plain_of(kind).base_model
    if kind == "parallel blocks":
        parts = body.final_layer_norm, [layer.attention.dense for layer in body.layers]
    else:
        parts = body.norm, [layer.self_attn.o_proj for layer in body.layers]
    found = inspector_of(kind, backend).heads(IDS, **PAIR)
    tolerance = 0.01 if backend == "llama" else 1e-3
    assert_allclose(found.direct, by_transformers(plain_of(kind), *parts), atol=tolerance)


def test_direct_effects_take_in_the_scale_of_the_logits(inspector_of, plain_of):
    model = plain_of("scaled logits")
    projections = [layer.self_attn.o_proj for layer in model.model.layers]
    wanted = by_transformers(model, model.model.norm, projections, multiplier=4)
    assert_allclose(inspector_of("scaled logits").heads(IDS, **PAIR).direct, wanted, atol=4e-3)


def test_a_hybrid_has_empty_rows_where_it_does_not_attend(inspector_of, plain_of):
    model, found = plain_of("hybrid"), inspector_of("hybrid").heads(IDS, **PAIR)
    projection = model.model.layers[1].self_attn.out_proj
    (wanted,) = by_transformers(model, model.model.embedding_norm, [projection])
    assert found.direct == [[], pytest.approx(wanted, abs=1e-3), []]
    assert list(map(len, found.induction)) == [0, 4, 0]


@pytest.mark.parametrize(
    ("kind", "backend", "reason"),
    [
        ("post-norm", "torch", "normalizes or rescales the residual stream"),
        ("soft cap", "torch", "a norm between its heads and the residual stream"),
        ("soft cap", "llama", "a norm between its heads and the residual stream"),
    ],
)
def test_direct_effects_are_declined_where_they_do_not_exist(kind, backend, reason, inspector_of):
    found = inspector_of(kind, backend).heads(IDS, **PAIR)
    assert found.direct is None and reason in found.declined
    assert np.shape(found.induction) == (3, 4)


def test_a_soft_cap_alone_is_declined(checkpoint_of):
    inspector = lmtui.inspect(checkpoint_of("plain"))
    inspector.model.lm_head.register_forward_hook(lambda _, __, logits: 30 * (logits / 30).tanh())
    inspector.model.lm_head.weight.data *= 5
    assert "soft cap" in inspector.heads(IDS, **PAIR).declined


def test_a_recurrent_model_has_no_heads_to_map_or_patch(inspector_of):
    with pytest.raises(LmtuiError, match="no attention in any layer"):
        inspector_of("recurrent").heads(IDS)
    with pytest.raises(LmtuiError, match="no attention in any layer"):
        inspector_of("recurrent").patch(IDS, OTHER_IDS)


@pytest.mark.parametrize("kind", CAUSAL)
def test_patching_in_batches_equals_a_pass_for_each(kind, checkpoint_of, monkeypatch):
    inspector = lmtui.inspect(checkpoint_of(kind))
    view, by = inspector.view, ["head", "position"] if ATTENDING[kind] else ["position"]
    view.apply({2: np.linspace(-1, 1, 32, dtype=np.float32)}, [])
    fast = inspector.patch(IDS, OTHER_IDS, by=by, **PAIR)
    assert view._can_resume
    monkeypatch.setattr(type(view), "patched", HookedModel.patched)
    plain = inspector.patch(IDS, OTHER_IDS, by=by, **PAIR)
    assert_allclose(fast.positions, plain.positions, atol=1e-3)
    for found, wanted in zip(fast.heads or [], plain.heads or [], strict=True):
        assert_allclose(found, wanted, atol=1e-3)
    assert (fast.positions[0][5], fast.positions[3][9]) == pytest.approx([fast.clean] * 2, abs=1e-3)


def test_a_layer_that_reads_more_than_the_stream_is_not_skipped(checkpoint_of):
    inspector = lmtui.inspect(checkpoint_of("plain"))
    layers, seen = inspector.model.model.layers, []
    layers[0].mlp.register_forward_hook(lambda _, __, output: seen.append(output))
    layers[2].mlp.register_forward_hook(lambda _, __, output: output + seen[-1])
    found, point = inspector.patch(IDS, OTHER_IDS, **PAIR), Point(Site.HEADS, 2)
    (clean,) = inspector.view.read(IDS, [point])
    first = np.arange(4)[:, None] == 0
    (logits,) = inspector.view.run(OTHER_IDS, {point: lambda own: np.where(first, clean, own)})
    assert found.heads[1][0] == pytest.approx(logits[70] - logits[90], abs=1e-4)


def test_the_command_patches_by_head_and_by_position(checkpoint_of, cli):
    command = ("patch", "a bat sat", "a bit sat", "-m", checkpoint_of("hybrid"))
    found = cli(*command, "--json").json
    assert list(map(len, found["heads"])) == [0, 4, 0] and found["positions"] is None
    shown = cli(*command, "--by", "head", "--by", "position").out
    gap = found["clean"] - found["corrupt"]  # too small for shares of it to mean anything
    assert "no attention" in shown and f"{gap:+.2f}" in shown and "+100%" not in shown
