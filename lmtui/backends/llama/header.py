"""A GGUF file's header, read by ggml. The gguf package takes seconds to get past a vocabulary."""

import ctypes
import os
from pathlib import Path
from typing import Any, NamedTuple

import llama_cpp

from lmtui.backends.llama.native import take_error

_HANDLE, _INDEX = ctypes.c_void_p, ctypes.c_int64


class StoredTensor(NamedTuple):
    name: str
    kind: int
    """One of ggml's types."""
    size: int
    end: int
    """Where its bytes end in the file."""


class _ReadOptions(ctypes.Structure):
    _fields_ = [("no_alloc", ctypes.c_bool), ("ctx", ctypes.c_void_p)]


def stored_tensors(path: Path) -> list[StoredTensor] | None:
    """None if the header cannot be read."""
    read = _function("init_from_file", _HANDLE, ctypes.c_char_p, _ReadOptions)
    if not (file := read(os.fsencode(path), _ReadOptions(no_alloc=True))):
        take_error()
        return None
    name = _function("get_tensor_name", ctypes.c_char_p, _HANDLE, _INDEX)
    kind = _function("get_tensor_type", ctypes.c_int, _HANDLE, _INDEX)
    size = _function("get_tensor_size", ctypes.c_size_t, _HANDLE, _INDEX)
    offset = _function("get_tensor_offset", ctypes.c_size_t, _HANDLE, _INDEX)
    start = _function("get_data_offset", ctypes.c_size_t, _HANDLE)(file)
    tensors = [
        StoredTensor(
            name(file, at).decode(errors="replace"),
            kind(file, at),
            size(file, at),
            start + offset(file, at) + size(file, at),
        )
        for at in range(_function("get_n_tensors", _INDEX, _HANDLE)(file))
    ]
    _function("free", None, _HANDLE)(file)
    return tensors


def is_whole(path: Path) -> bool:
    """Whether the file is there, and holds every tensor that its header promises."""
    tensors = stored_tensors(path) if path.is_file() else None
    if not tensors:
        return False
    return max(tensor.end for tensor in tensors) <= path.stat().st_size


def _function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *arguments)((f"gguf_{name}", llama_cpp.llama_cpp._lib))
