"""What the benchmarks share: timing, and the peers that they compare with."""

from collections.abc import Callable
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any
from unittest.mock import patch

import numpy as np
from msgspec import Struct

from lmtui.util.progress import Progress, Report, ignore

Speed = Callable[[], float]


class Ratio(Struct, frozen=True):
    work: str
    peer: str
    ours: float
    theirs: float
    """Median speeds, in tokens or runs a second."""
    ratio: float
    """The median over the rounds. Above 1, ours is faster."""
    low: float
    high: float


def alternate(
    work: str, peer: str, sides: tuple[Speed, Speed], rounds: int, report: Report = ignore
) -> Ratio:
    speeds: tuple[list[float], list[float]] = ([], [])
    for number in range(rounds + 1):
        report(Progress(f"Timing {work}", number, rounds + 1, "rounds"))
        for side in (0, 1) if number % 2 else (1, 0):
            speeds[side].append(sides[side]())
    ours, theirs = speeds[0][1:], speeds[1][1:]  # the first round only warms up
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    return Ratio(work, peer, median(ours), median(theirs), median(ratios), min(ratios), max(ratios))


def rate(run: Callable[[], object], amount: int = 1) -> float:
    started = perf_counter()
    run()
    return amount / (perf_counter() - started)


class BareLlama:
    """llama-cpp-python as it comes, on the same kernels as ours."""

    def __init__(self, path: Path, threads: int) -> None:
        import llama_cpp

        from lmtui.backends.llama.native import model_params

        self._library = llama_cpp
        # `Llama` has no argument that keeps it off the kernels that crash.
        with patch("llama_cpp.llama_cpp.llama_model_default_params", return_value=model_params()):
            self._llama = llama_cpp.Llama(
                str(path), n_ctx=1024, n_threads=threads, n_threads_batch=threads, verbose=False
            )

    def read(self, ids: list[int]) -> None:
        self._llama.reset()
        self._llama.eval(ids)

    def decode(self, ids: list[int], count: int) -> float:
        """Returns the tokens a second of a greedy loop that computes no probability."""
        self.read(ids)
        shape, started = (self._llama.n_vocab(),), perf_counter()
        for _ in range(count):
            row = self._library.llama_get_logits_ith(self._llama.ctx, -1)
            self._llama.eval([int(np.ctypeslib.as_array(row, shape).argmax())])
        return count / (perf_counter() - started)


def transformers_generate(model: Any, ids: list[int], count: int, cache: str | None = None) -> None:
    """Runs transformers' `generate`. With the cache "static", transformers compiles its step on a
    GPU."""
    import torch

    model.generate(
        torch.tensor([ids], device=model.device),
        do_sample=True,
        temperature=1.0,
        top_p=0.95,
        top_k=0,
        min_new_tokens=count,
        max_new_tokens=count,
        cache_implementation=cache,
        output_scores=True,
        return_dict_in_generate=True,
    )
