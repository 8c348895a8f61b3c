"""What llama.cpp must be told about each family of models, and how it lays out their weights."""

from abc import ABC, abstractmethod
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from lmtui.errors import UnsupportedModelError

Tensor = NDArray[np.float32]


class Architecture(ABC):
    """Constructing one refuses any setting that the GGUF would silently get wrong."""

    arch: gguf.MODEL_ARCH
    layers: int
    tied: bool
    fragile_output = False
    """Whether the output layer must stay in F16, whatever the quantization."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.config = config

    @abstractmethod
    def describe(self, writer: gguf.GGUFWriter) -> None: ...

    def is_weight(self, name: str) -> bool:
        """Checkpoints also hold buffers, which llama.cpp computes itself."""
        return not name.endswith((".attn.bias", ".attn.masked_bias", ".inv_freq"))

    def arrange(self, name: str, tensor: Tensor) -> Tensor:
        return tensor

    def shape(self, name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape that `arrange` gives."""
        return shape

    def extra_tensors(self) -> dict[str, Tensor]:
        return {}

    def _require(self, key: str, *allowed: object) -> None:
        if self.config.get(key, allowed[0]) not in allowed:
            raise UnsupportedModelError(f"it sets {key} to {self.config[key]!r}")


class Gpt2(Architecture):
    arch = gguf.MODEL_ARCH.GPT2
    # A few of its last activations are in the hundreds. They magnify the rounding of the output
    # layer so much that even Q8_0 reorders the likeliest tokens.
    fragile_output = True
    _CONV1D = (".c_attn.weight", ".c_proj.weight", ".c_fc.weight")  # stored as (in, out)

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self.layers = config["n_layer"]
        self.tied = config.get("tie_word_embeddings", True)
        self._require("activation_function", "gelu_new", "gelu_pytorch_tanh", "gelu_fast")
        self._require("scale_attn_weights", True)
        self._require("scale_attn_by_inverse_layer_idx", False)

    def describe(self, writer: gguf.GGUFWriter) -> None:
        config = self.config
        writer.add_context_length(config["n_positions"])
        writer.add_embedding_length(config["n_embd"])
        writer.add_feed_forward_length(config.get("n_inner") or 4 * config["n_embd"])
        writer.add_head_count(config["n_head"])
        writer.add_layer_norm_eps(config["layer_norm_epsilon"])

    def arrange(self, name: str, tensor: Tensor) -> Tensor:
        return tensor.T if name.endswith(self._CONV1D) else tensor

    def shape(self, name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[::-1] if name.endswith(self._CONV1D) else shape


class Rotary(Architecture):
    """The Llama design: RMS norm, rotary positions, grouped queries and a gated MLP."""

    rope_types: tuple[str, ...] = ("default", "linear")

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self.layers = config["num_hidden_layers"]
        self.tied = config.get("tie_word_embeddings", False)
        self.heads = config["num_attention_heads"]
        self.kv_heads = config.get("num_key_value_heads") or self.heads
        self.head_width = config.get("head_dim") or config["hidden_size"] // self.heads
        self._require("hidden_act", "silu")
        self.rope = _rope_parameters(config)
        if self.rope["rope_type"] not in self.rope_types:
            raise UnsupportedModelError(f"it uses '{self.rope['rope_type']}' RoPE scaling")

    def describe(self, writer: gguf.GGUFWriter) -> None:
        config = self.config
        # llama.cpp gives these families full attention, which is right only within one window.
        window = config.get("use_sliding_window", True) and config.get("sliding_window")
        writer.add_context_length(min(filter(None, (config["max_position_embeddings"], window))))
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(self.heads)
        writer.add_head_count_kv(self.kv_heads)
        writer.add_key_length(self.head_width)
        writer.add_value_length(self.head_width)
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_rope_dimension_count(self.head_width)
        writer.add_rope_freq_base(self.rope["rope_theta"])
        if self.rope["rope_type"] == "linear":
            writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
            writer.add_rope_scaling_factor(self.rope["factor"])


class Llama(Rotary):
    arch = gguf.MODEL_ARCH.LLAMA
    rope_types = (*Rotary.rope_types, "llama3")

    def arrange(self, name: str, tensor: Tensor) -> Tensor:
        """transformers rotates row i of a head with row i + half; llama.cpp rotates neighbours."""
        if ".q_proj." not in name and ".k_proj." not in name:
            return tensor
        half = self.head_width // 2
        heads = np.arange(len(tensor)).reshape(-1, self.head_width)
        return tensor[np.stack([heads[:, :half], heads[:, half:]], axis=-1).ravel()]

    def extra_tensors(self) -> dict[str, Tensor]:
        """Llama 3.1 slows its long waves by `factor`, keeps its short ones, and blends between."""
        rope = self.rope
        if rope["rope_type"] != "llama3":
            return {}
        exponents = np.arange(0, self.head_width, 2) / self.head_width
        turns = rope["original_max_position_embeddings"] / (
            2 * np.pi * rope["rope_theta"] ** exponents
        )
        bounds = (rope["low_freq_factor"], rope["high_freq_factor"])
        speed = np.interp(turns, bounds, (1 / rope["factor"], 1))
        return {"rope_freqs.weight": (1 / speed).astype(np.float32)}


class Qwen2(Rotary):
    arch = gguf.MODEL_ARCH.QWEN2


class Qwen3(Rotary):
    arch = gguf.MODEL_ARCH.QWEN3

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self._require("attention_bias", False)


_FAMILIES = {"gpt2": Gpt2, "llama": Llama, "mistral": Llama, "qwen2": Qwen2, "qwen3": Qwen3}


def architecture_of(config: dict[str, Any]) -> Architecture:
    family = _FAMILIES.get(config.get("model_type", ""))
    if family is None:
        raise UnsupportedModelError(
            f"its architecture is '{config.get('model_type')}', and the converter knows GPT-2, "
            "Llama, Mistral, Qwen2 and Qwen3"
        )
    if "quantization_config" in config:
        raise UnsupportedModelError("its weights are quantized already")
    return family(config)  # type: ignore[abstract]


def _rope_parameters(config: dict[str, Any]) -> dict[str, Any]:
    """transformers 5 keeps these in one table; older configs spread them out."""
    rope = dict(config.get("rope_parameters") or config.get("rope_scaling") or {})
    rope.setdefault("rope_type", rope.get("type", "default"))
    if "rope_parameters" not in config:
        # Llama 1 and 2 predate the key, and were trained with 10,000.
        rope.setdefault("rope_theta", config.get("rope_theta", 10_000))
    elif "rope_theta" not in rope:
        rope["rope_theta"] = config["rope_theta"]
    return rope
