"""No conversion is trusted until it gives PyTorch's numbers, and llama.cpp's converter runs no code
of the checkpoint's."""

import json
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from tiny_checkpoints import IDS, checkpoint, edit_json, load, logprobs, reference
from tokenizers import Tokenizer, models

import lmtui
from lmtui import LmtuiError
from lmtui.backends.llama.conversion import converters, families, layout
from lmtui.backends.readings import deviation
from lmtui.util import children, paths
from lmtui.util.errors import LmtuiWarning

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("checked")]

GEMMA = {"head_dim": 16, "query_pre_attn_scalar": 16, "sliding_window": 100}
OSS = {"head_dim": 16, "sliding_window": 128, "num_local_experts": 4, "num_experts_per_tok": 2}
LLAMA4 = {"head_dim": 16, "intermediate_size_mlp": 64, "num_local_experts": 2}


@pytest.fixture
def saved(tmp_path, fake):
    return lambda kind, **fields: checkpoint(tmp_path / "model", fake, kind, **fields)


@pytest.fixture
def started(checked, monkeypatch):
    """The last part of the name of each child's module."""
    names, start = [], children._start

    def recording(module, *rest):
        names.append(module.rpartition(".")[2])
        return start(module, *rest)

    monkeypatch.setattr(children, "_start", recording)
    return names


@pytest.fixture
def offline(monkeypatch):
    def fail(report):
        raise LmtuiError("pip could not fetch the source. Check the network.")

    monkeypatch.setattr(converters, "llama_cpp_source", fail)


def convert(name="model", quant="F16", **options):
    return lmtui.convert(name, quant=quant, threads=1, **options)


def cached():
    return {file.name for file in paths.gguf_dir().rglob("*") if not file.is_dir()} - {
        "partial.lock"
    }


def test_as_users_run_it_the_process_imports_no_pytorch(saved):
    saved("granite")
    code = """
import sys, lmtui
print(lmtui.load("model", threads=1).info.engine, {"torch", "transformers"} & set(sys.modules))"""
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert output.stdout == "llama.cpp Q8_0 set()\n", output.stderr


def test_our_own_conversion_is_checked_once_and_offline(saved, started, offline, cli):
    saved("llama")
    file = cli("convert", "-m", "model", "-q", "Q8_0", "--threads", 1, "--json").json
    assert file["converter"] == "lmtui"
    assert 0 < file["deviation"] < 0.005
    assert convert().deviation == file["deviation"]
    load("model", "llama")
    assert started == ["reference", "checking", "quantizing"]


def test_a_file_that_was_made_unchecked_is_checked_before_use(saved, monkeypatch):
    saved("llama")
    monkeypatch.setenv("LMTUI_CHECK_CONVERSION", "0")
    assert convert().deviation is None
    monkeypatch.delenv("LMTUI_CHECK_CONVERSION")
    assert convert().deviation < 0.005


def test_a_fault_in_our_converter_hands_the_model_to_the_other(saved, monkeypatch):
    plain = saved("llama")
    monkeypatch.setattr(layout, "_ROTATES_NEIGHBOURS", ())
    assert convert().converter == "llama.cpp"
    np.testing.assert_allclose(logprobs(load("model", "llama")), reference(plain), atol=0.04)


def test_a_wrong_conversion_is_declined_once_and_runs_on_pytorch(saved, started, cli):
    saved("llama", hidden_act="gelu")  # llama.cpp's converter ignores this
    with pytest.raises(LmtuiError, match=r"hidden_act.*differ from PyTorch's by 0\.\d+ nats"):
        convert()
    info = lmtui.load("model", threads=1).info
    assert info.backend == "torch"
    assert "differ from PyTorch's" in info.note
    assert started == ["reference", "export", "checking"]
    assert cached() == {"model-declined.json"}
    cli("cache", "--remove", "model")
    assert cached() == set()


def test_an_abort_costs_nothing(saved):
    saved("llama4_text", **LLAMA4, attention_chunk_size=8, no_rope_layers=[1, 0])
    with pytest.raises(LmtuiError, match=r"llama\.cpp crashes on it \(GGML_ASSERT"):
        convert()


def test_a_small_attention_chunk_is_caught(saved):
    saved("llama4_text", **LLAMA4, attention_chunk_size=24, num_hidden_layers=4)
    with pytest.raises(LmtuiError, match="differ from PyTorch's"):
        convert()


def test_a_window_longer_than_the_check_is_kept_if_llama_cpp_has_it(saved):
    saved("gemma2", **GEMMA)
    assert load("model", "llama").info.context == 256


def test_a_window_in_the_wrong_layers_ends_the_context(saved, monkeypatch):
    plain = saved("gemma2", **GEMMA)
    monkeypatch.setattr(families.Gemma, "_slides", lambda self: [False, True])
    model = load("model", "llama")
    assert model.info.context == 100
    np.testing.assert_allclose(logprobs(model, IDS[:100]), reference(plain)[:100], atol=0.04)


def test_a_window_that_llama_cpp_ignores_ends_the_context_in_the_file(saved):
    saved("starcoder2", sliding_window=100)
    info = lmtui.load(convert(output="out.gguf").path).info
    assert info.context == 100
    assert "window" in info.note


def test_a_model_that_does_not_fit_is_read_a_layer_at_a_time(saved, monkeypatch, tmp_path):
    saved("gpt_oss", **OSS, num_hidden_layers=3)
    whole = convert()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "other"))
    monkeypatch.setattr("lmtui.util.machine.free_memory", lambda: 1)
    assert convert().deviation == whole.deviation
    assert load("model", "llama").info.context == 256


def test_experts_in_mxfp4_stay_so_when_the_rest_is_quantized(saved, tmp_path, monkeypatch):
    import torch
    from safetensors.torch import load_file, save_file

    saved("gpt_oss", **OSS)
    weights = load_file(file := tmp_path / "model/model.safetensors")
    for name in [name for name in weights if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, columns, rows = weights.pop(name).shape
        blocks = (experts, rows, columns // 32)
        weights[f"{name}_blocks"] = torch.randint(256, (*blocks, 16), dtype=torch.uint8)
        weights[f"{name}_scales"] = torch.full(blocks, 123, dtype=torch.uint8)
    save_file(weights, file, {"format": "pt"})
    edit_json(tmp_path / "model/config.json", quantization_config={"quant_method": "mxfp4"})
    monkeypatch.setattr("lmtui.util.machine.free_memory", lambda: 1)
    assert convert(quant="Q8_0").tensor_types["MXFP4"] == 6
    assert lmtui.load("model", quant="Q8_0", threads=1).next("The").candidates


def test_a_router_that_tips_at_a_few_positions_is_no_error():
    right = np.zeros((80, 64), np.float32)
    tipped, late = right.copy(), right.copy()
    tipped[::9] = late[68:] = 1
    assert (deviation(tipped, right), deviation(late, right)) == (0, 1)
    tipped[3, 3] = np.nan
    assert deviation(tipped, right) == np.inf


def test_a_real_model_passes_through_llama_cpps_converter(monkeypatch):
    monkeypatch.delitem(families._FAMILIES, "gpt_neox")
    file = convert("EleutherAI/pythia-70m")
    assert file.converter == "llama.cpp"
    assert file.deviation < 0.01


def test_a_small_fault_in_a_real_model_is_caught(monkeypatch, offline):
    """Pythia's unused tokens lie so low that its logits seem to have a huge spread."""
    describe = families.GptNeoX.describe

    def with_another_base(self, writer):
        self.rope["rope_theta"] *= 2
        describe(self, writer)

    monkeypatch.setattr(families.GptNeoX, "describe", with_another_base)
    with pytest.raises(LmtuiError, match="differ from PyTorch's"):
        convert("EleutherAI/pythia-70m")


def test_without_the_archive_it_is_declined_only_for_now(saved, offline):
    saved("granite")
    with pytest.raises(LmtuiError, match=r"needs llama\.cpp's own converter.*Check the network"):
        convert()
    assert lmtui.load("model", threads=1).info.backend == "torch"
    assert cached() == set()


def test_an_architecture_that_llama_cpp_lacks_starts_no_process(saved, started):
    saved("opt", ffn_dim=32, word_embed_proj_dim=32)
    with pytest.raises(LmtuiError, match="does not know its architecture, OPTForCausalLM"):
        convert()
    assert started == []


def test_what_pytorch_cannot_run_is_used_with_a_warning_only_if_it_is_ours(saved, tmp_path):
    saved("llama")
    edit_json(tmp_path / "model/config.json", initializer_range="wide")
    for _ in range(2):
        with pytest.warns(LmtuiWarning, match="unchecked, because PyTorch cannot run it"):
            assert convert().deviation is None
    saved("granite")
    edit_json(tmp_path / "model/config.json", initializer_range="wide")
    with pytest.raises(LmtuiError, match="could not be checked"):
        convert()


@pytest.mark.parametrize("stage", ["Checking with PyTorch", "Converting", "Checking with llama"])
def test_cancelling_stops_the_children_and_leaves_no_file(saved, stage):
    def cancel(progress):
        if progress.label.startswith(stage):
            raise KeyboardInterrupt

    saved("granite")
    before = psutil.Process().children()
    with pytest.raises(KeyboardInterrupt):
        convert(report=cancel)
    assert psutil.Process().children() == before
    assert cached() == set()


def test_a_check_that_is_killed_from_outside_is_no_verdict(saved, monkeypatch):
    saved("llama")
    monkeypatch.setattr(
        "lmtui.backends.readings.CheckReading.of", lambda *_: os.kill(os.getpid(), signal.SIGKILL)
    )
    with pytest.raises(LmtuiError, match=r"SIGKILL.*memory"):
        convert()
    assert cached() == set()


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.filterwarnings("ignore:The model has no token")
@pytest.mark.parametrize("place", ["model", "elsewhere"])
def test_a_checkpoints_code_runs_only_with_the_flag(saved, tmp_path, monkeypatch, place):
    """Faced with a tokenizer that it does not know, the converter's DeepSeek trusts its code."""
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "m"))
    attention = {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 4, "v_head_dim": 8}
    saved("deepseek_v3", **attention, num_key_value_heads=4, qk_nope_head_dim=8)
    core = Tokenizer(models.Unigram([("<unk>", 0), ("a", -1), ("e", -1)], unk_id=0))
    core.save("model/tokenizer.json")
    ran, unpickled = tmp_path / "ran", tmp_path / "unpickled"
    Path(place).mkdir(exist_ok=True)
    Path(place, "own.py").write_text(f"open({str(ran)!r}, 'w').close()\n")
    own = "own.Own" if place == "model" else f"{tmp_path / place}--own.Own"
    settings = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": [own, own]}}
    Path("model/tokenizer_config.json").write_text(json.dumps(settings))
    Path("model/pytorch_model.bin").write_bytes(pickle.dumps(Touches(unpickled)))
    for trust in (False, True):
        with pytest.raises(LmtuiError, match="converter failed"):
            convert(trust_remote_code=trust)
        assert ran.exists() == trust
    assert not unpickled.exists()
