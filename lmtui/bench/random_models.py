"""Models with random weights, so that a machine with no network can be checked and timed."""

from typing import Any

from lmtui.text.tokenizer import Tokenizer

_LLAMA_3 = {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128_256}
_LLAMA_3 |= {"max_position_embeddings": 8192}
TIMED = {
    "1B": _LLAMA_3 | {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16},
    "8B": _LLAMA_3 | {"hidden_size": 4096, "intermediate_size": 14_336, "num_hidden_layers": 32},
}
"""The shapes of Llama 3.2 1B and Llama 3.1 8B."""

_SMALL = {
    "vocab_size": 2000,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "hidden_size": 256,
    "num_hidden_layers": 2,
    "initializer_range": 0.05,
}
_HEADS = _SMALL | {"num_attention_heads": 4, "max_position_embeddings": 1024}
_GROUPED = _HEADS | {"num_key_value_heads": 2, "intermediate_size": 512, "head_dim": 64}
_WINDOWED = _GROUPED | {
    "sliding_window": 24,
    "layer_types": ["sliding_attention", "full_attention"],
}
_LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "original_max_position_embeddings": 128,
    "short_factor": [1.0] * 32,
    "long_factor": [3.0] * 32,
}
CHECKED: dict[str, dict[str, Any]] = {
    "llama": _GROUPED,
    "gpt2": _HEADS,
    "gpt_neox": _HEADS | {"intermediate_size": 512},
    "qwen3": _GROUPED,
    "qwen3_moe": _GROUPED
    | {"num_experts": 4, "num_experts_per_tok": 4, "moe_intermediate_size": 64},
    "mistral": _GROUPED | {"sliding_window": 24},
    "gemma2": _WINDOWED,
    "gemma3_text": _WINDOWED,
    "gpt_oss": _WINDOWED | {"num_local_experts": 4, "num_experts_per_tok": 4},
    "phi3": _GROUPED | {"rope_parameters": _LONG_ROPE, "original_max_position_embeddings": 128},
    "qwen3_5_text": _GROUPED | {"layer_types": ["linear_attention", "full_attention"]},
    "lfm2": _GROUPED | {"layer_types": ["conv", "full_attention"]},
    "mamba": _SMALL,
}
"""Small ones, by model type. Every expert is used, so that rounding cannot change the routing."""


class NumberTokenizer(Tokenizer):
    """Spells each id as its number."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.special_ids = self.end_ids = frozenset()

    def encode(self, text: str, *, special: bool = False) -> list[int]:
        return list(map(int, text.split()))

    def piece(self, token: int) -> bytes:
        return b" %d" % token


def random_model(kind: str, fields: dict[str, Any], device: str, dtype: Any) -> Any:
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **fields)
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
