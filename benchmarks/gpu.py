"""Checks the captured decode step against eager, and times it. The weights are random.

PYTHONPATH=. python benchmarks/gpu.py [--cpu]

It needs torch, transformers, numpy and msgspec: no network, llama.cpp or Textual.
With --cpu it runs tiny shapes, which checks the script and measures nothing of use.
"""

import sys
from functools import partial

import numpy as np
import torch
from common import show
from torch.fx.experimental.proxy_tensor import make_fx
from transformers import AutoModelForCausalLM, LlamaConfig

from lmtui.backends.pytorch.backend import TorchBackend
from lmtui.backends.pytorch.capture import cuda_graph
from lmtui.backends.rows import Rows
from lmtui.bench.peers import transformers_generate
from lmtui.bench.timing import alternate, rate
from lmtui.decoding.processors import Position
from lmtui.decoding.sampler import Distribution
from lmtui.decoding.settings import Settings

DEVICE = "cpu" if "--cpu" in sys.argv else "cuda"
# width, feed-forward, layers, heads, KV heads, vocabulary
SHAPES = {"1B": (2048, 8192, 16, 32, 8, 128_256), "8B": (4096, 14_336, 32, 32, 8, 128_256)}
if DEVICE == "cpu":
    SHAPES = {"tiny": (64, 128, 2, 4, 2, 1000)}
PROMPT, TOKENS = list(range(100, 132)), 128


class Numbers:
    """A tokenizer that spells each id as its number."""

    def __init__(self, size):
        self.size = size

    def piece(self, token):
        return str(token).encode()


def build(shape):
    names = (
        "hidden_size intermediate_size num_hidden_layers num_attention_heads "
        "num_key_value_heads vocab_size"
    )
    config = LlamaConfig(
        **dict(zip(names.split(), shape, strict=True)), max_position_embeddings=4096
    )
    with torch.device(DEVICE):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    model.lm_head.weight.data *= 4  # or else every token is as likely as any other, unlike text
    return model


def bandwidth():
    source = torch.ones(2**30 if DEVICE == "cuda" else 2**20, dtype=torch.bfloat16, device=DEVICE)
    return max(
        rate(lambda: [source.sum() for _ in range(10)][-1].item(), 20 * len(source))
        for _ in range(3)
    )


def largest_divergence(fast, eager):
    """Over steps that outgrow the cache, then a rewind and a branch."""
    ids, worst = list(range(100, 370)), 0.0
    for text in [*(ids[:n] for n in range(250, 270)), [*ids[:255], 7], [*ids[:255], 7, 8]]:
        first, second = (Rows(np.array(each.logits(text))[None]) for each in (eager, fast))
        worst = max(worst, *second.divergence_from(first.log_softmax()))
    return worst


def decode(backend, sampling=True):
    ids, settings = list(PROMPT), Settings(top_p=0.95, seed=1)
    backend.reset()
    for _ in range(TOKENS):
        row, token = backend.logits(ids), 5
        if sampling:
            distribution = Distribution(row, Position(settings, Numbers(len(row)), ids))
            distribution.predict(10, token := distribution.draw())
        ids.append(token)


memory_speed = bandwidth()
print(
    f"{torch.cuda.get_device_name() if DEVICE == 'cuda' else DEVICE}: {memory_speed / 1e9:.0f} GB/s"
)
for name, shape in SHAPES.items():
    model = build(shape)
    fast = TorchBackend(model)
    fast.capture(cuda_graph if DEVICE == "cuda" else lambda step: make_fx(step)())
    print(
        f"{name}: {fast.note or 'captured'}; KL from eager "
        f"{largest_divergence(fast, TorchBackend(model)):.1e}"
    )
    runs = (partial(decode, fast), partial(transformers_generate, model, PROMPT, TOKENS))
    show(result := alternate(name, "generate", [partial(rate, run, TOKENS) for run in runs], 3))
    read = fast.weight_bytes - model.get_input_embeddings().weight.nbytes
    bare = rate(partial(decode, fast, sampling=False), TOKENS)
    print(
        f"  {result.ours * read / memory_speed:.0%} of bandwidth; "
        f"sampler {1 - result.ours / bare:.0%} of a step"
    )
    fast.close()
    del model, runs
