"""One decode step, recorded once and replayed. On a GPU, launching kernels is what takes time."""

from collections.abc import Callable
from typing import Any

import torch

from lmtui.backends.pytorch.cache import KvCache, span_for

Step = Callable[[], torch.Tensor]
Recorder = Callable[[Step], Step]
"""Turns a step into one that repeats the same work on the same memory, and runs no model code."""


def cuda_graph(step: Step) -> Step:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(2):  # libraries set themselves up in their first calls
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = step()

    def replay() -> torch.Tensor:
        graph.replay()
        return logits

    return replay


class CapturedStep:
    """The token and its position are read from the device, so a rewind changes only numbers."""

    def __init__(self, model: Any, cache_argument: str, recorder: Recorder) -> None:
        self.recordings = 0
        self._model, self._cache_argument, self._recorder = model, cache_argument, recorder
        self._token = torch.zeros((1, 1), dtype=torch.long, device=model.device)
        self._position = torch.zeros(1, dtype=torch.long, device=model.device)
        self._steps: dict[int, Step] = {}  # by the span that they attend to
        self._memory: tuple[KvCache, int] | None = None  # what they were recorded on

    def run(self, cache: KvCache, token: int, position: int) -> torch.Tensor:
        """The logits, (1, vocabulary), which are valid until the next run."""
        span = span_for(position + 1)
        cache.reserve(span)
        if self._memory != (cache, cache.room):
            self._memory, self._steps = (cache, cache.room), {}
        self._token.fill_(token)
        self._position.fill_(position)
        if span not in self._steps:
            self._steps[span] = self._record(cache, span)
        logits = self._steps[span]()
        cache.set_length(position + 1)
        return logits

    def forget(self) -> None:
        self._memory, self._steps = None, {}

    def _record(self, cache: KvCache, span: int) -> Step:
        """Running the step while recording does no harm: it writes the same entry again."""

        def step() -> torch.Tensor:
            places = torch.arange(span, device=self._position.device)
            output = self._model(
                self._token,
                position_ids=self._position[None],
                attention_mask=(places <= self._position)[None, None, None],
                use_cache=True,
                **{self._cache_argument: cache},
            )
            logits: torch.Tensor = output.logits[0].float()
            return logits

        self.recordings += 1
        cache.pin(self._position, span)
        try:
            return self._recorder(step)
        finally:
            cache.pin(None)
