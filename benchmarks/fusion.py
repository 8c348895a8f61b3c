"""The compiled decode step beside the eager one, on the CPU: python benchmarks/fusion.py MODEL...

For each model: whether it compiles with no graph break and gives the eager logits, its kernels in
one step, and its speed. It is compiled as for a GPU: in another process, then read from the cache
on disk. With --trace, the graphs run without generated code, which checks the first two in seconds.
"""

import statistics
import sys
from functools import partial
from time import perf_counter, sleep

import numpy as np
import torch
import torch._inductor.config

import lmtui
from lmtui.backends.pytorch.backend import TorchBackend
from lmtui.backends.pytorch.compilation import Compilation

ROUNDS, STEPS = 5, 24
torch._inductor.config.cpp.enable_kernel_profile = True  # the spawned process runs this too


def kernels(backend, ids):
    """The outermost operations of a step, without those that only make a view or allocate."""
    backend.reset()
    backend.logits(ids[:-1])
    with torch.profiler.profile() as profile:
        backend.logits(ids)
    return sum(computes(event) and not inside_another(event) for event in profile.events())


def computes(event):
    if not event.name.startswith("aten::"):
        return "cpp_fused" in event.name or event.name.startswith("mkldnn::")
    name = event.name.removeprefix("aten::")
    packet = getattr(torch.ops.aten, name)
    is_view = any(getattr(packet, overload).is_view for overload in packet.overloads())
    return not is_view and not name.startswith(("empty", "_unsafe_view", "resolve"))


def inside_another(event):
    parent = event.cpu_parent
    return parent is not None and (computes(parent) or inside_another(parent))


def speed(backend, ids):
    backend.reset()
    backend.logits(ids[:-STEPS])
    started = perf_counter()
    for length in range(len(ids) - STEPS + 1, len(ids) + 1):
        backend.logits(ids[:length])
    return STEPS / (perf_counter() - started)


def rows(backend, ids):
    """Steps, a rewind, a pass of several tokens and a batch."""
    texts = [ids[:30], ids[:31], ids[:32], [*ids[:20], 9], ids[:25]]
    steps = [backend.logits(text) for text in texts]
    return np.stack([*steps, *backend.logits_after(ids[:25], [[7], [8, 9], [7, 5, 6]])])


def compile_in_background(model):
    compilation, started = Compilation(model, TorchBackend), perf_counter()
    while compilation.is_running():
        sleep(0.1)
    if not compilation.is_cached:
        sys.exit("The background compilation failed.")
    return perf_counter() - started


def measure(name, is_tracing):
    ids = [10 + number * number % 37 for number in range(64)]
    eager = lmtui.load(name, backend="torch", device="cpu").runner.model.backend
    fused = type(eager)(eager.model)
    torch.compiler.reset()
    background = 0 if is_tracing else compile_in_background(eager.model)
    started = perf_counter()
    fused.capture(lambda step: step)
    fused.fuse(partial(torch.compile, backend="eager" if is_tracing else "inductor"))
    seconds = perf_counter() - started
    if fused.note:
        return fused.note
    error = np.abs(rows(eager, ids) - rows(fused, ids)).max()
    found = f"{background:.0f} s in the background, {seconds:.0f} s here, error {error:.0e}"
    if is_tracing:
        return found
    ratios = [speed(fused, ids) / speed(eager, ids) for _ in range(ROUNDS)]
    return (
        f"{found}, {kernels(fused, ids)} kernels for {kernels(eager, ids)}, "
        f"{statistics.median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})"
    )


if __name__ == "__main__":
    for name in (each for each in sys.argv[1:] if each != "--trace"):
        print(f"{name}: {measure(name, '--trace' in sys.argv)}", flush=True)
