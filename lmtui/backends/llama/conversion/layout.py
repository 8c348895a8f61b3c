"""What llama.cpp calls each weight, and the order in which it wants a weight's rows."""

from functools import cached_property

import gguf
import numpy as np
from numpy.typing import NDArray

from lmtui.util.errors import UnsupportedModelError

Tensor = NDArray[np.float32]

QUERY_SCALE_KEY = "lmtui.query_scale"
"""Records in a GGUF file what its queries were multiplied by, since an adapter's must be too."""
_NAMES = {
    "gemma2": gguf.MODEL_ARCH.GEMMA2,
    "gemma3": gguf.MODEL_ARCH.GEMMA3,
    "gpt2": gguf.MODEL_ARCH.GPT2,
    "gptneox": gguf.MODEL_ARCH.GPTNEOX,
    "granite_swa": gguf.MODEL_ARCH.LLAMA,
    "llama": gguf.MODEL_ARCH.LLAMA,
    "mellum": gguf.MODEL_ARCH.QWEN3MOE,
    "olmo2": gguf.MODEL_ARCH.OLMO2,
    "phi3": gguf.MODEL_ARCH.PHI3,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "qwen3moe": gguf.MODEL_ARCH.QWEN3MOE,
    "smollm3": gguf.MODEL_ARCH.SMOLLM3,
}
"""llama.cpp's name for an architecture -> the gguf package's table of names for its weights."""
_ROTATES_NEIGHBOURS = ("granite_swa", "llama", "smollm3")


class TensorLayout:
    """How llama.cpp orders the rows of a model's weights, and of a LoRA's B matrices, which have
    the same rows."""

    def __init__(self, arch: str, layers: int, head_width: int, query_scale: float = 1.0) -> None:
        if arch not in _NAMES:
            raise UnsupportedModelError(f"we do not know how '{arch}' lays out its weights")
        self.arch, self.layers = arch, layers
        self._head_width, self._query_scale = head_width, query_scale

    @cached_property
    def _names(self) -> gguf.TensorNameMap:
        return gguf.get_tensor_name_map(_NAMES[self.arch], self.layers)

    def gguf_name(self, name: str) -> str | None:
        for spelling in (name, f"model.{name}"):  # a checkpoint may leave the prefix out
            if target := self._names.get_name(spelling, (".weight", ".bias")):
                return target
        return None

    def arrange(self, target: str, tensor: Tensor) -> Tensor:
        rows = np.arange(len(tensor))
        if self.arch in _ROTATES_NEIGHBOURS and (".attn_q." in target or ".attn_k." in target):
            # transformers rotates row i of a head with row i + half: (head, half, i).
            return tensor[rows.reshape(-1, 2, self._head_width // 2).swapaxes(1, 2).ravel()]
        if self.arch == "gptneox" and ".attn_qkv." in target:
            # Stored as (head, q/k/v, i), and wanted as all of Q, then K, then V.
            return tensor[rows.reshape(-1, 3, self._head_width).swapaxes(0, 1).ravel()]
        # Gemma 3 normalizes its queries, so there the scale goes into the norm.
        last_query_step = ".attn_q_norm." if self.arch == "gemma3" else ".attn_q."
        if last_query_step in target and self._query_scale != 1:
            return tensor * np.float32(self._query_scale)
        return tensor
