"""The families of models that convert, and how each departs from the common design."""

import math
from typing import Any

import gguf
import numpy as np

from lmtui.backends.llama.conversion.architectures import Architecture, Rotary, rope_table
from lmtui.backends.llama.conversion.layout import QUERY_SCALE_KEY, Tensor
from lmtui.util.errors import UnsupportedModelError

_TANH_GELUS = ("gelu_new", "gelu_pytorch_tanh", "gelu_fast")


class Gpt2(Architecture):
    arch = "gpt2"
    defaults = {"tie_word_embeddings": True}

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self.layers = config["n_layer"]
        self.head_width = config["n_embd"] // config["n_head"]
        self._require("activation_function", *_TANH_GELUS)
        self._require("scale_attn_weights", True)
        self._require("scale_attn_by_inverse_layer_idx", False)

    def describe(self, writer: gguf.GGUFWriter) -> None:
        config = self.config
        writer.add_context_length(config["n_positions"])
        writer.add_embedding_length(config["n_embd"])
        writer.add_feed_forward_length(config.get("n_inner") or 4 * config["n_embd"])
        writer.add_head_count(config["n_head"])
        writer.add_layer_norm_eps(config["layer_norm_epsilon"])

    def is_transposed(self, name: str) -> bool:
        return name.endswith((".c_attn.weight", ".c_proj.weight", ".c_fc.weight"))


class GptNeoX(Rotary):
    arch = "gptneox"
    defaults = {"use_parallel_residual": True, "layer_norm_eps": 1e-5}
    needs_output = True
    partial_rope = True
    free_head_width = False

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self._require("attention_bias", True)

    def describe(self, writer: gguf.GGUFWriter) -> None:
        super().describe(writer)
        writer.add_parallel_residual(self.config["use_parallel_residual"])

    def _describe_norm(self, writer: gguf.GGUFWriter) -> None:
        writer.add_layer_norm_eps(self.config["layer_norm_eps"])

    def _check_activation(self) -> None:
        # llama.cpp takes the exact GELU by its tanh form, which is within 0.0005 of it.
        self._require("hidden_act", "gelu", *_TANH_GELUS)

    def _rope_parameters(self) -> dict[str, Any]:
        config = self.config
        return rope_table(
            config.get("rope_scaling") or config.get("rope_parameters"),
            theta=config.get("rotary_emb_base", 10_000),
            share=config.get("rotary_pct", 0.25),
        )


class Llama(Rotary):
    arch = "llama"
    defaults = {
        "hidden_size": 4096,
        "intermediate_size": 11008,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "max_position_embeddings": 2048,
        "rms_norm_eps": 1e-6,
    }
    rope_types = (*Rotary.rope_types, "llama3")

    def extra_tensors(self) -> dict[str, Tensor]:
        """Returns the RoPE factors. Llama 3.1 slows its long waves by `factor`, keeps its short
        ones, and blends between."""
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


class Mistral(Llama):
    defaults = {"num_key_value_heads": 8, "sliding_window": 4096}


class SmolLm3(Rotary):
    """llama.cpp's own `smollm3` leaves RoPE out of every fourth layer, as the published model does.

    Any other pattern goes to `granite_swa`, the same design with a pattern that can be set, once
    its window is as long as the context, its attention sinks are empty and its logit scale is one.
    """

    defaults = {
        "num_key_value_heads": 4,
        "no_rope_layer_interval": 4,
        "rope_theta": 2e6,
        "tie_word_embeddings": True,
        "use_sliding_window": False,
    }

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self._require("attention_bias", False)
        self._require("mlp_bias", False)
        listed = self.config.get("no_rope_layers")  # despite its name, 1 means that it has RoPE
        interval = self.config["no_rope_layer_interval"]
        self._has_rope = [bool(each) for each in listed or _but_every(interval, self.layers)]
        del self._has_rope[self.layers :]
        self.arch = "smollm3" if self._has_rope == _but_every(4, self.layers) else "granite_swa"

    def describe(self, writer: gguf.GGUFWriter) -> None:
        super().describe(writer)
        if self.arch == "granite_swa":
            writer.add_array(f"{self.arch}.attention.rope_pattern", self._has_rope)
            writer.add_sliding_window(self.config["max_position_embeddings"])
            writer.add_sliding_window_pattern([True] * self.layers)
            writer.add_logit_scale(1.0)

    def extra_tensors(self) -> dict[str, Tensor]:
        if self.arch == "smollm3":
            return {}
        no_sink = np.full(self.heads, -1e30, np.float32)
        return {f"blk.{layer}.attn_sinks.weight": no_sink for layer in range(self.layers)}


class Qwen2(Rotary):
    arch = "qwen2"
    defaults = {"use_sliding_window": False, "sliding_window": 4096}


class Qwen3(Rotary):
    arch = "qwen3"
    defaults = Qwen2.defaults | {"head_dim": 128}

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self._require("attention_bias", False)


class Qwen3Moe(Rotary):
    """llama.cpp's own `qwen3moe` rescales the chosen experts' weights to sum to one, as the
    published models do. `mellum` is the same design with a switch for that."""

    defaults = Qwen2.defaults | {"num_key_value_heads": 4, "norm_topk_prob": False}

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self._require("attention_bias", False)
        self._require("decoder_sparse_step", 1)  # llama.cpp has experts in every layer
        self._require("mlp_only_layers", None, [])
        self.arch = "qwen3moe" if self.config["norm_topk_prob"] else "mellum"
        self.needs_output = self.arch == "mellum"

    def describe(self, writer: gguf.GGUFWriter) -> None:
        super().describe(writer)
        config = self.config
        writer.add_expert_count(config.get("num_local_experts") or config["num_experts"])
        writer.add_expert_used_count(config["num_experts_per_tok"])
        writer.add_expert_feed_forward_length(config["moe_intermediate_size"])
        writer.add_expert_weights_norm(bool(config["norm_topk_prob"]))


class Olmo2(Rotary):
    arch = "olmo2"
    needs_output = True
    free_head_width = False

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self._require("attention_bias", False)


class Phi3(Rotary):
    """Phi-3. Long RoPE has one table of frequencies for a text within the original length, and
    another for a longer one. llama.cpp picks by the size of its cache and not by the text, so it is
    given the first table alone, and the context ends where that stops being right."""

    arch = "phi3"
    defaults = {"original_max_position_embeddings": 4096}
    rope_types = ("default", "longrope", "su", "yarn")  # the last two are older names of longrope
    partial_rope = True
    free_head_width = False

    @property
    def _is_long(self) -> bool:
        return bool(self.rope["rope_type"] != "default")

    def describe(self, writer: gguf.GGUFWriter) -> None:
        super().describe(writer)
        if self._is_long:
            writer.add_rope_scaling_attn_factors(self._attention_factor())

    def extra_tensors(self) -> dict[str, Tensor]:
        if not self._is_long:
            return {}
        short = np.array(self.rope["short_factor"], np.float32)
        return {"rope_factors_short.weight": short, "rope_factors_long.weight": short}

    def _limits(self) -> list[tuple[int, str]]:
        limits = super()._limits()
        if self._is_long:
            original = self.config["original_max_position_embeddings"]
            limits.append((original, "llama.cpp cannot change to its long RoPE midway"))
        return limits

    def _attention_factor(self) -> float:
        if (given := self.rope.get("attention_factor")) is not None:
            return float(given)
        original = self.config["original_max_position_embeddings"]
        stretch = self.rope.get("factor") or self.config["max_position_embeddings"] / original
        return math.sqrt(1 + math.log(max(stretch, 1)) / math.log(original))


class Gemma(Rotary):
    defaults = {
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "num_hidden_layers": 26,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "query_pre_attn_scalar": 256,
        "rms_norm_eps": 1e-6,
        "sliding_window": 4096,
        "tie_word_embeddings": True,
    }
    period: int
    """One layer in this many sees the whole text, and the others a window."""
    layers_of_27b: int

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self._require("attention_bias", False)
        self._require("use_bidirectional_attention", False, None)
        if not any(self._slides()):  # llama.cpp would abort
            raise UnsupportedModelError("none of its layers has a sliding window")
        # llama.cpp has no key for the scale of attention. It guesses one from the number of layers,
        # and the queries are scaled to make up the difference.
        assumed = self.head_width
        if self.layers == self.layers_of_27b:
            assumed = self.config["hidden_size"] // self.heads
        self.query_scale = math.sqrt(assumed / self.config["query_pre_attn_scalar"])

    def describe(self, writer: gguf.GGUFWriter) -> None:
        super().describe(writer)
        writer.add_sliding_window(self.config["sliding_window"])
        if (slides := self._slides()) != _but_every(self.period, self.layers):
            writer.add_sliding_window_pattern(slides)
        if cap := self.config.get("final_logit_softcapping"):
            writer.add_final_logit_softcapping(cap)
        writer.add_float32(QUERY_SCALE_KEY, self.query_scale)

    def adjust(self, target: str, tensor: Tensor) -> Tensor:
        """Adjusts the norms. Gemma stores a norm's gain as its distance from one."""
        return tensor + 1 if target.endswith("norm.weight") else tensor

    def _slides(self) -> list[bool]:
        if kinds := self.config.get("layer_types"):
            return [kind == "sliding_attention" for kind in kinds]
        return _but_every(self._stated_period(), self.layers)

    def _stated_period(self) -> int:
        return self.period

    def _check_activation(self) -> None:
        self._require("hidden_activation", *_TANH_GELUS)

    def _limits(self) -> list[tuple[int, str]]:
        return []


class Gemma2(Gemma):
    arch = "gemma2"
    defaults = Gemma.defaults | {
        "max_position_embeddings": 8192,
        "attn_logit_softcapping": 50.0,
        "final_logit_softcapping": 30.0,
    }
    period, layers_of_27b = 2, 46

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self._require("tie_word_embeddings", True)
        for cap in ("attn_logit_softcapping", "final_logit_softcapping"):
            if not self.config[cap]:
                raise UnsupportedModelError(f"it turns {cap} off")

    def describe(self, writer: gguf.GGUFWriter) -> None:
        super().describe(writer)
        writer.add_attn_logit_softcapping(self.config["attn_logit_softcapping"])


class Gemma3(Gemma):
    arch = "gemma3"
    defaults = Gemma.defaults | {"max_position_embeddings": 131_072}
    period, layers_of_27b = 6, 62

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self._require("attn_logit_softcapping", None)
        table = (self.config.get("rope_parameters") or {}).get("sliding_attention")
        self._window_rope = rope_table(table, self.config.get("rope_local_base_freq", 10_000))
        if (kind := self._window_rope["rope_type"]) != "default":
            raise UnsupportedModelError(f"it uses '{kind}' RoPE scaling in its sliding windows")

    def describe(self, writer: gguf.GGUFWriter) -> None:
        super().describe(writer)
        writer.add_rope_freq_base_swa(self._window_rope["rope_theta"])

    def _stated_period(self) -> int:
        return int(self.config.get("sliding_window_pattern", self.period))

    def _rope_parameters(self) -> dict[str, Any]:
        """Returns the RoPE parameters of the layers that see the whole text."""
        table = (self.config.get("rope_parameters") or {}).get("full_attention") or {}
        scaling = self.config.get("rope_scaling") or {}
        if "type" in scaling and "rope_type" not in scaling:
            raise UnsupportedModelError("its rope_scaling has no rope_type")
        return rope_table(table | scaling, self.config.get("rope_theta", 1e6))


_FAMILIES: dict[str, type[Architecture]] = {
    "gemma2": Gemma2,
    "gemma3_text": Gemma3,
    "gpt2": Gpt2,
    "gpt_neox": GptNeoX,
    "llama": Llama,
    "mistral": Mistral,
    "olmo2": Olmo2,
    "phi3": Phi3,
    "qwen2": Qwen2,
    "qwen3": Qwen3,
    "qwen3_moe": Qwen3Moe,
    "smollm3": SmolLm3,
}
_WRAPPERS = {
    "gemma3": "gemma3_text",
    "idefics3": "llama",
    "llava": "llama",
    "mistral3": "mistral",
    "smolvlm": "llama",
}
"""Multimodal models that hand text to a language model unchanged, and its usual type."""


class UnknownFamilyError(UnsupportedModelError):
    """It is for llama.cpp's converter alone, so our reason for declining it is of no interest."""


def architecture_of(config: dict[str, Any]) -> Architecture:
    if config.get("quantization_config"):
        raise UnknownFamilyError("its weights are quantized already")
    if config.get("model_type") in _WRAPPERS:
        config = _unwrapped(config)
    family = _FAMILIES.get(config.get("model_type", ""))
    if family is None:
        raise UnknownFamilyError(f"its architecture is '{config.get('model_type')}'")
    return family(config)


def _unwrapped(config: dict[str, Any]) -> dict[str, Any]:
    inner: dict[str, Any] = {"model_type": _WRAPPERS[config["model_type"]]} | config["text_config"]
    if inner.get("final_logit_softcapping"):  # the wrapper has an output step of its own
        raise UnsupportedModelError("it sets final_logit_softcapping inside a multimodal model")
    ties_by_default = config["model_type"] in ("gemma3", "mistral3")
    if config.get("tie_word_embeddings", ties_by_default):
        inner["tie_word_embeddings"] = True
    return inner


def _but_every(period: int, layers: int) -> list[bool]:
    """Returns True for all layers but each `period`th."""
    return [number % period != 0 for number in range(1, layers + 1)]
