"""A KV cache whose memory stays where it is, so that a captured decode step stays valid."""

from typing import Any

import torch
from transformers import DynamicCache
from transformers.cache_utils import Cache, DummyLayer, DynamicLayer

from lmtui.backends.pytorch.attention import AttentionLayout

SMALLEST_SPAN = 256
_SLACK = 8
"""A span that filled its buffer would be a new case to compile, since it is contiguous."""


class KvCache(Cache):  # type: ignore[misc]
    """A KV cache that rewinds by moving a counter. It keeps what leaves a sliding window, so that
    it always can.

    A mask does not hide NaN: it spreads from any slot that a pass covers to all of its tokens.
    `clear_from` and `finite_length` keep that from reaching later passes.
    """

    def __init__(self, config: Any) -> None:
        # A layer that reads an earlier one's keys and values has none of its own.
        usual = DynamicCache(config=config).layers
        super().__init__(layers=[e if isinstance(e, DummyLayer) else _Layer() for e in usual])
        self._owners = [layer for layer in self.layers if isinstance(layer, _Layer)]
        self._finite = 0  # how many slots are known to be

    @property
    def room(self) -> int:
        """How many positions fit before the memory moves."""
        return self._owners[0].room

    def first(self, length: int) -> list[torch.Tensor]:
        """Returns views of every layer's keys and values at the first `length` positions."""
        return [buffer[:, :, :length] for layer in self._owners for buffer in layer.buffers]

    def reserve(self, length: int) -> None:
        if length + _SLACK > self.room:
            for layer in self._owners:
                layer.reserve(length)

    def set_length(self, length: int) -> None:
        for layer in self._owners:
            layer.length = length
        self._owners[0].written = max(self._owners[0].written, length)
        self._finite = min(self._finite, length)

    def gather(self, start: int, places: list[int]) -> None:
        """Keeps only these of the positions from `start` on, in this order."""
        index = torch.tensor(places, dtype=torch.long)
        for layer in self._owners:
            for buffer in layer.buffers:
                index = index.to(buffer.device)
                buffer[:, :, start : start + len(places)] = buffer.index_select(2, index)
        self._finite = min(self._finite, start)
        self.set_length(start + len(places))

    def clear_from(self, end: int) -> None:
        """Zeroes what earlier passes left from slot `end` on, for a pass that writes up to there
        and covers more."""
        first = self._owners[0]
        if first.written > end:
            for view in self.first(first.written):
                view[:, :, end:] = 0
        first.written = end

    def finite_length(self, length: int) -> int:
        """Returns how many of the first `length` slots come before any that is not finite."""
        if self._finite < length:
            # What is not finite in one layer is not in any later one.
            unchecked = [buffer[:, :, self._finite : length] for buffer in self._owners[-1].buffers]
            self._finite += leading_finite(unchecked)
        return min(self._finite, length)

    def arrange(self, layout: AttentionLayout | None) -> None:
        """Has each pass write where `layout` says, in place of at the end."""
        for layer in self._owners:
            layer.layout = layout


def leading_finite(tensors: list[torch.Tensor]) -> int:
    """Returns how many positions come before the first that is not finite in one of the tensors,
    which are (batch, heads, positions, width)."""
    sums = torch.stack([each.sum((0, 1, 3), dtype=torch.float32) for each in tensors])
    return int(sums.isfinite().all(0).cumprod(0).sum())


def span_for(length: int, least_step: int = SMALLEST_SPAN) -> int:
    """Returns the slots to attend to. Attention covers all of a fixed span, so it grows in steps
    of at most a quarter, or of `least_step`."""
    step = max(least_step, 1 << max(length.bit_length() - 3, 0))
    return -(-length // step) * step


class _Layer(DynamicLayer):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.buffers: list[torch.Tensor] = []
        """Keys and values, each (batch, heads, room, width)."""
        self.length = 0
        self.written = 0
        """From this slot on all is zero. The first layer's stands for every layer."""
        self.layout: AttentionLayout | None = None

    @property
    def room(self) -> int:
        return self.buffers[0].shape[2] if self.buffers else 0

    def reserve(self, length: int) -> None:
        if self.buffers and length + _SLACK > self.room:
            more = (0, 0, 0, span_for(length) + _SLACK - self.room)
            self.buffers = [torch.nn.functional.pad(buffer, more) for buffer in self.buffers]

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, *args: Any, **options: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if not self.buffers:
            self.buffers, self.is_initialized = [keys[:, :, :0], values[:, :, :0]], True
        end = len(self.layout.key_positions) if self.layout else self.length + keys.shape[2]
        self.reserve(end)
        self.written = max(self.written, end)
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
        return self.length if self.layout is None else starts(self.layout.positions)

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return len(self.layout.key_positions) if self.layout else self.length + query_length, 0


def starts(positions: torch.Tensor) -> torch.Tensor:
    """Returns the cache's length as each token of a tree needs it, for the models that count their
    positions on from that."""
    return positions - torch.arange(positions.shape[0], device=positions.device)
