"""Attention over a token tree, in which a token's position is not its place in the cache.

transformers builds each layer's mask from a rule on positions: causal, a sliding window, chunks.
While a layout is active, that same rule is applied to the tree's true positions, so a pattern that
we never saw is right too. With none active, transformers runs as it comes.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import eager_mask, sdpa_mask


class AttentionLayout(NamedTuple):
    """Where the tokens of one pass lie in the cache, and what they see."""

    positions: torch.Tensor
    """(queries)"""
    slots: torch.Tensor
    """(queries): where their keys and values go."""
    key_positions: torch.Tensor
    """(keys)"""
    sees: torch.Tensor
    """(queries, keys): each token's ancestors, and itself."""


class _Active(threading.local):
    layout: AttentionLayout | None = None


_active = _Active()


@contextmanager
def using(layout: AttentionLayout | None) -> Iterator[None]:
    _active.layout = layout
    try:
        yield
    finally:
        _active.layout = None


def _mask_builder(usual: Callable[..., Any]) -> Callable[..., Any]:
    def build(*arguments: Any, **options: Any) -> Any:
        if (layout := _active.layout) is None:
            return usual(*arguments, **options)
        first = layout.positions.new_zeros(())  # of the batch, and of the heads
        rule = options["mask_function"]
        allowed = layout.sees & rule(first, first, layout.positions[:, None], layout.key_positions)
        # Added to the scores, which is the form that every kernel works with.
        dtype = options["dtype"]
        bias = torch.zeros(allowed.shape, dtype=dtype, device=allowed.device)
        return bias.masked_fill(~allowed, torch.finfo(dtype).min)[None, None]

    return build


def _attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    **options: Any,
) -> Any:
    """Computes attention. Grouped queries share their keys in place. With a mask, transformers
    would copy them."""
    is_plain = all(options.get(name) is None for name in ("position_bias", "softcap", "s_aux"))
    if _active.layout is None or attention_mask is None or not is_plain:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    batch, heads, queries, width = query.shape
    groups, scale = key.shape[1], options.get("scaling") or width**-0.5
    if not query.is_cuda:
        output = scaled_dot_product_attention(
            query, key, value, attention_mask, scale=scale, enable_gqa=True
        )
        return output.transpose(1, 2).contiguous(), None
    # (batch, groups, the group's heads times the queries, width)
    grouped = query.reshape(batch, groups, -1, width)
    mask = attention_mask.repeat(1, 1, heads // groups, 1)
    output = scaled_dot_product_attention(grouped, key, value, mask, scale=scale)
    return output.reshape(batch, heads, queries, -1).transpose(1, 2).contiguous(), None


AttentionMaskInterface.register("sdpa", _mask_builder(sdpa_mask))
AttentionMaskInterface.register("eager", _mask_builder(eager_mask))
AttentionInterface.register("sdpa", _attend)
