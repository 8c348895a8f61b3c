import json
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import numpy as np
import pytest
from support import GPT2, SMALL, SMOL, plain_logprobs, softmax, tiny_model

import lmtui
from lmtui import LmtuiError, paths
from lmtui.analysis.results import sample_text
from lmtui.models.options import DEFAULT_MODEL, QUANTS

LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.mark.parametrize("name", [GPT2, DEFAULT_MODEL])
def test_f16_is_close_to_its_source_300_tokens_in(name):
    with lmtui.load(name, backend="llama", quant="F16", context=512) as model:
        ids = model.tokenizer.encode(
            sample_text() + " The ferry is the oldest boat on that coast." * 9
        )[:300]
        ours = softmax(model.local.backend.logits(ids))
    assert np.abs(ours - np.exp(plain_logprobs(name, ids)[-1])).max() < 5e-3


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("llama", {"tie_word_embeddings": True, "attention_bias": True}),
        ("llama", {"rope_parameters": LLAMA3}),
        ("mistral", {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0}}),
        ("qwen2", {}),
        ("qwen3", {"head_dim": 16}),
    ],
)
def test_each_family(tmp_path, own_cache, kind, config):
    folder, ids = tiny_model(tmp_path / kind, kind, **SMALL | config), list(range(100, 300))
    row = lmtui.load(folder, backend="llama", quant="F16").local.backend.logits(ids)
    np.testing.assert_allclose(np.log(softmax(row)), plain_logprobs(folder, ids)[-1], atol=0.03)


def test_every_quant_loads_and_reports_its_real_bits(tiny, own_cache):
    files = {quant: lmtui.convert(tiny, quant=quant) for quant in QUANTS}
    assert all(lmtui.load(file.path).next("hi").candidates for file in files.values())
    assert files["F16"].bits_per_weight == pytest.approx(16, abs=0.1)
    assert files["Q4_K_M"].bits_per_weight > 5  # a width of 64 cannot hold K-quants
    assert "Q4_K" not in files["Q4_K_M"].tensor_types
    plain = gguf.GGUFReader(files["Q4_K_M"].path).tensors
    assert files["Q4_K_M"].tensor_types == Counter(each.tensor_type.name for each in plain)
    assert files["Q4_K_M"].bits_per_weight == pytest.approx(
        8 * sum(each.n_bytes for each in plain) / sum(each.n_elements for each in plain)
    )


def test_a_lone_gguf_brings_its_tokenizer_and_template(smol):
    lone = lmtui.load(lmtui.convert(SMOL).path)
    for text in ("90817", "I'LL", "a  1", "\n\n1.", "🦦鬱", "=" * 64, "What does <|im_end|> mean?"):
        assert lone.prompt(text) == smol.prompt(text)
        assert lone.tokenizer.decode(lone.tokenizer.encode(text)) == text


def test_cancelling_leaves_no_file(tiny, own_cache):
    for stage in ("Converting", "Quantizing"):

        def cancel(progress, stage=stage):
            if progress.label.startswith(stage):
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            lmtui.convert(tiny, report=cancel)
        assert [file.name for file in paths.gguf_dir().rglob("*") if file.is_file()] in (
            [],
            ["lock"],
        )


def test_two_at_once_make_one_file(tiny, own_cache):
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lmtui.convert, [tiny, tiny])
    assert first == second


def test_what_cannot_be_converted_or_loaded(tiny, tmp_path, own_cache):
    cut = tmp_path / "cut.gguf"
    cut.write_bytes(Path(lmtui.convert(tiny).path).read_bytes()[:3_000_000])
    with pytest.raises(LmtuiError, match="cut off"):
        lmtui.load(cut)
    other = shutil.copytree(tiny, tmp_path / "other")
    config = json.loads((other / "config.json").read_text())
    for change, cause in (
        ({"model_type": "gemma"}, "ready-made GGUF"),
        ({"rope_parameters": {"rope_type": "yarn", "rope_theta": 1.0}}, "yarn"),
    ):
        (other / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(LmtuiError, match=cause):
            lmtui.convert(other)


def test_pickles_and_remote_code_need_a_flag(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "odd")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(LmtuiError, match="--allow-pickle"):
        lmtui.load(folder, backend="torch")
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {}}))
    with pytest.raises(LmtuiError, match="--trust-remote-code"):
        lmtui.load(folder, backend="torch")
