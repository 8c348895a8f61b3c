"""A KV cache whose memory stays where it is, so that a captured decode step stays valid."""

from typing import Any

import torch
from transformers.cache_utils import Cache, DynamicLayer

from lmtui.backends.pytorch.attention import AttentionLayout

_SMALLEST = 256
_SLACK = 8
"""A span that filled its buffer would be a new case to compile, since it is contiguous."""


class KvCache(Cache):  # type: ignore[misc]
    """A KV cache that rewinds by moving a counter. It keeps what leaves a sliding window, so that
    it always can."""

    def __init__(self, layers: int) -> None:
        super().__init__(layers=[_Layer() for _ in range(layers)])

    @property
    def room(self) -> int:
        """How many positions fit before the memory moves."""
        return int(self.layers[0].room)

    def first(self, length: int) -> list[torch.Tensor]:
        """Returns views of every layer's keys and values at the first `length` positions."""
        return [buffer[:, :, :length] for layer in self.layers for buffer in layer.buffers]

    def reserve(self, length: int) -> None:
        for layer in self.layers:
            layer.reserve(length)

    def set_length(self, length: int) -> None:
        for layer in self.layers:
            layer.length = length

    def gather(self, start: int, places: list[int]) -> None:
        """Keeps only these of the positions from `start` on, in this order."""
        index = torch.tensor(places, dtype=torch.long)
        for layer in self.layers:
            for buffer in layer.buffers:
                index = index.to(buffer.device)
                buffer[:, :, start : start + len(places)] = buffer.index_select(2, index)
        self.set_length(start + len(places))

    def arrange(self, layout: AttentionLayout | None) -> None:
        """Has each pass write where `layout` says, in place of at the end."""
        for layer in self.layers:
            layer.layout = layout


def span_for(length: int) -> int:
    """Returns the slots to attend to. Attention covers all of a fixed span, so it grows in steps:
    at most a quarter is wasted."""
    step = max(_SMALLEST, 1 << max(length.bit_length() - 3, 0))
    return -(-length // step) * step


class _Layer(DynamicLayer):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.buffers: list[torch.Tensor] = []
        """Keys and values, each (batch, heads, room, width)."""
        self.length = 0
        self.layout: AttentionLayout | None = None

    @property
    def room(self) -> int:
        return self.buffers[0].shape[2] if self.buffers else 0

    def reserve(self, length: int) -> None:
        if self.buffers and length + _SLACK > self.room:
            # Zeros, since a masked position that held NaN would still spoil attention.
            more = (0, 0, 0, span_for(length) + _SLACK - self.room)
            self.buffers = [torch.nn.functional.pad(buffer, more) for buffer in self.buffers]

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, *args: Any, **options: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if not self.buffers:
            self.buffers, self.is_initialized = [keys[:, :, :0], values[:, :, :0]], True
        end = len(self.layout.key_positions) if self.layout else self.length + keys.shape[2]
        self.reserve(end)
        for buffer, fresh in zip(self.buffers, (keys, values), strict=True):
            if self.layout:
                buffer.index_copy_(2, self.layout.slots.to(buffer.device), fresh)
            else:
                buffer[:, :, self.length : end] = fresh
        if not self.layout:
            self.length = end
        self.keys, self.values = (buffer[:, :, :end] for buffer in self.buffers)
        return self.keys, self.values

    def get_seq_length(self) -> Any:
        """Returns the cache's length. Some models count positions on from this. In a tree, each
        token needs its own start."""
        if self.layout is None:
            return self.length
        positions = self.layout.positions
        return positions - torch.arange(len(positions), device=positions.device)

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return len(self.layout.key_positions) if self.layout else self.length + query_length, 0
