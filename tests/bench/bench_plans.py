"""Plans for `lmtui bench gpu` that need no card. Its other process imports them from here."""

import os
import sys
import time
from pathlib import Path

from lmtui.bench.budget import BenchFinding, BenchTrial
from lmtui.util.errors import LmtuiError

ABSENT = ("llama_cpp", "textual", "gguf", "bs4", "jsonschema", "llguidance", "openpyxl", "tomlkit")
ABSENT += ("starlette", "uvicorn", "referencing", "datasets", "bitsandbytes", "lm_eval")
"""What a machine that was set up only for PyTorch lacks."""


def mixed(*_):
    def pid():
        print("a library's chatter")
        return BenchFinding("fine", {"pid": os.getpid()})

    return [
        BenchTrial("first", 0, pid, "75%"),
        BenchTrial("same process", 0, pid),
        BenchTrial("raises", 0, lambda: 1 / 0),
        BenchTrial("fresh process", 0, pid),
        BenchTrial("crashes", 0, lambda: os._exit(7)),
        BenchTrial("too long to start", 10_000, pid),
        BenchTrial("last", 0, pid),
    ]


def hanging(*_):
    return [BenchTrial(name, 0, lambda: time.sleep(1000)) for name in ("hangs", "never starts")]


def passing(*_):
    return [
        BenchTrial("a | b", 0, lambda: BenchFinding("a | b")),
        BenchTrial("large", 10_000, None),
    ]


def refusing(*_):
    raise LmtuiError("No card.")


def tiny(_, scratch):
    """The real rows, on the CPU, with small shapes and without the libraries in `ABSENT`."""
    assert not sys.modules.keys() & set(ABSENT)
    sys.modules.update(dict.fromkeys(ABSENT))
    os.environ["HF_HUB_OFFLINE"] = "1"
    import torch

    from lmtui.bench import gpu_checks, gpu_trials, gpu_tuning

    torch.compile = lambda function=None, **_: function or (lambda each: each)
    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "vocab_size": 300}
    gpu_trials.TIMED["8B"] |= {"hidden_size": 2**17}  # which fits nowhere
    gpu_trials.TIMED["1B"] |= small | {"num_attention_heads": 2, "num_key_value_heads": 1}
    gpu_trials.SHORT, gpu_trials.LONG, gpu_trials.TOKENS, gpu_trials.ROUNDS = 20, 300, 3, 1
    gpu_trials.CHECKED = {"llama": None}
    gpu_checks.CHECKED["llama"] |= small | {"head_dim": 8, "max_position_embeddings": 280}
    gpu_checks.choose_dtype = lambda device: torch.bfloat16
    gpu_tuning.ROW_TOKENS, gpu_tuning.STEPS = 16, 2
    return gpu_trials.GpuBench("cpu", Path(scratch)).trials()
