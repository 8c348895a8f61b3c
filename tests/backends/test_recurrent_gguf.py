"""llama.cpp's recurrent states are copied, since they cannot be cut."""

import gguf
import numpy as np
import pytest
from exercising import exercise

from lmtui.backends.llama.backend import LlamaBackend
from lmtui.backends.llama.native import GgufModel


def write_mamba(path):
    writer = gguf.GGUFWriter(path, "mamba")
    sizes = {"context_length": 64, "embedding_length": 32, "block_count": 1, "vocab_size": 50}
    sizes |= {"feed_forward_length": 0, "attention.head_count": 0, "ssm.conv_kernel": 4}
    sizes |= {"ssm.inner_size": 64, "ssm.state_size": 16, "ssm.time_step_rank": 2}
    for key, size in sizes.items():
        writer.add_uint32(f"mamba.{key}", size)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("none")
    block = {"attn_norm.weight": 32, "ssm_in.weight": (128, 32), "ssm_out.weight": (32, 64)}
    block |= {"ssm_conv1d.weight": (64, 4), "ssm_conv1d.bias": 64, "ssm_x.weight": (34, 64)}
    block |= {"ssm_dt.weight": (64, 2), "ssm_dt.bias": 64, "ssm_a": (64, 16), "ssm_d": 64}
    shapes = {"token_embd.weight": (50, 32), "output_norm.weight": 32}
    finish(writer, shapes | {f"blk.0.{part}": each for part, each in block.items()})


def write_hybrid(path):
    """LFM2's design: a convolution, then attention."""
    writer = gguf.GGUFWriter(path, "lfm2")
    sizes = {"context_length": 64, "embedding_length": 64, "block_count": 2, "vocab_size": 50}
    sizes |= {"feed_forward_length": 32, "attention.head_count": 2, "shortconv.l_cache": 3}
    for key, size in sizes.items():
        writer.add_uint32(f"lfm2.{key}", size)
    writer.add_head_count_kv([0, 2])
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("none")
    both = {"attn_norm": 64, "ffn_norm": 64, "ffn_gate": (32, 64), "ffn_up": (32, 64)}
    both |= {"ffn_down": (64, 32)}
    convolution = {"conv": (64, 3), "in_proj": (192, 64), "out_proj": (64, 64)}
    attention = dict.fromkeys(("q", "k", "v", "output"), (64, 64)) | {"q_norm": 32, "k_norm": 32}
    shapes = {"token_embd": (50, 64), "token_embd_norm": 64}
    shapes |= {f"blk.{layer}.{part}": each for layer in (0, 1) for part, each in both.items()}
    shapes |= {f"blk.0.shortconv.{part}": each for part, each in convolution.items()}
    shapes |= {f"blk.1.attn_{part}": each for part, each in attention.items()}
    finish(writer, {f"{name}.weight": shape for name, shape in shapes.items()})


def finish(writer, shapes):
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        values = random.normal(0, 0.5, shape).astype(np.float32)
        writer.add_tensor(name, -abs(values) if name.endswith("ssm_a") else values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(params=[write_mamba, write_hybrid])
def model(request, tmp_path):
    request.param(tmp_path / "model.gguf")
    return GgufModel(tmp_path / "model.gguf")


def test_any_order_of_rewinds_and_tails(model):
    backend, plain = LlamaBackend(model), LlamaBackend(model)

    def fresh(ids):
        plain.reset()
        return plain.logits(ids)

    assert not backend.can_rewind
    assert abs(fresh([4, 5]) - fresh([5])).max() > 0.01  # the state does matter
    for ids, row in exercise(backend, longest=50):
        np.testing.assert_allclose(row, fresh(ids), atol=0.01)


def test_the_state_of_a_shared_prefix_is_kept(model):
    backend, prefix = LlamaBackend(model), list(range(40))
    for first in range(10):
        backend.logits_after(prefix, [[first, 1], [first, 2], [first, 3]])
    assert backend.tokens_read == 40 + 10 * 4
