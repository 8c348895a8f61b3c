"""Perplexity on gpt2: the value, the speed beside plain transformers, and the memory.

python benchmarks/scoring.py WIKITEXT2_TEST_FILE [--all]
"""

import json
import math
import sys
import tempfile
from functools import partial
from pathlib import Path

from common import GPT2, LMTUI, show, timed

text, file = Path(sys.argv[1]).read_text("utf-8"), Path(tempfile.mkdtemp(), "text.txt")


def score(part, *flags):
    file.write_text(part, "utf-8")
    seconds, memory, output = timed(
        *LMTUI, "score", file, "-m", GPT2, "-b", "torch", "--json", *flags
    )
    result = json.loads(output)
    figures = f"{result['scored_tokens']:,} tokens, perplexity {result['perplexity']:.3f}"
    print(f"{figures}, {seconds:.0f} s, {memory:.0f} MB", flush=True)


def plain(model, ids):
    import torch

    total, done = 0.0, 1
    for begin in range(0, len(ids), 512):
        window = torch.tensor([ids[begin : begin + 1024]])
        labels = window.clone()
        labels[0, : done - begin] = -100
        with torch.inference_mode():
            total += float(model(window, labels=labels).loss) * int((labels[0, 1:] != -100).sum())
        if (done := begin + window.shape[1]) == len(ids):
            break
    return math.exp(total / (len(ids) - 1))


def beside_transformers(part):
    from transformers import AutoModelForCausalLM

    import lmtui
    from lmtui.bench.peers import alternate, rate

    ours, theirs = lmtui.load(GPT2, backend="torch"), AutoModelForCausalLM.from_pretrained(GPT2)
    ids = ours.tokenizer.encode(part)
    sides = (partial(ours.score, part), partial(plain, theirs, ids))
    show(alternate("scoring", "plain transformers", [partial(rate, s, len(ids)) for s in sides], 2))


if "--all" in sys.argv:
    score(text, "--window", 1024, "--stride", 1024)
else:
    score(text[:12_000])
    score(text[:120_000])
    beside_transformers(text[:12_000])
