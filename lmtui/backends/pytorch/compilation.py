"""Compiling in the background: another process fills torch.compile's cache on disk.

A thread would not do. It would hold the GIL between tokens, and its synchronizations would break
the capture of a CUDA graph. A mark beside that cache tells later commands what it holds.
"""

import copy
import hashlib
import multiprocessing
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import torch
import transformers

from lmtui.backends.pytorch.kernels import use_fast_kernels
from lmtui.util import storage
from lmtui.util.errors import LmtuiError

_ROOM = 4_000_000_000
"""Free bytes that a card needs besides one layer's, so that the model itself never runs short."""
_VOCABULARY = 512


class Compilation:
    """Brings a model's fused step into the cache on disk, unless it is there."""

    def __init__(self, model: Any, make_backend: Callable[[Any], Any]) -> None:
        self._model, self._make_backend = model, make_backend
        self._process: BaseProcess | None = None
        self._was_cached = False
        with suppress(OSError):  # a cache that cannot be opened must not stop the model
            self._was_cached = _mark_of(model).exists()

    def is_running(self) -> bool:
        """Returns whether it is compiling. The first call starts it, if it is needed and can."""
        model = self._model
        if not (self._process or self._was_cached) and _is_plain(model) and _has_room(model):
            self._process = multiprocessing.get_context("spawn").Process(
                target=_compile,
                args=(self._make_backend, type(model), model.config, model.dtype, model.device),
            )
            self._process.start()
        return self._process is not None and self._process.is_alive()

    @property
    def is_cached(self) -> bool:
        return self._was_cached or (self._process is not None and self._process.exitcode == 0)

    def cancel(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()


def mark_compiled(model: Any, is_usable: bool) -> None:
    """Notes whether the cache on disk holds a fused step for this model that passed its check."""
    with suppress(LmtuiError, OSError):  # it only saves time
        if is_usable:
            storage.write_bytes(_mark_of(model), b"")
        else:
            storage.remove(_mark_of(model))


def _mark_of(model: Any) -> Path:
    """Returns a path inside the compiler's cache, so that clearing that takes the mark too."""
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    facts = (
        model.config.to_json_string(),
        sorted({type(module).__name__ for module in model.modules()}),  # adapters, and --bits
        str(model.dtype),
        str(model.device),
        torch.cuda.get_device_name(model.device) if model.device.type == "cuda" else "",
        (torch.__version__, transformers.__version__),
        [file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))],
    )
    return Path(cache_dir()) / "lmtui" / hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def _is_plain(model: Any) -> bool:
    """Returns whether it has only the layers that its config describes, as a placeholder does."""
    has_adapter = any(type(each).__module__.startswith("peft.") for each in model.modules())
    return not has_adapter and getattr(model, "hf_quantizer", None) is None


def placeholder_model(kind: Any, config: Any, dtype: torch.dtype, device: torch.device) -> Any:
    """Returns a model whose layers compile to the same code, in the memory of one layer."""
    config = copy.deepcopy(config)
    config.get_text_config().update({"vocab_size": _VOCABULARY, "pad_token_id": 0})
    with torch.device("meta"):
        model = kind._from_config(config, dtype=dtype)
    shared: dict[tuple[str, torch.Size], torch.nn.Parameter] = {}
    for path, module in model.named_modules():
        for name, weight in list(module.named_parameters(recurse=False)):
            key = (re.sub(r"\.\d+", "", path, count=1) + name, weight.shape)
            if key not in shared:
                shared[key] = torch.nn.Parameter(torch.zeros_like(weight, device=device))
            setattr(module, name, shared[key])
        for name, buffer in list(module.named_buffers(recurse=False)):
            setattr(module, name, torch.ones_like(buffer, device=device))
    return model


def _has_room(model: Any) -> bool:
    if model.device.type != "cuda":
        return True
    layer = model.get_memory_footprint() / model.config.get_text_config().num_hidden_layers
    return bool(torch.cuda.mem_get_info(model.device)[0] > layer + _ROOM)


def _compile(
    make_backend: Callable[[Any], Any],
    kind: Any,
    config: Any,
    dtype: torch.dtype,
    device: torch.device,
) -> None:
    os.nice(10)
    model = placeholder_model(kind, config, dtype, device)
    use_fast_kernels(model)
    backend = make_backend(model)
    backend.capture(lambda step: step)
    backend.fuse(torch.compile)
    sys.exit(0 if backend.captured and backend.captured.fused else backend.note)
