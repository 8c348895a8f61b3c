"""nanoGPT's CPU recipe beside a plain PyTorch loop on the same model.

python benchmarks/pretraining.py TEXT causal|masked    the whole recipe, and its validation loss
python benchmarks/pretraining.py TEXT speed            200 steps of each, in turn
"""

import sys
import tempfile
from functools import partial
from pathlib import Path
from time import perf_counter

import torch
from common import show
from transformers import AutoConfig, AutoModelForCausalLM

import lmtui
from lmtui.bench.peers import alternate, rate

STEPS = 200


def ours(text, **recipe):
    return lmtui.pretrain(text, tempfile.mkdtemp(), **recipe)


def our_steps(text):
    """From the first step to the last, with the checkpoints that 2,000 steps would have there."""
    times = {}

    def note(progress):
        if progress.unit == "steps":
            times[progress.done] = perf_counter()
            if progress.done == 100 + STEPS:
                raise InterruptedError

    try:
        ours(text, report=note)
    except InterruptedError:
        return STEPS / (times[100 + STEPS] - times[100])


def plain_steps(config, ids):
    model = AutoModelForCausalLM.from_config(config).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, (0.9, 0.99), weight_decay=0.1)

    def loop():
        for _ in range(STEPS):
            starts = torch.randint(len(ids) - 65, (12,))
            batch = torch.stack([ids[start : start + 65] for start in starts])
            logits = model(batch[:, :-1]).logits
            torch.nn.functional.cross_entropy(
                logits.flatten(0, 1), batch[:, 1:].flatten()
            ).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()

    return rate(loop, STEPS)


def main(path, work):
    text = Path(path).read_text("utf-8")
    if work != "speed":
        done = ours(text, objective=work)
        print(f"loss {done.validation_loss:.3f}, accuracy {done.accuracy:.1%}; {done.setup}")
        return
    config = AutoConfig.from_pretrained(ours(text, steps=1).path)
    numbers = {character: at for at, character in enumerate(sorted(set(text)))}
    ids = torch.tensor([numbers[character] for character in text])
    sides = partial(our_steps, text), partial(plain_steps, config, ids)
    show(alternate("pretraining", "a plain loop", sides, 2))


main(*sys.argv[1:])
