"""The engines on their own, with the same file, threads and prompt as ours."""

from pathlib import Path
from time import perf_counter
from typing import Any
from unittest.mock import patch

import numpy as np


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
        """Tokens a second of a greedy loop that computes no probability."""
        self.read(ids)
        shape, started = (self._llama.n_vocab(),), perf_counter()
        for _ in range(count):
            row = self._library.llama_get_logits_ith(self._llama.ctx, -1)
            self._llama.eval([int(np.ctypeslib.as_array(row, shape).argmax())])
        return count / (perf_counter() - started)


def transformers_generate(model: Any, ids: list[int], count: int, cache: str | None = None) -> None:
    """With the cache "static", transformers compiles its step on a GPU."""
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
