"""Our attention functions: their numbers, and that only our own passes use them."""

import pytest
import torch
from shapes import assert_plain, backend_for
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import eager_mask, sdpa_mask

from lmtui.backends.pytorch import split_attention as splitting

pytestmark = pytest.mark.slow
HEADS, WIDTH, KEYS = 8, 16, 512


def eager(query, key, value, mask, scale, softcap=None, sinks=None):
    key, value = (each.repeat_interleave(HEADS // key.shape[1], 1) for each in (key, value))
    scores = query.double() @ key.double().mT * scale
    scores = (softcap * (scores / softcap).tanh() if softcap else scores) + mask
    if sinks is not None:
        scores = torch.cat([scores, sinks[None, :, None, None].expand(*query.shape[:3], 1)], 3)
    return (scores.softmax(3)[..., :KEYS] @ value.double()).transpose(1, 2)


def inputs(groups, queries, pattern, dtype=torch.float32, device="cpu"):
    torch.manual_seed(0)
    query = 2 * torch.randn(1, queries, HEADS, WIDTH).transpose(1, 2)
    places, slots = torch.arange(KEYS), torch.arange(300, 300 + queries)[:, None]
    allowed = {
        "causal": places <= slots,
        "window": (places <= slots) & (places > slots - 20),
        "tree": (places < 3) | (places == slots) | (torch.rand(queries, KEYS) < 0.02),
    }[pattern]
    mask = torch.where(allowed, 0, torch.finfo(dtype).min)[None, None]
    buffers = [torch.randn(1, groups, KEYS + 8, WIDTH).to(device, dtype) for _ in range(2)]
    return query.to(device, dtype), *(b[:, :, :KEYS] for b in buffers), mask.to(device, dtype)


def cuda_kernel(query, key, value, bias, with_totals, scale):
    """Has the CUDA kernel's demands, its padding, and its 0 for a row that sees nothing."""
    assert with_totals and bias.shape == (*query.shape[:3], key.shape[2])
    assert query.shape[:2] == key.shape[:2] and bias.dtype == query.dtype
    for each in (query, key, value, bias):
        assert each.stride(3) == 1 and not any(stride % 8 for stride in each.stride()[:3])
    assert key.untyped_storage().nbytes() > key.nbytes, "the cache was copied"
    scores = query.float() @ key.float().mT * scale + bias.float() * 1.44
    totals = torch.nn.functional.pad(
        scores.logsumexp(3).nan_to_num(neginf=0), (0, -query.shape[2] % 32), value=torch.inf
    )
    return (scores.softmax(3) @ value.float()).to(query.dtype), totals, None, None


@pytest.mark.parametrize("on_card", [False, True])
@pytest.mark.parametrize("pattern", ["causal", "window", "tree"])
@pytest.mark.parametrize(("groups", "queries"), [(2, 1), (1, 4), (8, 3)])
def test_split_attention_is_eager_attention(groups, queries, pattern, on_card, monkeypatch):
    if on_card:
        monkeypatch.setattr(splitting, "KERNEL_DEVICES", ("cpu",))
        monkeypatch.setattr(torch.ops.aten, "_scaled_dot_product_efficient_attention", cuda_kernel)
    for dtype, tolerance in ((torch.float32, 1e-5), (torch.bfloat16, 0.05), (torch.float16, 0.01)):
        tensors = inputs(groups, queries, pattern, dtype)
        for extras in ({}, {"softcap": 2.0}, {"sinks": torch.arange(HEADS).to(dtype)}):
            found = splitting.split_attention(*tensors, 0.25, **extras)
            assert found.dtype == dtype
            wanted = eager(*tensors, 0.25, **extras)
            torch.testing.assert_close(found.double(), wanted, atol=tolerance, rtol=0)


def test_pytorchs_own_kernel_takes_our_call(monkeypatch):
    monkeypatch.setattr(splitting, "KERNEL_DEVICES", ("meta",))
    found = splitting.split_attention(*inputs(2, 4, "causal", torch.bfloat16, "meta"), 0.25)
    assert found.shape == (1, 4, HEADS, WIDTH)


@pytest.mark.parametrize("kind", ["llama", "gemma2", "gpt_neo"])
def test_transformers_and_the_model_are_left_as_they_were(kind):
    def state():
        modules = [(type(each), len(each._forward_pre_hooks)) for each in model.modules()]
        return model.config._attn_implementation, modules

    backend = backend_for(kind)
    model = backend.model
    before = state()
    assert_plain(model, [10, 11, 7], backend.logits_after([10, 11], [[7], [8, 9]])[0])
    failing = model.get_output_embeddings().register_forward_hook(lambda *_: 1 / 0)
    with failing, pytest.raises(ZeroDivisionError):
        backend.logits_after([10, 11], [[5], [6]])
    assert state() == before and "lmtui" not in before[0]
    assert AttentionInterface()["sdpa"] is sdpa_attention_forward
    assert [AttentionMaskInterface()[name] for name in ("sdpa", "eager")] == [sdpa_mask, eager_mask]
