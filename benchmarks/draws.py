"""How often a quantization changes a draw, beside how often it must. Give it a text file."""

import sys
from pathlib import Path

import numpy as np
from common import SMOL
from scipy.special import softmax

import lmtui
from lmtui.backends.noise import winner
from lmtui.backends.noise_key import NoiseKey

POSITIONS, SEEDS = 256, 100


def read(quant):
    """The distribution at each position, and its draw under each seed."""
    with lmtui.load(SMOL, backend="llama", quant=quant) as model:
        ids = model.tokenizer.encode(Path(sys.argv[1]).read_text("utf-8")[:10_000])[:POSITIONS]
        rows = np.concatenate([block.numpy() for block in model.local.backend.rows(ids, 1)])
    shares, tokens = softmax(rows, axis=1), np.arange(rows.shape[1])
    draws = [
        [winner(NoiseKey(seed, 0, place), tokens, p, p.argmax()) for seed in range(SEEDS)]
        for place, p in enumerate(shares)
    ]
    return shares, np.array(draws)


exact, exact_draws = read("F16")
for quant in ("Q8_0", "Q4_K_M"):
    rounded, draws = read(quant)
    least, moved = np.abs(exact - rounded).sum(axis=1).mean() / 2, (draws != exact_draws).mean()
    print(f"F16 and {quant}: {moved:.1%} differ, {least:.1%} must; {moved / least:.2f}x")
