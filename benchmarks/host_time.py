"""Python's time for a token, at 512 tokens of text and at 16,000: python benchmarks/host_time.py

It runs the path that a GPU takes, from the runner through the captured step to the device's
sampler. A replay costs nothing here: it returns the same few logits at once. So what is left is the
host's own work, in CPU time.
"""

import gc
import random
import statistics
import sys
import tempfile
from itertools import islice
from pathlib import Path
from time import process_time

import numpy as np
import torch

from lmtui.backends import control_vector
from lmtui.backends.intervention import Intervention
from lmtui.backends.pytorch import rows
from lmtui.bench.random_models import random_model, runner_for
from lmtui.decoding.request import Request
from lmtui.decoding.settings import Settings

ROUNDS = int(sys.argv[1]) if sys.argv[1:] else 9
LENGTHS, VOCABULARY, TOKENS = (512, 16_000), 256, 128
SHAPE = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1}
SHAPE |= {"num_hidden_layers": 2, "vocab_size": VOCABULARY, "max_position_embeddings": 65_536}
CASES = {  # how many answers, and whether they share their prompt
    "one answer": (1, True),
    "with drafts": (1, True),
    "steered, with its baseline": (1, True),
    "32 answers to one prompt": (32, True),
    "8 prompts that share nothing": (8, False),
}


def stream(case, length, folder):
    """Returns a function that gives the seconds for each of the next tokens."""
    count, is_shared = CASES[case]
    model = random_model("llama", SHAPE, "cpu", torch.float32)
    runner = runner_for(model, "captured", speculates=case == "with drafts")
    backend, logits, fields = runner.model.backend, torch.randn(32, VOCABULARY), {}
    backend.chunk, backends = 1024, [backend]
    chance = random.Random(0)
    texts = [chance.choices(range(VOCABULARY), k=length // count) for _ in range(count)]
    if is_shared:
        texts = [chance.choices(range(VOCABULARY), k=length)] * count
    if case == "with drafts":
        logits[:, 10], texts = 99, [[10] * length]
    if case.startswith("steered"):
        vector = control_vector.ControlVector({2: np.ones(16, np.float32)}, backend.target)
        (path := folder / "vector.gguf").write_bytes(control_vector.encode(vector))
        fields = {"intervention": Intervention.of({path: 1}), "unsteered": True}
        backends.append(backend.forked(adapter=True))
    for each in backends:
        each.captured.recorder = lambda step: lambda: logits
        each.captured.forget()
    settings = Settings(seed=0, top_p=0.95, max_tokens=20_000)
    events = runner.generate(
        [Request.after(ids, settings.next_seed(by=at), **fields) for at, ids in enumerate(texts)]
    )
    list(islice(events, 8 * count + TOKENS))

    def seconds():
        started = process_time()
        list(islice(events, TOKENS))
        return (process_time() - started) / TOKENS

    return seconds


torch.set_num_threads(1)
rows.SAMPLING_DEVICES = ("cpu",)
gc.set_threshold(100_000)  # as the command does
print("| Work | At 512 tokens | At 16,000 | Ratio |\n|---|---|---|---|")
for name in CASES:
    with tempfile.TemporaryDirectory() as scratch:
        sides = [stream(name, length, Path(scratch)) for length in LENGTHS]
        times = [[side() for side in sides] for _ in range(ROUNDS)]
    ratios = [long / short for short, long in times]
    short, long = (1000 * statistics.median(side) for side in zip(*times, strict=True))
    print(
        f"| {name} | {short:.2f} ms | {long:.2f} ms | "
        f"{statistics.median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f}) |",
        flush=True,
    )
