"""Small passes, recorded once and replayed. On a GPU, launching kernels is what takes the time."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import torch

from lmtui.backends.base import MAX_SEQUENCES
from lmtui.backends.pytorch.attention import AttentionLayout
from lmtui.backends.pytorch.cache import SMALLEST_SPAN, KvCache, span_for
from lmtui.backends.pytorch.forward import Forward
from lmtui.backends.pytorch.fusion import FusedLayers
from lmtui.backends.pytorch.quantized import precision_of
from lmtui.backends.token_tree import TreePass

Step = Callable[[], torch.Tensor]
Recorder = Callable[[Step], Step]
"""Turns a step into one that repeats the same work on the same memory, and runs no model code."""

_STEPS_A_SPAN = 64
"""A batch fills the cache faster than one text does. Its span grows by enough for this many
steps."""
_MOST_RECORDINGS = 48


class CudaGraphs:
    """Records steps as CUDA graphs. They never run at the same time, so they share one pool of
    memory."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._stream = torch.cuda.Stream(self._device)
        self._pool = torch.cuda.graph_pool_handle()
        self._last: torch.cuda.CUDAGraph | None = None  # a pool lives only as long as its graphs

    def __call__(self, step: Step) -> Step:
        graph, current, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream(), self._stream
        stream.wait_stream(current)
        try:
            with torch.cuda.stream(stream):
                step()  # libraries set themselves up in their first calls
                graph.capture_begin(self._pool, capture_error_mode="thread_local")
                try:
                    logits = step()
                finally:
                    graph.capture_end()
        except BaseException:
            self._start_afresh()  # a capture that failed may never let go of its pool
            raise
        finally:
            current.wait_stream(stream)
        self._last = graph

        def replay() -> torch.Tensor:
            graph.replay()
            return logits

        return replay


def obstacle(model: Any) -> str | None:
    """Returns why a model's step cannot be recorded, if that is known without trying. Such a step
    decides on the CPU, by values that it reads from the card."""
    if precision_of(model) == "int8":
        return "8-bit layers look for outliers at each step"
    rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
    for parameters in (rope, *rope.values()):  # one table, or one for each type of layer
        if isinstance(parameters, dict) and "dynamic" in parameters.get("rope_type", ""):
            return "dynamic RoPE looks at the length at each step"
    return None


def failure(error: Exception) -> str:
    """Returns an error's first words, for a note."""
    cause = str(error).strip().partition("\n")[0][:80]
    return f"failed ({cause or type(error).__name__})"


class _Shape(NamedTuple):
    queries: int
    span: int
    """How many slots of the cache it attends to."""
    is_tree: bool
    hooks_key: object
    """Whatever else the recording depends on."""


class _Inputs:
    """What a recorded step reads from the device. The prefix takes no room in what is sent."""

    def __init__(self, shape: _Shape, device: torch.device) -> None:
        self._shape = shape
        self._places = torch.arange(shape.span, device=device)
        self._numbers = torch.zeros(3 + shape.queries, dtype=torch.long, device=device)
        self.tokens = self._numbers[3:]
        if shape.is_tree:
            self._depths = torch.zeros_like(self._places)
            self._sees = torch.zeros(shape.queries, shape.span, dtype=torch.bool, device=device)

    def send(self, tokens: list[int], start: int, first: int, tree: TreePass | None) -> None:
        """Sends tokens for the slots from `first` on. The prefix ends at `start`."""
        end, padding = first + len(tokens), [0] * (self._shape.queries - len(tokens))
        self._numbers.copy_(torch.tensor([start, first, end, *tokens, *padding], device="cpu"))
        if tree:
            self._depths[start:end].copy_(torch.from_numpy(tree.depths))
            self._sees[: len(tokens), start:end].copy_(torch.from_numpy(tree.sees))

    def layout(self, is_split: bool) -> AttentionLayout:
        places, (start, first, end) = self._places, self._numbers[:3]
        slots = first + places[: self._shape.queries]
        positions, sees = places, places <= slots[:, None]
        if self._shape.is_tree:
            in_prefix = places < start
            positions = torch.where(in_prefix, places, start + self._depths)
            # Padding sees itself, since a row that saw nothing would give NaN.
            sees = (sees & (in_prefix | self._sees)) | (places == slots[:, None])
        # Padding must not lie past the context, nor past the length at which LongRoPE changes.
        positions = positions.masked_fill(places >= end, 0)
        return AttentionLayout(positions[slots], slots, positions, sees, is_split)


class _Recording(NamedTuple):
    inputs: _Inputs
    replay: Step
    step: Step
    """A graph holds only addresses, so this keeps its tensors alive."""


class CapturedSteps:
    """Tokens and their places are read from the device, so a rewind changes only numbers."""

    def __init__(
        self, forward: Forward, recorder: Recorder, is_split: bool, fused: FusedLayers | None = None
    ) -> None:
        self.recordings = 0
        self.hooks_key: object = None
        """What is applied to the model. A recording is replayed only under what it was made."""
        self.is_split = is_split
        """Whether attention is split over the keys."""
        self.fused = fused
        self.may_fuse = True
        """False while a hook sits inside a layer, where compiled code would pass it by."""
        self.fault: str | None = None
        """How the first recording that failed did so. Passes of its shape run eagerly."""
        self.on_failure: Callable[[str], None] = lambda fault: None
        self._forward, self.recorder = forward, recorder
        self._recordings: dict[_Shape, _Recording | None] = {}  # None for one that failed
        self._memory: tuple[KvCache, int] | None = None  # what they were recorded on

    def run(
        self, cache: KvCache, tokens: list[int], start: int, tree: TreePass | None = None
    ) -> torch.Tensor | None:
        """Replays a pass of tokens after a prefix of `start`, or of a tree's fresh slots. Returns
        their logits, which are valid until the next pass, or None if it has to run eagerly.

        Tokens are padded to a power of two. The padding lands in slots that are not in use.
        """
        if not cache.room or len(tokens) > MAX_SEQUENCES:
            return None
        first = start + len(tree.depths) - len(tokens) if tree else start
        queries = 1 << (len(tokens) - 1).bit_length()
        least_step = max(SMALLEST_SPAN, _STEPS_A_SPAN * queries if tree else 0)
        span = span_for(first + queries, least_step)
        shape = _Shape(queries, span, tree is not None, self.hooks_key)
        cache.reserve(span)
        cache.clear_from(first + queries)
        if self._memory != (cache, cache.room):
            self._memory, self._recordings = (cache, cache.room), {}
        if shape not in self._recordings:
            if len(self._recordings) >= _MOST_RECORDINGS:
                del self._recordings[next(iter(self._recordings))]
            inputs = _Inputs(shape, self._forward.device)
            inputs.send(tokens, start, first, tree)
            self._recordings[shape] = self._record(cache, inputs)
        if (recording := self._recordings[shape]) is None:
            return None
        recording.inputs.send(tokens, start, first, tree)
        logits = recording.replay()
        self._forward.on_pass(len(tokens))
        cache.set_length(first + len(tokens))
        return logits[: len(tokens)]

    def forget(self) -> None:
        self._memory, self._recordings = None, {}

    def _record(self, cache: KvCache, inputs: _Inputs) -> _Recording | None:
        """Records a step. Running it meanwhile does no harm: it writes the same entries again."""
        forward, is_split = self._forward, self.is_split
        fused = self.fused if self.may_fuse else None

        def step() -> torch.Tensor:
            with fused.in_use() if fused else nullcontext():
                return forward.in_layout(inputs.tokens, cache, inputs.layout(is_split), 0).float()

        self.recordings += 1
        try:
            with _without_collection():
                return _Recording(inputs, self.recorder(step), step)
        except Exception as error:  # model code and drivers can fail in any way
            fault = failure(error)
        if self.fault is None:
            self.fault = fault
            self.on_failure(fault)
        return None


@contextmanager
def _without_collection() -> Iterator[None]:
    """Pauses the garbage collector. Freeing an old graph during a capture would spoil that."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
