"""`lmtui bench gpu`: the GPU path's logits against plain passes, then its speed."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from lmtui.bench.budget import BenchRow, BenchTrial, run_within
from lmtui.util import machine
from lmtui.util.errors import LmtuiError, needing
from lmtui.util.progress import Report

SECONDS = 460
"""With starting and clearing up, that is within eight minutes."""
HEADER = f"| {'Row':<34} | Status  | {'Result':<52} | Target on an H100 |\n|---|---|---|---|"


def examine(device: str | None, report: Report) -> Iterator[BenchRow]:
    with tempfile.TemporaryDirectory(prefix="lmtui-bench-", ignore_cleanup_errors=True) as scratch:
        yield from run_within(SECONDS, partial(plan, device, Path(scratch)), report)


def as_markdown(row: BenchRow) -> str:
    status = "FAILED" if row.status == "failed" else row.status
    result = row.result.replace("|", "\\|")
    return f"| {row.name:<34} | {status:<7} | {result:<52} | {row.target:<17} |"


def plan(wanted: str | None, scratch: Path) -> list[BenchTrial]:
    with needing("torch"):
        import torch
        import transformers

        from lmtui.backends.pytorch.placement import candidate_devices
        from lmtui.bench.gpu_trials import GpuBench
    cards = [each for each in candidate_devices(wanted) if each.startswith("cuda")]
    if not cards:
        raise LmtuiError("PyTorch sees no CUDA card here. `lmtui doctor` says why.")
    free = {card.device: card.free for card in machine.gpus()}
    device = max(cards, key=lambda each: free.get(each, 0))
    torch.cuda.set_device(device)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return GpuBench(device, scratch).trials()
