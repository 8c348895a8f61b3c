"""Opening a checkpoint on PyTorch, and the messages when it cannot be."""

import numpy as np
import pytest
from tiny_checkpoints import EYES, checkpoint, edit_json, load, logprobs, reference

from lmtui import LmtuiError
from lmtui.util.errors import OutOfMemoryError

pytestmark = pytest.mark.slow

GEMMA4 = {
    "head_dim": 8,
    "global_head_dim": 16,
    "num_hidden_layers": 4,
    "sliding_window": 8,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "num_kv_shared_layers": 2,
    "vocab_size_per_layer_input": 512,
    "hidden_size_per_layer_input": 4,
}
QWEN_EYES = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
MROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}
WRAPPED = {
    "gemma4": GEMMA4 | {"wrapper": {}},
    "mistral3": {"wrapper": {"vision_config": EYES | {"head_dim": 8}}},
    "qwen3_vl": {
        "head_dim": 8,
        "rope_parameters": MROPE,
        "wrapper": {"vision_config": QWEN_EYES | {"deepstack_visual_indexes": [0]}},
    },
}


@pytest.fixture
def model(tmp_path, tokenizer):
    checkpoint(tmp_path / "model", tokenizer, "llama")
    return tmp_path / "model"


@pytest.mark.parametrize("kind", WRAPPED)
def test_a_multimodal_checkpoint_loads_for_text(tmp_path, tokenizer, kind):
    plain = checkpoint(tmp_path / kind, tokenizer, kind, **WRAPPED[kind])
    np.testing.assert_allclose(logprobs(load(kind, "torch")), reference(plain), atol=1e-3)


def test_the_cache_is_sized_layer_by_layer(tmp_path, tokenizer):
    import torch

    from lmtui.backends.pytorch.loading import cached_per_token

    plain = checkpoint(tmp_path / "model", tokenizer, "gemma4_text", **GEMMA4)
    layers = plain(torch.tensor([[5]]), use_cache=True).cache.layers
    assert cached_per_token(plain) == sum(x.keys.numel() + x.values.numel() for x in layers[:2])


def test_a_model_that_reads_both_ways_is_refused(tmp_path, tokenizer):
    checkpoint(tmp_path / "model", tokenizer, "gemma3_text", use_bidirectional_attention=True)
    with pytest.raises(LmtuiError, match="see those after it"):
        load("model", "torch")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "next_years"}, "does not know"),
        ({"model_type": ["llama"]}, "not a name"),
        ({"model_type": "t5"}, "not a causal"),
        ({"model_type": "own", "auto_map": {}}, "--trust-remote-code"),
        ({"hidden_size": "wide"}, "Could not load"),
        ({"hidden_act": "unheard_of"}, "Could not load"),
        ({"num_hidden_layers": 3}, "no weights for"),
    ],
)
def test_a_bad_config_gets_a_message(model, change, cause):
    edit_json(model / "config.json", **change)
    with pytest.raises(LmtuiError, match=cause):
        load(model, "torch")


def test_pickles_need_a_flag_that_a_draft_model_does_not_inherit(model, fake):
    import torch
    from safetensors.torch import load_file

    torch.save(load_file(model / "model.safetensors"), model / "pytorch_model.bin")
    (model / "model.safetensors").unlink()
    assert load(model, "torch", allow_pickle=True).next("hi").candidates
    with pytest.raises(LmtuiError, match="--allow-pickle"):
        load(model, "torch")
    with pytest.raises(LmtuiError, match="--allow-pickle"):
        load(fake, "torch", allow_pickle=True, draft=str(model))


def test_the_memory_estimate_can_be_overridden(model, monkeypatch):
    monkeypatch.setattr("lmtui.util.machine.free_memory", lambda: 1000)
    with pytest.raises(OutOfMemoryError):
        load(model, "torch")
    assert load(model, "torch", memory_estimate=0).next("hi").candidates


def test_a_quantized_checkpoint_is_estimated_by_its_files(model):
    import torch

    from lmtui import ModelOptions
    from lmtui.backends.pytorch import loading
    from lmtui.models.checkpoint import Checkpoint
    from lmtui.util.progress import ignore

    (model / "model.safetensors").write_bytes(bytes(5000))
    edit_json(model / "config.json", quantization_config={"quant_method": "awq", "bits": 4})
    options, opened = ModelOptions(context=10), Checkpoint(str(model), ignore)
    empty = loading.skeleton(loading.causal_class(opened, options), opened, options)
    cache = 10 * loading.cached_per_token(empty) * 2
    assert loading.memory_needed(empty, opened, options, torch.bfloat16, "cuda:0") == 5000 + cache
