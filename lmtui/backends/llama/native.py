"""llama.cpp itself: its log, and a loaded GGUF file."""

import ctypes
import os
import weakref
from collections import deque
from pathlib import Path
from typing import Any

import llama_cpp

from lmtui.errors import LmtuiError

LOG_ERROR = 4  # ggml's level; the Python package's own table of levels is wrong

_errors: deque[str] = deque(maxlen=8)


@llama_cpp.llama_log_callback  # type: ignore[untyped-decorator]
def _keep_errors(level: int, text: bytes, _: object) -> None:
    if level == LOG_ERROR:
        _errors.append(text.decode(errors="replace").strip())


os.environ.setdefault("GGML_NO_BACKTRACE", "1")  # or a failed assertion launches a debugger
llama_cpp.llama_log_set(_keep_errors, None)
llama_cpp.llama_backend_init()


def take_error() -> str:
    """The first error that llama.cpp has logged since the last call, which is the root cause."""
    cause = _errors[0].partition(": ")[2] if _errors else "no reason given"
    _errors.clear()
    return cause


class GgufModel:
    """A GGUF file, mapped into memory. It is freed with the last object that uses it."""

    def __init__(self, path: Path, *, vocab_only: bool = False) -> None:
        if not path.is_file():
            raise LmtuiError(f"There is no GGUF file at {path}. Check the path.")
        params = llama_cpp.llama_model_default_params()
        params.n_gpu_layers = 0
        params.vocab_only = vocab_only
        take_error()
        self.pointer = llama_cpp.llama_model_load_from_file(os.fsencode(path), params)
        if not self.pointer:
            raise LmtuiError(
                f"llama.cpp could not load {path}: {take_error()}. "
                "If the file is cut off or corrupt, delete it and download or convert it again."
            )
        weakref.finalize(self, llama_cpp.llama_model_free, self.pointer).atexit = False
        self.vocab = llama_cpp.llama_model_get_vocab(self.pointer)

    def metadata(self, key: str) -> str:
        buffer = ctypes.create_string_buffer(256)
        llama_cpp.llama_model_meta_val_str(self.pointer, key.encode(), buffer, len(buffer))
        return buffer.value.decode(errors="replace")

    @property
    def is_recurrent(self) -> bool:
        checks = (llama_cpp.llama_model_is_recurrent, llama_cpp.llama_model_is_hybrid)
        return any(check(self.pointer) for check in checks)

    @property
    def quant(self) -> str:
        """The file's label. K-quants hold larger types where a width is no multiple of 256."""
        name: str = llama_cpp.llama_ftype_name(llama_cpp.llama_model_ftype(self.pointer)).decode()
        for long, short in {" - Small": "_S", " - Medium": "_M", " - Large": "_L"}.items():
            name = name.replace(long, short)
        return name.removeprefix("(guessed) ").removeprefix("all ").split()[0]


class _ReadOptions(ctypes.Structure):
    _fields_ = [("no_alloc", ctypes.c_bool), ("ctx", ctypes.c_void_p)]


def tensor_sizes(path: Path) -> list[tuple[int, int]]:
    """Each tensor's type and bytes. The gguf package takes seconds to get past the vocabulary."""

    def function(name: str, result: Any, *arguments: Any) -> Any:
        return ctypes.CFUNCTYPE(result, *arguments)((f"gguf_{name}", llama_cpp.llama_cpp._lib))

    handle, index = ctypes.c_void_p, ctypes.c_int64
    read = function("init_from_file", handle, ctypes.c_char_p, _ReadOptions)
    if not (file := read(os.fsencode(path), _ReadOptions(no_alloc=True))):
        raise LmtuiError(f"{path} is cut off or corrupt. Delete it, and convert the model again.")
    kind = function("get_tensor_type", ctypes.c_int, handle, index)
    size = function("get_tensor_size", ctypes.c_size_t, handle, index)
    places = range(function("get_n_tensors", index, handle)(file))
    sizes = [(kind(file, at), size(file, at)) for at in places]
    function("free", None, handle)(file)
    return sizes
