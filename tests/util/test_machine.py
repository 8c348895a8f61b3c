import os
import sys
from types import SimpleNamespace

import pytest
from huggingface_hub import errors
from support import CAT, GPT2, run_lmtui

import lmtui
from lmtui import LmtuiError
from lmtui.util import machine
from lmtui.util.machine import Gpu

GB = 10**9
CARDS = [Gpu(f"cuda:{n}", "card", free * GB, 80 * GB, 0, 0) for n, free in enumerate((11, 41, 21))]


def test_only_permitted_cards_are_seen(monkeypatch):
    nvml = SimpleNamespace(
        NVMLError=KeyError,
        nvmlInit=lambda: None,
        nvmlDeviceGetCount=lambda: 3,
        nvmlDeviceGetHandleByIndex=dict(enumerate(CARDS)).__getitem__,
        nvmlDeviceGetMemoryInfo=lambda card: card,
        nvmlDeviceGetComputeRunningProcesses=lambda card: [],
        nvmlDeviceGetUtilizationRates=lambda card: SimpleNamespace(gpu=7),
        nvmlDeviceGetName=lambda card: card.device,
    )
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,0")
    assert [(card.device, card.name) for card in machine.gpus()] == [
        ("cuda:0", "cuda:2"),
        ("cuda:1", "cuda:0"),
    ]


def test_threads_follow_affinity_and_quota(tmp_path, monkeypatch):
    (tmp_path / "job").mkdir()
    (tmp_path / "job" / "cpu.max").write_text("200000 100000")
    (tmp_path / "own").write_text("0::/job/step")
    assert machine.cpu_quota(tmp_path, tmp_path / "own") == 2
    monkeypatch.setattr(machine, "cpu_quota", lambda: 64)
    for allowed, threads in ((1, 1), (96, 8)):
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid, n=allowed: range(n), raising=False)
        assert machine.default_threads() == threads


@pytest.mark.slow
def test_offline_and_without_pytorch(tmp_path, loaded):
    loaded(GPT2, "llama", "Q8_0")
    (tmp_path / "torch.py").write_text("raise ImportError('broken on purpose')")
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONPATH": str(tmp_path)}
    assert "floor" in run_lmtui("next", CAT, "-m", GPT2, env=environment).stdout
    refused = run_lmtui("next", CAT, "-m", GPT2, "-b", "torch", env=environment)
    assert refused.returncode == 2 and "--backend llama works" in refused.stderr


def test_a_gated_model(monkeypatch):
    def gated(*given, **named):
        raise errors.GatedRepoError.__new__(errors.GatedRepoError)

    monkeypatch.setattr("huggingface_hub.snapshot_download", gated)
    with pytest.raises(LmtuiError, match="is gated"):
        lmtui.load("owner/model")


def test_a_cache_that_cannot_be_written(fake, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    with pytest.raises(LmtuiError, match="XDG_CACHE_HOME"):
        lmtui.convert(fake)
