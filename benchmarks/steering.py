"""What a steering vector costs decoding on each backend, and how far the two backends agree."""

import tempfile
from functools import partial
from pathlib import Path

from common import SMOL, show

import lmtui
from lmtui.bench.peers import alternate

PROMPT, ROUNDS = "Describe a walk in the park.", 9
VECTOR = Path(tempfile.mkdtemp(), "mood.gguf")


def speed(model, tokens, steer):
    *_, done = model.generate(PROMPT, seed=1, max_tokens=tokens, ban=(0, 2), steer=steer)
    return done.tokens_per_s


lmtui.vector("mood", VECTOR, SMOL)
odds = []
for backend, tokens in (("llama", 48), ("torch", 20)):
    with lmtui.load(SMOL, backend=backend, quant="F16", speculation=False) as model:
        odds.append({each.id: each.p for each in model.next(PROMPT, steer=VECTOR).candidates})
        sides = partial(speed, model, tokens, {VECTOR: 0.5}), partial(speed, model, tokens, ())
        show(alternate(f"{backend}, steered", "unsteered", sides, ROUNDS))
gap = max(abs(p - odds[1][token]) for token, p in odds[0].items() if token in odds[1])
print(f"steered probabilities agree within {gap:.1e}")
