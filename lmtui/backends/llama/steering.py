"""Steering a llama.cpp context, through its own control vector."""

import ctypes
from typing import Any

import llama_cpp
import numpy as np

from lmtui.backends.control_vector import (
    FINGERPRINT_TOKENS,
    FINGERPRINT_WIDTH,
    FIRST_LAYER,
    Array,
    SteeringTarget,
)
from lmtui.backends.llama.header import read_header
from lmtui.backends.llama.native import GgufModel, take_error
from lmtui.util.errors import LmtuiError


def target_of(name: str, model: GgufModel) -> SteeringTarget:
    return SteeringTarget(
        name,
        layers=llama_cpp.llama_model_n_layer(model.pointer),
        width=llama_cpp.llama_model_n_embd(model.pointer),
        family=model.architecture,
        fingerprint=_fingerprint(model),
    )


def set_control_vector(context: Any, model: GgufModel, offsets: dict[int, Array]) -> None:
    """With no offsets, the graph is as it was before there were any."""
    width = llama_cpp.llama_model_n_embd(model.pointer)
    rows = np.zeros((llama_cpp.llama_model_n_layer(model.pointer), width), np.float32)
    for layer, offset in offsets.items():
        rows[layer - FIRST_LAYER] = offset
    data = rows.ctypes.data_as(ctypes.POINTER(ctypes.c_float)) if offsets else None
    first, last = min(offsets, default=0) - 1, max(offsets, default=0) - 1
    if llama_cpp.llama_set_adapter_cvec(context, data, rows.size, width, first, last):
        raise LmtuiError(f"llama.cpp could not apply the steering vector: {take_error()}.")


def _fingerprint(model: GgufModel) -> tuple[float, ...]:
    """Empty if the embeddings are in another part of a split file."""
    from gguf import GGMLQuantizationType, dequantize  # slow to import

    header = read_header(model.path)
    tables = [each for each in header.tensors if each.name == "token_embd.weight"] if header else []
    if not tables:
        return ()
    table, tokens = tables[0], llama_cpp.llama_vocab_n_tokens(model.vocab)
    shape = (tokens, table.size // tokens)
    packed = np.memmap(model.path, np.uint8, "r", table.end - table.size, shape)
    picked = np.array(packed[[token % tokens for token in FINGERPRINT_TOKENS]])
    try:
        rows = dequantize(picked, GGMLQuantizationType(table.kind))
    except (NotImplementedError, ValueError):  # a type that is newer than the gguf package
        return ()
    return tuple(rows[:, :FINGERPRINT_WIDTH].flatten().tolist())
