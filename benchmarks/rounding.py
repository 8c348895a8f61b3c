"""How far llama.cpp's rounding moves the figures that lmtui draws as effects.

python benchmarks/rounding.py [QUANT] [MODEL]

The workbench's figures are set against the same engine's, read in other passes. The maps of heads
and of patching are set against PyTorch's at fp32, so their errors include the weights' rounding.
"""

import sys

import numpy as np
from common import SMOL

import lmtui
from lmtui.models.rounding import rounding

SHOTS = (
    "Review: A warm, clever film that earns every one of its tears.\nSentiment: positive\n\n"
    "Review: Two hours of noise, and not one idea among them.\nSentiment: negative\n\n"
    "Review: The cast is wasted on a script that goes nowhere.\nSentiment: negative\n\n"
    "Review: I left the cinema grinning, and went back the next day.\nSentiment: positive\n\n"
)
QUERIES = ("It is long.", "Not bad at all.", "Odd, but it grew on me.", "I have seen worse.")
NAMES = "When John and Mary went to the shops, {} gave the bag to"


def show(name, errors, allowed):
    errors = np.abs(errors)
    print(
        f"{name}: median {np.median(errors):.3f}, largest {errors.max():.3f} nats; "
        f"{np.sum(errors < allowed)} of {errors.size} are under the {allowed:.3f} allowed"
    )


def log_odds(model, query, cached):
    ids = model.tokenizer.encode(f"{SHOTS}Review: {query}\nSentiment:")
    labels = [model.tokenizer.encode_continuation(each) for each in (" positive", " negative")]
    model.runner.read_afresh(ids, cached)
    first, second = model.runner.logprobs([(ids + label, len(ids)) for label in labels])
    return first - second


def maps(options):
    inspector, pair = lmtui.inspect(options), {"answer": " Mary", "versus": " John"}
    clean, corrupt = NAMES.format("John"), NAMES.format("Mary")
    return inspector.heads(clean, **pair), inspector.patch(clean, corrupt, **pair)


quant, name = [*sys.argv[1:], *("Q8_0", SMOL)[len(sys.argv) - 1 :]]
with lmtui.load(name, backend="llama", quant=quant, context=512) as model:
    print(model.info.summary)
    readings = [[log_odds(model, query, cached) for cached in (1, 10, 60)] for query in QUERIES]
    show("A label's log-odds", np.ptp(readings, axis=1), rounding(model.info))
heads, patched = maps(lmtui.ModelOptions(model=name, backend="llama", quant=quant))
exact_heads, exact = maps(lmtui.ModelOptions(model=name, backend="torch", dtype="float32"))
show("Direct effects", np.subtract(heads.direct, exact_heads.direct), heads.rounding)
errors = np.subtract(patched.heads, patched.corrupt) - np.subtract(exact.heads, exact.corrupt)
show("Patched heads", errors, patched.rounding)
