"""llama.cpp itself: its log, and a loaded GGUF file."""

import ctypes
import os
import weakref
from collections import deque
from pathlib import Path
from typing import Any

import llama_cpp

from lmtui.models.gguf_files import has_gguf_magic
from lmtui.util.errors import LmtuiError

LOG_ERROR = 4  # ggml's level; the Python package's own table of levels is wrong
LIMIT_KEY = "lmtui.context_limit"
"""Says in a file that we converted why its context is shorter than the checkpoint's."""
_LONG_ROPE = ("phi3", "phimoe", "minicpm", "minicpm3")

_errors: deque[str] = deque(maxlen=8)


@llama_cpp.llama_log_callback  # type: ignore[untyped-decorator]
def _keep_errors(level: int, text: bytes, _: object) -> None:
    if level == LOG_ERROR:
        _errors.append(text.decode(errors="replace").strip())


os.environ.setdefault("GGML_NO_BACKTRACE", "1")  # or a failed assertion launches a debugger
llama_cpp.llama_log_set(_keep_errors, None)
llama_cpp.llama_backend_init()


def take_error() -> str:
    """Returns the first error that llama.cpp has logged since the last call, which is the root
    cause."""
    cause = _errors[0].partition(": ")[2] if _errors else "no reason given"
    _errors.clear()
    return cause


def model_params() -> Any:
    """Returns the default parameters for loading a model."""
    params = llama_cpp.llama_model_default_params()
    params.n_gpu_layers = 0
    # Built by GCC 12, the kernels for Intel's AMX load a bad tile configuration and crash.
    params.use_extra_bufts = b"AMX_INT8 = 1" not in llama_cpp.llama_print_system_info()
    return params


class GgufModel:
    """A GGUF file, mapped into memory. It is freed with the last object that uses it."""

    def __init__(self, path: Path, *, vocab_only: bool = False, window: int | None = None) -> None:
        """`window` takes the place of the file's sliding window."""
        if not path.is_file():
            raise LmtuiError(f"There is no GGUF file at {path}. Check the path.")
        if not has_gguf_magic(path):
            raise LmtuiError(
                f"{path} is not a GGUF file, whatever its name. If it is cut off or corrupt, "
                "download it again."
            )
        self.path = path
        self._adapter: Any = None
        params = model_params()
        params.vocab_only = vocab_only
        if window:
            overrides = params.kv_overrides = (llama_cpp.llama_model_kv_override * 2)()
            architecture = GgufModel(path, vocab_only=True).architecture
            overrides[0].key = f"{architecture}.attention.sliding_window".encode()
            overrides[0].tag = llama_cpp.LLAMA_KV_OVERRIDE_TYPE_INT
            overrides[0].value.val_i64 = window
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
    def architecture(self) -> str:
        return self.metadata("general.architecture")

    def setting(self, key: str) -> str:
        """Returns one of the architecture's own keys, such as `block_count`."""
        return self.metadata(f"{self.architecture}.{key}")

    def context_params(self) -> Any:
        """Returns the default parameters for a context of this model."""
        params = llama_cpp.llama_context_default_params()
        if self.architecture == "gptneox":
            # Pythia's attention is so sensitive that with keys in half precision, which flash
            # attention implies, the top token of its 70M model changes one time in 17.
            params.type_k = llama_cpp.GGML_TYPE_F32
            params.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED
        return params

    def load_adapter(self, path: Path) -> str | None:
        """Reads a GGUF LoRA, which is freed with the model. Returns why, if it does not fit."""
        take_error()
        self._adapter = llama_cpp.llama_adapter_lora_init(self.pointer, os.fsencode(path))
        if self._adapter:
            return None
        return take_error().rpartition("adapter: ")[2].partition(" (hint")[0]

    def apply_adapter(self, context: Any, on: bool = True) -> None:
        """Turns the adapter on or off in one of this model's contexts, if there is an adapter."""
        if not self._adapter:
            return
        adapters = (llama_cpp.llama_adapter_lora_p_ctypes * 1)(self._adapter)
        scales = (ctypes.c_float * 1)(1.0)
        if llama_cpp.llama_set_adapters_lora(context, adapters, int(on), scales):
            raise LmtuiError(f"llama.cpp could not apply the adapter: {take_error()}.")

    @property
    def short_rope_limit(self) -> int | None:
        """With long RoPE, the largest cache for which llama.cpp takes the short factors."""
        if self.architecture not in _LONG_ROPE:
            return None
        original = int(self.setting("rope.scaling.original_context_length") or 0)
        return original if 0 < original < int(self.setting("context_length")) else None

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
