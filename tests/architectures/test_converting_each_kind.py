"""Architectures that only llama.cpp's converter knows, in each use that the app makes of them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tiny_checkpoints import IDS, checkpoint, load, logprobs, reference
from vectors import foreign_vector, random_directions, steered_logits

import lmtui
from lmtui import LmtuiError

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("checked")]

MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 16, "mamba_chunk_size": 16}
KINDS = {
    "mixtral": {"num_local_experts": 4},
    "phi": {"num_key_value_heads": 4, "intermediate_size": 128},
    "glm4": {"head_dim": 16},
    "cohere2": {"sliding_window": 8, "num_hidden_layers": 4, "logit_scale": 0.5},
    "granitemoehybrid": MAMBA | {"layer_types": ["mamba", "attention"], "num_local_experts": 4},
    "falcon_mamba": {"state_size": 4},
    "deepseek_v3": {
        "num_key_value_heads": 4,
        "moe_intermediate_size": 32,
        "n_routed_experts": 4,
        "n_group": 1,
        "topk_group": 1,
        "num_experts_per_tok": 2,
        "first_k_dense_replace": 1,
        "kv_lora_rank": 8,
        "q_lora_rank": 8,
        "qk_rope_head_dim": 4,
        "qk_nope_head_dim": 8,
        "v_head_dim": 8,
    },
}


def assert_mostly_close(found, wanted, tolerance):
    """Rounding may tip a router at a position or two."""
    assert np.quantile(np.abs(found - wanted).max(axis=1), 0.9) < tolerance


@pytest.mark.parametrize("kind", KINDS)
def test_it_scores_branches_is_steered_and_is_quantized(kind, tmp_path, fake):
    plain = checkpoint(tmp_path / "model", fake, kind, **KINDS[kind])
    file = lmtui.convert("model", quant="F16", threads=1)
    assert file.converter == "llama.cpp"
    assert file.deviation < 0.01
    model, wanted = load("model", "llama"), reference(plain)
    assert_mostly_close(logprobs(model), wanted, 0.04)

    backend, tails = model.local.backend, [[7, 8], [7, 9], [300]]
    for prefix in (IDS[:70], IDS[:30]):  # the second goes back, which a recurrent state cannot
        found = np.concatenate([rows.log_softmax() for rows in backend.rows_after(prefix, tails)])
        assert_allclose(found, [reference(plain, prefix + tail)[-1] for tail in tails], atol=0.04)

    prompt, directions = model.prompt("The cat sat", chat=False), random_directions([1], 32)
    vector = foreign_vector(tmp_path / "v.gguf", directions, hint=backend.target.family)
    try:
        candidates = model.next(prompt, steer=str(vector)).candidates
    except LmtuiError as error:
        assert "cannot be steered" in str(error)
    else:
        logits = steered_logits(plain, plain.base_model.layers, prompt.ids, directions)
        steered = (logits - np.log(np.exp(logits).sum()))[[each.id for each in candidates]]
        assert_allclose(np.log([each.p for each in candidates]), steered, atol=0.04)

    quantized = lmtui.load("model", quant="Q8_0", threads=1)
    assert quantized.info.precision == "Q8_0"
    assert np.median(np.abs(logprobs(quantized) - wanted)) < 0.05
