"""Passes for a model that only attends: all sequences lie side by side in one KV cache."""

from typing import Any

import numpy as np
import torch
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from lmtui.backends.pytorch.attention import AttentionLayout
from lmtui.backends.pytorch.cache import KvCache
from lmtui.backends.pytorch.capture import CapturedSteps
from lmtui.backends.pytorch.forward import Forward
from lmtui.backends.token_tree import Tail, TokenTree


def can_pack(forward: Forward) -> bool:
    """Whether it is worth trying. The backend also checks the logits before it relies on this."""
    model = forward.model
    layers = {type(layer) for layer in DynamicCache(config=model.config).layers}
    return (
        layers <= {DynamicLayer, DynamicSlidingWindowLayer}
        and forward.cache_argument is not None
        and "position_ids" in forward.arguments
        and not getattr(model, "_is_stateful", False)
        # Older models make masks and biases of their own, from places in the cache.
        and getattr(model, "_supports_attention_backend", False)
    )


class PackedPasses:
    can_rewind = True

    def __init__(self, forward: Forward) -> None:
        self.captured: CapturedSteps | None = None
        self._forward = forward
        self._cache = KvCache(len(DynamicCache(config=forward.model.config).layers))
        self._tree = TokenTree()

    def extend(self, ids: list[int], tokens: list[int], keep: int, **images: Any) -> torch.Tensor:
        if self.captured and not images and self.captured.takes(self._cache, len(tokens)):
            return self.captured.extend(self._cache, tokens, len(ids))[-keep:].clone()
        batch = torch.tensor([tokens], device=self._forward.device)
        return self._forward(batch, self._cache, keep, **images)[0][0]

    def branch(self, ids: list[int], tails: list[Tail]) -> torch.Tensor:
        step, start = self._tree.grow(tails), len(ids)
        if step.kept is not None:
            self._cache.gather(start, [start + slot for slot in step.kept])
        tokens = [slot.token for slot in step.fresh]
        positions = np.append(np.arange(start), start + step.depths)
        sees = np.pad(step.sees, ((0, 0), (start, 0)), constant_values=True)
        if self.captured and self.captured.takes(self._cache, len(tokens)):
            return self.captured.branch(self._cache, tokens, positions, sees)[step.ends]

        device, first = self._forward.device, len(positions) - len(tokens)
        on_device = torch.from_numpy(positions).to(device)
        slots = torch.arange(first, len(positions), device=device)
        layout = AttentionLayout(
            on_device[first:], slots, on_device, torch.from_numpy(sees).to(device)
        )
        # An index on the CPU fits the last layer's states, whichever card they are on.
        keep = torch.tensor(step.ends)
        batch = torch.tensor(tokens, device=device)
        logits = self._forward.in_layout(batch, self._cache, layout, keep)
        self._forward.on_pass(len(tokens))
        self._cache.set_length(len(positions))
        return logits

    def truncate(self, ids: list[int], length: int) -> int:
        self._tree = TokenTree()
        self._cache.set_length(length)
        return length

    def free(self) -> None:
        self._cache = KvCache(len(self._cache.layers))
        if self.captured:
            self.captured.forget()
