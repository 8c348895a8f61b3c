import pytest
from random_models import causal_checkpoint, encoder_checkpoint, plain
from support import GPT2

import lmtui

pytestmark = pytest.mark.slow


def test_gpt2s_shape():
    shape = lmtui.anatomy(GPT2)
    assert (shape.layers, shape.parameters, shape.kv_bytes_per_token) == (12, 124_439_808, 36_864)


def test_a_hybrid_caches_keys_and_values_only_where_it_attends(tmp_path):
    shape = lmtui.anatomy(causal_checkpoint(tmp_path / "hybrid", "hybrid"))
    assert shape.kv_bytes_per_token == 2 * 2 * 2 * 8  # bytes, keys and values, heads, their width


def test_gpt1_keeps_no_cache(tmp_path):
    assert lmtui.anatomy(causal_checkpoint(tmp_path / "gpt1", "post-norm")).kv_bytes_per_token == 0


@pytest.mark.parametrize("head", ["", "ForMaskedLM", "ForTokenClassification"])
def test_an_encoder_is_counted_with_the_head_that_it_has(head, tmp_path):
    folder = encoder_checkpoint(tmp_path / "encoder", head=head)
    assert lmtui.anatomy(folder).parameters == plain(folder, f"AutoModel{head}").num_parameters()
