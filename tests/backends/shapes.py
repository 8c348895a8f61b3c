"""Random models with a tiny vocabulary, one for each way of keeping a cache."""

from functools import cache

import numpy as np

BASE = {
    "vocab_size": 64,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "initializer_range": 0.2,
}
HEADS = BASE | {"num_attention_heads": 4, "max_position_embeddings": 600}
GROUPED = HEADS | {"num_key_value_heads": 2, "intermediate_size": 48, "head_dim": 8}
WINDOWED = GROUPED | {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 100.0,
    "short_factor": [1.0] * 4,
    "long_factor": [3.0] * 4,
    "original_max_position_embeddings": 24,
}
PACKED = {
    "llama": GROUPED,
    "gpt2": HEADS,
    "opt": HEADS | {"ffn_dim": 48, "word_embed_proj_dim": 32, "init_std": 0.2},
    "mistral": GROUPED | {"sliding_window": 5},
    "gemma2": WINDOWED,  # a soft cap on attention, so it runs eagerly
    "gemma3_text": WINDOWED,
    "llama4_text": GROUPED  # chunked attention, and queries that are scaled by their position
    | {"attention_chunk_size": 6, "no_rope_layers": [1, 0], "floor_scale": 4, "moe_layers": []}
    | {"intermediate_size_mlp": 48},
    "gemma4_text": WINDOWED  # its last layers read the keys and values of earlier ones
    | {"num_hidden_layers": 4, "layer_types": WINDOWED["layer_types"] * 2}
    | {"num_kv_shared_layers": 2, "global_head_dim": 16}
    | {"vocab_size_per_layer_input": 64, "hidden_size_per_layer_input": 4},
    "gpt_neo": HEADS | {"attention_types": [[["global", "local"], 1]], "window_size": 5},
}
STATEFUL = {
    "qwen3_5_text": GROUPED
    | {"layer_types": ["linear_attention", "full_attention"], "head_dim": 16}
    | {"linear_key_head_dim": 8, "linear_value_head_dim": 8}
    | {"linear_num_key_heads": 2, "linear_num_value_heads": 2},
    "lfm2": GROUPED | {"layer_types": ["conv", "full_attention"]},
    "mamba": BASE | {"state_size": 4},
    "bloom": HEADS,  # ALiBi
    "openai-gpt": HEADS,  # no cache at all
}
SHAPES = PACKED | STATEFUL
SHAPES["gpt_oss"] = WINDOWED | {"num_local_experts": 2, "num_experts_per_tok": 2}  # sinks
SHAPES["phi3"] = GROUPED | {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 24}


@cache
def random_model(kind, **changes):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SHAPES[kind] | changes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def plain_logits(model, ids):
    """One uncached pass: (positions, vocabulary)."""
    import torch

    with torch.inference_mode():
        return model(torch.tensor([ids]), use_cache=False).logits[0].numpy()


def assert_plain(model, ids, row):
    np.testing.assert_allclose(row, plain_logits(model, ids)[-1], atol=1e-3)


def backend_for(kind):
    from lmtui.backends.pytorch.backend import TorchBackend

    return TorchBackend(random_model(kind))
