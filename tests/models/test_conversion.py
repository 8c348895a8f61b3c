"""Each family gives on llama.cpp what it gives in transformers, or is refused."""

import numpy as np
import pytest
from support import GPT2, plain_logprobs
from tiny_checkpoints import EYES, IDS, TEXT, checkpoint, edit_json, load, logprobs, reference

import lmtui
from lmtui import LmtuiError
from lmtui.backends.llama.conversion.families import architecture_of
from lmtui.comparison.windows import sample_text
from lmtui.util.errors import LmtuiWarning, UnsupportedModelError

pytestmark = pytest.mark.slow

LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
LINEAR = {"rope_type": "linear", "factor": 8.0}
GEMMA = {"head_dim": 16, "query_pre_attn_scalar": 6, "sliding_window": 8}
GEMMA2 = GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}
GEMMA3_ROPE = {
    "full_attention": LINEAR | {"rope_theta": 900.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
}
GEMMA3 = GEMMA | {"num_hidden_layers": 7, "rope_parameters": GEMMA3_ROPE}
ODD_WINDOWS = {"layer_types": ["full_attention", "sliding_attention"]}
MOE = {"head_dim": 16, "num_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
FUSED = {"save": {"save_original_format": False}}
LONG_ROPE = {
    "original_max_position_embeddings": 64,
    "rope_parameters": {
        "rope_type": "longrope",
        "rope_theta": 100.0,
        "partial_rotary_factor": 0.75,
        "short_factor": [1.0, 1.5, 2.0],
        "long_factor": [3.0, 5.0, 9.0],
        "original_max_position_embeddings": 64,
    },
}
NEOX = {"num_key_value_heads": 4}

FAMILIES = {
    "llama tied, with biases": ("llama", {"tie_word_embeddings": True, "attention_bias": True}),
    "llama 3.1": ("llama", {"rope_parameters": LLAMA3, "num_attention_heads": 8}),
    "mistral": ("mistral", {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0}}),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {"head_dim": 16}),
    "qwen3-moe": ("qwen3_moe", MOE | {"norm_topk_prob": True}),
    "qwen3-moe fused": ("qwen3_moe", MOE | FUSED | {"norm_topk_prob": True}),
    "qwen3-moe unnormalized, tied": ("qwen3_moe", MOE | {"tie_word_embeddings": True}),
    "gemma2": ("gemma2", GEMMA2),
    "gemma2 odd windows": ("gemma2", GEMMA2 | ODD_WINDOWS),
    "gemma2 as deep as 27B": (
        "gemma2",
        GEMMA2 | {"num_hidden_layers": 46, "initializer_range": 0.05},
    ),
    "gemma3": ("gemma3_text", GEMMA3),
    "gemma3 all windows": ("gemma3_text", GEMMA | {"final_logit_softcapping": 3.0}),
    "gemma3 odd windows": ("gemma3_text", GEMMA | ODD_WINDOWS | {"tie_word_embeddings": False}),
    "gemma3 wrapped": ("gemma3", GEMMA3 | {"wrapper": {"vision_config": EYES}}),
    "gemma3 wrapped, newer names": ("gemma3", GEMMA | FUSED | {"wrapper": {"vision_config": EYES}}),
    "idefics3": ("idefics3", {"wrapper": {"vision_config": EYES}}),
    "smolvlm": ("smolvlm", {"wrapper": {"vision_config": EYES}}),
    "llava": ("llava", {"wrapper": {"vision_config": EYES}}),
    "mistral3": ("mistral3", {"wrapper": {"vision_config": EYES | {"head_dim": 8}}}),
    "phi3": ("phi3", {}),
    "smollm3": ("smollm3", {"num_hidden_layers": 5}),
    "smollm3 odd pattern": ("smollm3", {"no_rope_layers": [0, 1]}),
    "olmo2": ("olmo2", {"tie_word_embeddings": True}),
    "gpt-neox": ("gpt_neox", NEOX),
    "gpt-neox sequential": ("gpt_neox", NEOX | {"use_parallel_residual": False, "rotary_pct": 1.0}),
}


@pytest.fixture
def saved(tmp_path, tokenizer, own_cache):
    return lambda kind, fields: checkpoint(tmp_path / "model", tokenizer, kind, **fields)


def assert_converts(plain, ids=IDS):
    np.testing.assert_allclose(
        logprobs(load("model", "llama"), ids), reference(plain, ids), atol=0.04
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_every_position_matches(saved, family):
    assert_converts(saved(*FAMILIES[family]))


def test_gemma3_in_the_config_layout_that_is_published(saved, tmp_path):
    plain = saved("gemma3_text", GEMMA3)
    edit_json(
        tmp_path / "model/config.json",
        drop=["rope_parameters", "layer_types", "rms_norm_eps", "tie_word_embeddings"],
        rope_scaling=LINEAR,
        rope_theta=900.0,
        rope_local_base_freq=50.0,
    )
    assert_converts(plain)


@pytest.mark.parametrize(
    ("kind", "fields", "limit", "reason"),
    [
        ("phi3", LONG_ROPE, 64, "long RoPE"),
        ("phi3", {"sliding_window": 24}, 24, "sliding window"),
        ("mistral", {"sliding_window": 24}, 24, "sliding window"),
    ],
)
def test_the_context_ends_where_llama_cpp_would_go_wrong(saved, kind, fields, limit, reason):
    assert_converts(saved(kind, fields), IDS[:limit])
    info = load("model", "llama", context=200).info
    assert info.context == limit
    assert reason in info.note
    longer = lmtui.load("model", context=200, threads=1).info
    assert (longer.backend, longer.context) == ("torch", 200)


@pytest.mark.parametrize(
    ("family", "change", "cause"),
    [
        ("qwen2", {"model_type": "gemma"}, "architecture is 'gemma'"),
        ("qwen2", {"rope_scaling": {"type": "yarn", "factor": 4}}, "yarn"),
        ("qwen2", {"partial_rotary_factor": 0.5}, "part of each head"),
        ("qwen2", {"quantization_config": {"bits": 4}}, "quantized already"),
        ("qwen3-moe", {"mlp_only_layers": [0]}, "mlp_only_layers"),
        ("qwen3-moe", {"decoder_sparse_step": 2}, "decoder_sparse_step"),
        ("gemma2", {"attn_logit_softcapping": None}, "attn_logit_softcapping"),
        ("gemma2", {"hidden_activation": "silu"}, "hidden_activation"),
        ("gemma2", {"tie_word_embeddings": False}, "tie_word_embeddings"),
        ("gemma2", {"layer_types": ["full_attention"] * 2}, "none of its layers"),
        ("gemma3", {"use_bidirectional_attention": True}, "bidirectional"),
        ("gemma3", {"rope_parameters": {"sliding_attention": LINEAR}}, "sliding windows"),
        ("phi3", {"head_dim": 16}, "head_dim"),
        ("gpt-neox", {"hidden_act": "relu"}, "hidden_act"),
        ("olmo2", {"per_layer_config": {"1": {"head_dim": 4}}}, "per_layer_config"),
    ],
)
def test_a_setting_that_llama_cpp_would_get_wrong_is_refused(family, change, cause):
    kind, fields = FAMILIES[family]
    with pytest.raises(UnsupportedModelError, match=cause):
        architecture_of(TEXT | fields | {"model_type": kind} | change)


@pytest.mark.parametrize("change", [{"num_hidden_layers": 3}, {"num_attention_heads": "many"}])
def test_a_config_that_contradicts_the_weights_gets_a_message(saved, checked, tmp_path, change):
    saved("llama", {})
    edit_json(tmp_path / "model/config.json", **change)
    with pytest.raises(LmtuiError, match="cannot be converted"):
        lmtui.convert("model")


@pytest.mark.parametrize("name", [GPT2, "EleutherAI/pythia-70m"])
def test_a_real_model_matches_at_300_positions(name):
    with load(name, "llama", context=512) as model:
        text = sample_text() + " The ferry is the oldest boat on that coast." * 9
        ids = model.tokenizer.encode(text)[:300]
        ours = logprobs(model, ids)
    plain = plain_logprobs(name, ids)
    assert (np.exp(plain) * (plain - ours)).sum(axis=1).mean() < 2e-4


def test_a_ready_made_file_keeps_to_its_short_rope_unless_asked(saved, monkeypatch):
    from lmtui.backends.llama.conversion.families import Phi3

    describe = Phi3.describe

    def as_others_write_it(self, writer):
        describe(self, writer)
        writer.add_rope_scaling_orig_ctx_len(256)

    def both_tables(self):
        return {
            f"rope_factors_{kind}.weight": np.array(self.rope[f"{kind}_factor"], np.float32)
            for kind in ("short", "long")
        }

    monkeypatch.setattr(Phi3, "_limits", lambda self: [])
    monkeypatch.setattr(Phi3, "describe", as_others_write_it)
    monkeypatch.setattr(Phi3, "extra_tensors", both_tables)
    original = {"original_max_position_embeddings": 256}
    rope = {"rope_parameters": LONG_ROPE["rope_parameters"] | original}
    plain = saved("phi3", rope | original | {"max_position_embeddings": 1024})
    path, wanted = lmtui.convert("model", quant="F16").path, reference(plain, IDS)
    for context in (None, 200):
        model = lmtui.load(path, context=context)
        assert model.info.context == (context or 256)
        np.testing.assert_allclose(logprobs(model), wanted, atol=0.04)
    with pytest.warns(LmtuiWarning, match="up to 256 tokens"):
        assert np.abs(logprobs(lmtui.load(path, context=300)) - wanted).max() > 0.1
