"""A GGUF file's header, read by ggml. The gguf package takes seconds to get past a vocabulary."""

import ctypes
import os
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

import llama_cpp

from lmtui.backends.llama.native import take_error

_HANDLE, _INDEX = ctypes.c_void_p, ctypes.c_int64
_STRING = 8  # ggml's number for that type of value


class StoredTensor(NamedTuple):
    name: str
    kind: int
    """One of ggml's types."""
    size: int
    end: int
    """Where its bytes end in the file."""


class GgufHeader(NamedTuple):
    architecture: str
    kind: str
    """`model`, `adapter`, `mmproj` and so on. Older files do not say."""
    is_split: bool
    tensors: list[StoredTensor]


class _ReadOptions(ctypes.Structure):
    _fields_ = [("no_alloc", ctypes.c_bool), ("ctx", ctypes.c_void_p)]


def read_header(path: Path) -> GgufHeader | None:
    """Returns a GGUF file's header, or None if it cannot be read."""
    read = _function("init_from_file", _HANDLE, ctypes.c_char_p, _ReadOptions)
    if not path.is_file():
        return None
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
    header = GgufHeader(
        _string(file, b"general.architecture"),
        _string(file, b"general.type"),
        _find(file, b"split.count") >= 0,
        tensors,
    )
    _function("free", None, _HANDLE)(file)
    return header


def is_whole(path: Path) -> bool:
    """Returns whether the file is there, and holds every tensor that its header promises."""
    header = read_header(path)
    if header is None or not header.tensors:
        return False
    return max(tensor.end for tensor in header.tensors) <= path.stat().st_size


def layer_matrix_types(path: Path) -> set[int]:
    """Returns the types of the weights that the layers multiply by."""
    header = read_header(path)
    return {
        tensor.kind
        for tensor in (header.tensors if header else ())
        if fnmatch(tensor.name, "blk.*.weight") and "norm" not in tensor.name
    }


def _find(file: int, key: bytes) -> int:
    return int(_function("find_key", _INDEX, _HANDLE, ctypes.c_char_p)(file, key))


def _string(file: int, key: bytes) -> str:
    at = _find(file, key)
    if at < 0 or _function("get_kv_type", ctypes.c_int, _HANDLE, _INDEX)(file, at) != _STRING:
        return ""
    value: bytes = _function("get_val_str", ctypes.c_char_p, _HANDLE, _INDEX)(file, at)
    return value.decode(errors="replace")


def _function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *arguments)((f"gguf_{name}", llama_cpp.llama_cpp._lib))
