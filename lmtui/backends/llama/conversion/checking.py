"""A child process in which llama.cpp reads a converted file, and is compared with PyTorch."""

from contextlib import closing
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np

from lmtui.backends.llama.backend import LlamaBackend
from lmtui.backends.llama.conversion.verdicts import ContextLimit
from lmtui.backends.llama.native import GgufModel
from lmtui.backends.readings import LENGTH, NARROW_WINDOW, CheckReading, TorchReadings, deviation
from lmtui.backends.rows import Logits
from lmtui.util.children import serve
from lmtui.util.errors import LmtuiError, UnsupportedModelError
from lmtui.util.progress import Progress, Report

_ALWAYS_ROUNDING, _NEVER_ROUNDING = 0.015, 0.1
"""Deviations, as shares of the logits' spread. Between them, the model's own rounding decides."""
_NOISE_FACTOR = 3
_SINGLE_STEPS = 2
"""The last tokens are read as in decoding, which has kernels of its own."""


class _OtherwiseRounded(GgufModel):
    """The same file with an F32 cache and no flash attention."""

    def context_params(self) -> Any:
        params = super().context_params()
        params.type_k = params.type_v = llama_cpp.GGML_TYPE_F32
        params.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED
        return params


def open_converted(path: Path) -> GgufModel:
    """Opens the file. llama.cpp knows best which tensors an architecture has, and their shapes."""
    try:
        return GgufModel(path)
    except LmtuiError as error:
        cause = str(error).partition(f"{path}: ")[2].partition(". ")[0]
        raise UnsupportedModelError(f"llama.cpp cannot load the result ({cause})") from None


def check(
    path: Path, readings: TorchReadings, threads: int, report: Report
) -> tuple[float, ContextLimit | None]:
    """Returns the deviation, and the context past which the engines may part. Raises if the
    deviation is more than rounding."""
    report(Progress("Checking with llama.cpp"))
    model = open_converted(path)
    nats, is_rounding = _compare(model, readings.plain, threads)
    if not is_rounding:
        amount = f"{nats:.2g} nats" if np.isfinite(nats) else "an infinite amount"
        raise UnsupportedModelError(f"its log-probabilities differ from PyTorch's by {amount}")
    return nats, _limit(model, readings, threads)


def _limit(model: GgufModel, readings: TorchReadings, threads: int) -> ContextLimit | None:
    """Finds whether the engines have the same window. One that the text did not leave is tried at
    `NARROW_WINDOW`, and its true length is compared as a number."""
    own, wanted = llama_cpp.llama_model_n_swa(model.pointer), readings.window or 0
    shortest = min(filter(None, (own, wanted)), default=0)
    if not LENGTH // 2 < shortest < llama_cpp.llama_model_n_ctx_train(model.pointer):
        return None
    if own == wanted and readings.narrowed:
        narrowed = GgufModel(model.path, window=NARROW_WINDOW)
        if _compare(narrowed, readings.narrowed, threads, NARROW_WINDOW)[1]:
            return None
    return ContextLimit(shortest, "llama.cpp may not have the same window as PyTorch past it")


def _compare(
    model: GgufModel, reading: CheckReading, threads: int, window: int | None = None
) -> tuple[float, bool]:
    """Returns the deviation in nats, and whether rounding explains it."""
    found = _read(model, reading, threads)
    nats = deviation(found, reading.logprobs)
    usual = _ALWAYS_ROUNDING * reading.spread
    if nats <= usual or nats > _NEVER_ROUNDING * reading.spread:
        return nats, nats <= usual
    # A wrong file stays wrong in the same way when it is rounded otherwise.
    again = _read(_OtherwiseRounded(model.path, window=window), reading, threads, block=7)
    return nats, nats <= usual + _NOISE_FACTOR * deviation(found, again)


def _read(model: GgufModel, reading: CheckReading, threads: int, block: int = LENGTH) -> Logits:
    try:
        with closing(LlamaBackend(model, len(reading.ids), threads)) as backend:
            ids = reading.ids[: backend.context]
            cut = max(len(ids) - _SINGLE_STEPS, 1)
            blocks = [*backend.rows(ids[:cut], 1, block=block)]
            blocks += backend.rows(ids, cut + 1, block=1)
    except LmtuiError as error:
        raise UnsupportedModelError(str(error).partition(". ")[0].rstrip(".")) from None
    return reading.same_tokens(np.concatenate([rows.numpy() for rows in blocks]))


if __name__ == "__main__":
    serve(check)
