"""What llama.cpp must be told about a model: the parts that the families have in common."""

from abc import ABC, abstractmethod
from typing import Any

import gguf

from lmtui.backends.llama.conversion.layout import Tensor, TensorLayout
from lmtui.backends.llama.native import LIMIT_KEY
from lmtui.util.errors import UnsupportedModelError


class Architecture(ABC):
    """Maps a family's settings and weights to a GGUF. It refuses a setting that the GGUF would
    silently get wrong."""

    arch: str
    """llama.cpp's name for it."""
    layers: int
    head_width: int
    defaults: dict[str, Any] = {}
    """What transformers assumes for a key that config.json leaves out."""
    needs_output = False
    """Whether llama.cpp wants an output layer even where it equals the embedding."""
    query_scale = 1.0

    def __init__(self, config: dict[str, Any]) -> None:
        self.config = self.defaults | config
        self.tied = bool(self.config.get("tie_word_embeddings"))
        self._require("per_layer_config", None, {})
        self._require("is_causal", True, None)

    @property
    def layout(self) -> TensorLayout:
        return TensorLayout(self.arch, self.layers, self.head_width, self.query_scale)

    @abstractmethod
    def describe(self, writer: gguf.GGUFWriter) -> None: ...

    def is_transposed(self, name: str) -> bool:
        """Returns whether the checkpoint stores a matrix as (in, out)."""
        return False

    def adjust(self, target: str, tensor: Tensor) -> Tensor:
        """Returns a weight's values as llama.cpp uses them."""
        return tensor

    def extra_tensors(self) -> dict[str, Tensor]:
        return {}

    def _require(self, key: str, *allowed: object) -> None:
        if self.config.get(key, allowed[0]) not in allowed:
            raise UnsupportedModelError(f"it sets {key} to {self.config[key]!r}")


class Rotary(Architecture):
    """The Llama design: RMS norm, rotary positions, grouped queries and a gated MLP."""

    rope_types: tuple[str, ...] = ("default", "linear")
    partial_rope = False
    """Whether only a part of each head may be rotated."""
    free_head_width = True
    """Whether the heads together may be wider or narrower than the hidden state."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        config = self.config
        self.layers = config["num_hidden_layers"]
        self.heads = config["num_attention_heads"]
        self.kv_heads = config.get("num_key_value_heads") or self.heads
        self.head_width = config.get("head_dim") or config["hidden_size"] // self.heads
        if not self.free_head_width:
            self._require("head_dim", None, config["hidden_size"] // self.heads)
        self._check_activation()
        self.rope = self._rope_parameters()
        if self.rope["rope_type"] not in self.rope_types:
            raise UnsupportedModelError(f"it uses '{self.rope['rope_type']}' RoPE scaling")
        self.rotated = int(self.head_width * self.rope["partial_rotary_factor"])
        if self.rotated != self.head_width and not self.partial_rope:
            raise UnsupportedModelError("it rotates only a part of each head")

    def describe(self, writer: gguf.GGUFWriter) -> None:
        config = self.config
        context: int = config["max_position_embeddings"]
        limit, reason = min(self._limits(), default=(context, ""))
        writer.add_context_length(min(context, limit))
        if limit < context:
            writer.add_string(LIMIT_KEY, reason)
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(self.heads)
        writer.add_head_count_kv(self.kv_heads)
        writer.add_key_length(self.head_width)
        writer.add_value_length(self.head_width)
        self._describe_norm(writer)
        writer.add_rope_dimension_count(self.rotated)
        writer.add_rope_freq_base(self.rope["rope_theta"])
        if self.rope["rope_type"] == "linear":
            writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
            writer.add_rope_scaling_factor(self.rope["factor"])

    def _describe_norm(self, writer: gguf.GGUFWriter) -> None:
        writer.add_layer_norm_rms_eps(self.config["rms_norm_eps"])

    def _check_activation(self) -> None:
        self._require("hidden_act", "silu", "swish")

    def _limits(self) -> list[tuple[int, str]]:
        """Returns each length past which llama.cpp would compute something else, with the
        reason."""
        window = self.config.get("sliding_window")
        if window and self.config.get("use_sliding_window", True):
            return [(window, "llama.cpp has no sliding window for it")]
        return []

    def _rope_parameters(self) -> dict[str, Any]:
        table = self.config.get("rope_scaling") or self.config.get("rope_parameters")
        return rope_table(
            table,
            theta=self.config.get("rope_theta", 10_000),
            share=self.config.get("partial_rotary_factor", 1.0),
        )


def rope_table(table: dict[str, Any] | None, theta: float, share: float = 1.0) -> dict[str, Any]:
    """Returns the RoPE settings. transformers 5 keeps all of these in one table. Older configs give
    some beside it."""
    table = table or {}
    kind = table.get("type", "default")
    return {"rope_type": kind, "rope_theta": theta, "partial_rotary_factor": share} | table
