"""Passes for models with plain attention: a prefix and all of its tails share one row of slots."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache
from transformers.cache_utils import DummyLayer, DynamicLayer, DynamicSlidingWindowLayer

from lmtui.backends.prefix_files import CacheSnapshot
from lmtui.backends.pytorch.attention import AttentionLayout
from lmtui.backends.pytorch.cache import KvCache
from lmtui.backends.pytorch.capture import CapturedSteps
from lmtui.backends.pytorch.forward import Forward
from lmtui.backends.pytorch.snapshots import from_bytes
from lmtui.backends.token_tree import AnyTail, Tail, TokenTree, TreePass


def can_pack(forward: Forward) -> bool:
    """Returns whether packing is worth trying. The backend also checks the logits before it relies
    on this."""
    model = forward.model
    layers = {type(layer) for layer in DynamicCache(config=model.config).layers} - {DummyLayer}
    return (
        bool(layers)
        and layers <= {DynamicLayer, DynamicSlidingWindowLayer}
        and forward.cache_argument is not None
        and "position_ids" in forward.arguments
        and not getattr(model, "_is_stateful", False)
        and forward.attention.takes_layouts
    )


class PackedPasses:
    can_rewind = True

    def __init__(self, forward: Forward) -> None:
        self.captured: CapturedSteps | None = None
        self._forward = forward
        self._cache = KvCache(forward.model.config)
        self.tree = TokenTree()

    def extend(self, ids: list[int], tokens: list[int], keep: int, **images: Any) -> torch.Tensor:
        if not images and (logits := self._replay(tokens, len(ids))) is not None:
            return logits[-keep:].clone()
        batch = torch.tensor([tokens], device=self._forward.device)
        return self._forward(batch, self._cache, keep, **images)[0][0]

    def branch(self, ids: list[int], tails: Sequence[AnyTail]) -> torch.Tensor:
        start = len(ids)
        step = self._grow(start, tails)
        tokens = [slot.token for slot in step.fresh]
        if (logits := self._replay(tokens, start, step)) is not None:
            return logits[step.ends]

        positions = np.append(np.arange(start), start + step.depths)
        sees = np.pad(step.sees, ((0, 0), (start, 0)), constant_values=True)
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

    def _replay(
        self, tokens: list[int], start: int, tree: TreePass | None = None
    ) -> torch.Tensor | None:
        return self.captured.run(self._cache, tokens, start, tree) if self.captured else None

    def _grow(self, start: int, tails: Sequence[AnyTail]) -> TreePass:
        """Grows the tree, and drops the slots that it no longer needs."""
        step = self.tree.grow(tails)
        if step.kept is None:
            return step
        self._cache.gather(start, [start + slot for slot in step.kept])
        if self._cache.finite_length(end := start + len(step.kept)) == end:
            return step
        self.tree = TokenTree()  # the NaN may have come from a tail that is gone
        self._cache.set_length(start)
        return self.tree.grow(tails)

    def adopt(self, start: int, tail: Tail) -> bool:
        if slots := self.tree.slots_of(tail):
            self._cache.gather(start, [start + slot for slot in slots])
            self.tree = TokenTree()
        return bool(slots)

    def truncate(self, ids: list[int], length: int) -> int:
        if length < len(ids):  # NaN in what stays may have come from what goes
            length = self._cache.finite_length(length)
        self.tree = TokenTree()
        self._cache.set_length(length)
        return length

    def contents(self, length: int) -> tuple[list[torch.Tensor], Any, tuple[int, ...]]:
        return self._cache.first(length), None, ()

    def restore(self, snapshot: CacheSnapshot, ids: list[int]) -> None:
        """Copies into the buffers that are there, which a captured step reads."""
        if not self._cache.room:  # a pass makes them, each on its layer's device
            self.extend([], ids[:1], 1)
        self._cache.reserve(len(ids))
        for view, part in zip(self._cache.first(len(ids)), snapshot.parts, strict=True):
            view.copy_(from_bytes(part, view.dtype, view.shape))
        self._cache.set_length(len(ids))

    def free(self) -> None:
        self._cache = KvCache(self._forward.model.config)
        if self.captured:
            self.captured.forget()
