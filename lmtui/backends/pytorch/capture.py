"""Small passes, recorded once and replayed. On a GPU, launching kernels is what takes the time."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from lmtui.backends.base import MAX_SEQUENCES
from lmtui.backends.pytorch.attention import AttentionLayout
from lmtui.backends.pytorch.cache import KvCache, span_for
from lmtui.backends.pytorch.forward import Forward
from lmtui.backends.pytorch.fusion import FusedLayers
from lmtui.backends.token_tree import Mask

Step = Callable[[], torch.Tensor]
Recorder = Callable[[Step], Step]
"""Turns a step into one that repeats the same work on the same memory, and runs no model code."""


class CudaGraphs:
    """Records steps as CUDA graphs. They never run at the same time, so they share one pool of
    memory."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()
        self._last: torch.cuda.CUDAGraph | None = None  # a pool lives only as long as its graphs

    def __call__(self, step: Step) -> Step:
        graph, current = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        self._stream.wait_stream(current)
        with torch.cuda.stream(self._stream):  # it is left even if the capture fails
            step()  # libraries set themselves up in their first calls
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                logits = step()
            finally:
                graph.capture_end()
        current.wait_stream(self._stream)
        self._last = graph

        def replay() -> torch.Tensor:
            graph.replay()
            return logits

        return replay


class _Shape(NamedTuple):
    queries: int
    span: int
    """How many slots of the cache it attends to."""
    is_tree: bool
    hooks_key: object
    """Whatever else the recording depends on."""


class _Recording(NamedTuple):
    inputs: torch.Tensor
    """The first slot to write, then the tokens, then for a tree each slot's position."""
    sees: torch.Tensor
    replay: Step
    step: Step


class CapturedSteps:
    """Tokens and their places are read from the device, so a rewind changes only numbers.

    The logits that it returns are valid until its next pass.
    """

    def __init__(
        self, forward: Forward, recorder: Recorder, fused: FusedLayers | None = None
    ) -> None:
        self.recordings = 0
        self.hooks_key: object = None
        """What is applied to the model. A recording is replayed only under what it was made."""
        self.fused = fused
        self.may_fuse = True
        """False while a hook sits inside a layer, where compiled code would pass it by."""
        self._forward, self.recorder = forward, recorder
        self._recordings: dict[_Shape, _Recording] = {}
        self._memory: tuple[KvCache, int] | None = None  # what they were recorded on

    def takes(self, cache: KvCache, tokens: int) -> bool:
        return cache.room > 0 and tokens <= MAX_SEQUENCES

    def extend(self, cache: KvCache, tokens: list[int], start: int) -> torch.Tensor:
        return self._run(cache, tokens, start, None, None)

    def branch(
        self, cache: KvCache, tokens: list[int], positions: NDArray[np.int64], sees: Mask
    ) -> torch.Tensor:
        return self._run(cache, tokens, len(positions) - len(tokens), positions, sees)

    def forget(self) -> None:
        self._memory, self._recordings = None, {}

    def _run(
        self,
        cache: KvCache,
        tokens: list[int],
        first: int,
        positions: NDArray[np.int64] | None,
        sees: Mask | None,
    ) -> torch.Tensor:
        """Replays a step. Tokens are padded to a power of two. The padding lands in slots that are
        not in use."""
        queries = 1 << (len(tokens) - 1).bit_length()
        shape = _Shape(queries, span_for(first + queries), sees is not None, self.hooks_key)
        cache.reserve(shape.span)
        if self._memory != (cache, cache.room):
            self._memory, self._recordings = (cache, cache.room), {}

        numbers = np.zeros(1 + queries + (shape.span if shape.is_tree else 0), np.int64)
        numbers[: 1 + len(tokens)] = [first, *tokens]
        mask = np.zeros((queries, shape.span if shape.is_tree else 0), bool)
        if positions is not None and sees is not None:
            numbers[1 + queries :][: len(positions)] = positions
            mask[: len(sees), : sees.shape[1]] = sees
            mask[len(sees) :, 0] = True  # a row that saw nothing would give NaN
        if shape not in self._recordings:
            self._recordings[shape] = self._record(cache, shape, numbers, mask)
        recording = self._recordings[shape]
        recording.inputs.copy_(torch.from_numpy(numbers))
        if shape.is_tree:
            recording.sees.copy_(torch.from_numpy(mask))
        logits = recording.replay()
        self._forward.on_pass(len(tokens))
        cache.set_length(first + len(tokens))
        return logits[: len(tokens)]

    def _record(
        self, cache: KvCache, shape: _Shape, numbers: NDArray[np.int64], mask: Mask
    ) -> _Recording:
        """Records a step. Running it meanwhile does no harm: it writes the same entries again."""
        device, queries = self._forward.device, shape.queries
        inputs, sees = torch.tensor(numbers, device=device), torch.tensor(mask, device=device)
        places = torch.arange(shape.span, device=device)
        last_position = self._forward.context - 1

        def step() -> torch.Tensor:
            slots = inputs[0] + places[:queries]
            if shape.is_tree:
                key_positions = inputs[1 + queries :]
                layout = AttentionLayout(key_positions[slots], slots, key_positions, sees)
            else:
                positions = slots.clamp(max=last_position)  # padding may lie past the context
                layout = AttentionLayout(positions, slots, places, places <= slots[:, None])
            with self.fused.in_use() if self.fused and self.may_fuse else nullcontext():
                return self._forward.in_layout(inputs[1 : 1 + queries], cache, layout, 0).float()

        self.recordings += 1
        replay = self.recorder(step)
        # A graph holds only addresses, so the step must keep its tensors alive.
        return _Recording(inputs, sees, replay, step)
