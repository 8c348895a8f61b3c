"""What flash attention, threads and the batch size do to llama.cpp's speed, beside our defaults."""

from functools import partial

import llama_cpp
from common import SMOL, show

import lmtui
from lmtui.bench.peers import alternate, rate
from lmtui.util.machine import default_threads

PATH, IDS, THREADS = lmtui.convert(SMOL).path, list(range(1000, 1512)), default_threads()
CHANGES = {
    "no flash attention": {"flash": False},
    "half the threads": {"threads": max(1, THREADS // 2)},
    "twice the threads": {"threads": 2 * THREADS},
    "batches of 32": {"batch": 32},
    "batches of 512": {"batch": 512},
}


def engine(flash=True, threads=THREADS, batch=128):
    return llama_cpp.Llama(
        str(PATH),
        n_ctx=1024,
        flash_attn=flash,
        n_threads=threads,
        n_threads_batch=threads,
        n_batch=batch,
        n_ubatch=batch,
        verbose=False,
    )


def prefill(llama):
    llama.reset()
    return rate(partial(llama.eval, IDS), len(IDS))


def decode(llama):
    llama.n_tokens = len(IDS)
    return rate(lambda: [llama.eval([token]) for token in IDS[:32]], 32)


default = engine()
for name, change in CHANGES.items():
    other = engine(**change)
    for work in (prefill, decode):
        sides = (partial(work, other), partial(work, default))
        show(alternate(f"{name}, {work.__name__}", "the default", sides, 3))
