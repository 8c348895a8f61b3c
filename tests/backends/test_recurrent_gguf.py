"""llama.cpp's recurrent states are copied, since they cannot be cut."""

import gguf
import numpy as np
import pytest
from exercising import exercise

from lmtui.backends.llama.backend import LlamaBackend
from lmtui.backends.llama.native import GgufModel


def write_mamba(path):
    writer, random = gguf.GGUFWriter(path, "mamba"), np.random.default_rng(0)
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
    for name, shape in (shapes | {f"blk.0.{part}": each for part, each in block.items()}).items():
        values = random.normal(0, 0.5, shape).astype(np.float32)
        writer.add_tensor(name, -abs(values) if name.endswith("ssm_a") else values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture
def mamba(tmp_path):
    return GgufModel(write_mamba(tmp_path / "mamba.gguf"))


def test_any_order_of_rewinds_and_tails(mamba):
    backend, plain = LlamaBackend(mamba), LlamaBackend(mamba)

    def fresh(ids):
        plain.reset()
        return plain.logits(ids)

    assert not backend.can_rewind
    assert abs(fresh([4, 5]) - fresh([5])).max() > 0.01  # the state does matter
    for ids, row in exercise(backend, longest=50):
        np.testing.assert_allclose(row, fresh(ids), atol=2e-3)


def test_the_state_of_a_shared_prefix_is_kept(mamba):
    backend, prefix = LlamaBackend(mamba), list(range(40))
    for first in range(10):
        backend.logits_after(prefix, [[first, 1], [first, 2], [first, 3]])
    assert backend.tokens_read == 40 + 10 * 4
