"""A KV cache whose memory stays where it is, so that a captured decode step stays valid."""

from typing import Any

import torch
from transformers.cache_utils import Cache, DynamicLayer

_SMALLEST = 256


class KvCache(Cache):  # type: ignore[misc]
    """Rewinding moves a counter. It keeps what leaves a sliding window, so that it always can."""

    def __init__(self, layers: int) -> None:
        super().__init__(layers=[_Layer() for _ in range(layers)])

    @property
    def room(self) -> int:
        """How many positions fit before the memory moves."""
        return int(self.layers[0].room)

    def reserve(self, length: int) -> None:
        for layer in self.layers:
            layer.reserve(length)

    def set_length(self, length: int) -> None:
        for layer in self.layers:
            layer.length = length

    def gather(self, start: int, places: list[int]) -> None:
        """Keep only these of the positions from `start` on, in this order."""
        for layer in self.layers:
            for buffer in layer.buffers:
                buffer[:, :, start : start + len(places)] = buffer[:, :, places]
        self.set_length(start + len(places))

    def pin(self, position: torch.Tensor | None, span: int = 0) -> None:
        """Have each pass write at `position`, which lives on the device, and attend to `span`."""
        for layer in self.layers:
            layer.position, layer.span = position, span


def span_for(length: int) -> int:
    """Attention covers all of a fixed span, so it grows in steps: at most a quarter is wasted."""
    step = max(_SMALLEST, 1 << max(length.bit_length() - 3, 0))
    return -(-length // step) * step


class _Layer(DynamicLayer):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.buffers: list[torch.Tensor] = []
        """Keys and values, each (batch, heads, room, width)."""
        self.length = 0
        self.position: torch.Tensor | None = None
        self.span = 0

    @property
    def room(self) -> int:
        return self.buffers[0].shape[2] if self.buffers else 0

    def reserve(self, length: int) -> None:
        if self.buffers and length > self.room:
            # Zeros, since a masked position that held NaN would still spoil attention.
            more = (0, 0, 0, span_for(length) - self.room)
            self.buffers = [torch.nn.functional.pad(buffer, more) for buffer in self.buffers]

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, *args: Any, **options: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if self.position is not None:
            for buffer, fresh in zip(self.buffers, (keys, values), strict=True):
                buffer.index_copy_(2, self.position, fresh)
            end = self.span
        else:
            self.buffers = self.buffers or [keys[:, :, :0], values[:, :, :0]]
            self.is_initialized, end = True, self.length + keys.shape[2]
            self.reserve(end)
            for buffer, fresh in zip(self.buffers, (keys, values), strict=True):
                buffer[:, :, self.length : end] = fresh
            self.length = end
        self.keys, self.values = (buffer[:, :, :end] for buffer in self.buffers)
        return self.keys, self.values

    def get_seq_length(self) -> int:
        return self.length
