"""Attention over a token tree, in which a token's position is not its place in the cache.

transformers builds each layer's mask from a rule on positions: causal, a sliding window, chunks.
While a layout is in use, that same rule is applied to the tree's true positions, so a pattern that
we never saw is right too. The functions here have names of their own in transformers' registry,
and a model is switched to them for one pass at a time.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import eager_mask, sdpa_mask

from lmtui.backends.pytorch.split_attention import can_split, split_attention

_EXTRAS = ("softcap", "s_aux")
"""The options for a soft cap and for sinks, which only a model's eager attention applies."""
_BOOKKEEPING = ("position_ids", "cache_position")
"""The tensors that models hand to attention, and that do not change its result."""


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
    is_split: bool = False
    """Whether attention is split over the keys."""


class _Active(threading.local):
    layout: AttentionLayout | None = None


_active = _Active()


class ModelAttention:
    """Switches one model to attention over a layout, and back."""

    def __init__(self, model: Any) -> None:
        configs = (getattr(module, "config", None) for module in model.modules())
        found = {id(each): each for each in configs if hasattr(each, "_attn_implementation")}
        self._configs: list[Any] = list(found.values())
        self._gpt_neo = model if model.config.model_type == "gpt_neo" else None
        self.takes_layouts = bool(self._gpt_neo) or getattr(
            model, "_supports_attention_backend", False
        )
        """Older models make masks and biases of their own, from places in the cache."""

    @contextmanager
    def using(self, layout: AttentionLayout) -> Iterator[None]:
        with ExitStack() as undo:
            for config in self._configs:
                before = config._attn_implementation
                kernel = "eager" if before == "eager" and not self._gpt_neo else "sdpa"
                undo.callback(_select, config, before)
                _select(config, f"lmtui_{kernel}_split" if layout.is_split else f"lmtui_{kernel}")
            if self._gpt_neo:
                from lmtui.backends.pytorch import gpt_neo

                positions = layout.positions, layout.key_positions
                undo.enter_context(gpt_neo.using_positions(self._gpt_neo, *positions))
            undo.callback(setattr, _active, "layout", None)
            _active.layout = layout
            yield


def _select(config: Any, name: str | None) -> None:
    config._attn_implementation = {"": name}  # a plain name would also set the configs inside it


def _mask_builder(usual: Callable[..., Any]) -> Callable[..., Any]:
    def build(*arguments: Any, **options: Any) -> Any:
        if (layout := _active.layout) is None:  # another thread runs the same model
            return usual(*arguments, **options)
        first = layout.positions.new_zeros(())  # of the batch, and of the heads
        rule = options["mask_function"]
        allowed = layout.sees & rule(first, first, layout.positions[:, None], layout.key_positions)
        # Added to the scores, which is the form that every kernel works with.
        dtype = options["dtype"]
        bias = torch.zeros(allowed.shape, dtype=dtype, device=allowed.device)
        return bias.masked_fill(~allowed, torch.finfo(dtype).min)[None, None]

    return build


def _is_plain(mask: torch.Tensor | None, options: dict[str, Any], extras: tuple[str, ...]) -> bool:
    """Returns whether all heads share one mask, and nothing but `extras` changes the scores."""
    if mask is None or mask.dtype == torch.bool or mask.shape[0] != 1 or mask.shape[1] != 1:
        return False
    return all(
        value is None or not (name in _EXTRAS or isinstance(value, torch.Tensor))
        for name, value in options.items()
        if name not in (*extras, *_BOOKKEEPING)
    )


def _sdpa(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    **options: Any,
) -> Any:
    """Computes attention. Grouped queries share their keys in place. With a mask, transformers
    would copy them."""
    if attention_mask is None or not _is_plain(attention_mask, options, ()):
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


def _eager(module: Any, *tensors: Any, **options: Any) -> Any:
    """Runs the eager attention that is defined beside the module's class."""
    attend = sys.modules[type(module).forward.__module__].eager_attention_forward
    return attend(module, *tensors, **options)


def _splitting(whole: Callable[..., Any], extras: tuple[str, ...]) -> Callable[..., Any]:
    """Returns `whole` split over the keys, for all cases but those that need `whole` itself."""

    def attend(
        module: Any,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        attention_mask: torch.Tensor | None,
        **options: Any,
    ) -> Any:
        mask = attention_mask
        if mask is None or not _is_plain(mask, options, extras) or not can_split(key):
            return whole(module, query, key, value, mask, **options)
        scale = options.get("scaling") or query.shape[-1] ** -0.5
        softcap, sinks = options.get("softcap"), options.get("s_aux")
        return split_attention(query, key, value, mask, scale, softcap, sinks), None

    return attend


for _name, _attend, _usual_mask in (
    ("lmtui_sdpa", _sdpa, sdpa_mask),
    ("lmtui_sdpa_split", _splitting(_sdpa, ()), sdpa_mask),
    ("lmtui_eager", _eager, eager_mask),
    ("lmtui_eager_split", _splitting(_eager, _EXTRAS), eager_mask),
):
    AttentionInterface.register(_name, _attend)
    AttentionMaskInterface.register(_name, _mask_builder(_usual_mask))
