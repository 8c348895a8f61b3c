"""What this machine offers, found without importing an engine."""

import math
import os
import platform
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from lmtui.util.errors import LmtuiError, shortened

# NVML counts cards by their place on the bus, and CUDA must count them the same way.
os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")

MAX_THREADS = 8
"""Decoding is bound by memory, so more threads gain little and crowd a shared server."""

REINSTALL_TORCH = (
    "Install the build that suits this machine's driver: run `bin/setup --torch auto` here, or "
    "`uv pip install --reinstall-package torch --torch-backend auto 'torch==2.13.*'`."
)


def asked_threads() -> int | None:
    """Returns the number in LMTUI_THREADS, if that is set."""
    if not (text := os.environ.get("LMTUI_THREADS", "").strip()):
        return None
    if not (text.isdecimal() and len(text) <= 3 and 1 <= int(text) <= 512):
        raise LmtuiError(f"LMTUI_THREADS must be from 1 to 512, not {shortened(text)!r}.")
    return int(text)


def default_threads() -> int:
    """Returns the number in LMTUI_THREADS, or else that of the cores that we may use."""
    return asked_threads() or min(allowed_cores(), MAX_THREADS)


def allowed_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, int(min(allowed or 1, cpu_quota())))


def cpu_quota(
    cgroups: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")
) -> float:
    """Returns the tightest CPU quota, in cores, on our control group and those above it."""
    quotas = [math.inf]
    for line in own.read_text().splitlines() if own.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        path = Path(group.lstrip("/"))
        for level in (path, *path.parents):
            with suppress(OSError, ValueError):  # no such file, or a quota of "max"
                folder = cgroups / controllers / level
                quota, period = " ".join((folder / name).read_text() for name in files).split()
                if int(quota) > 0:
                    quotas.append(int(quota) / int(period))
    return min(quotas)


class Gpu(NamedTuple):
    device: str
    """Its name for PyTorch, which counts only the cards that we may use."""
    name: str
    free: int
    total: int
    load: int | None
    """Percent."""
    ours: int
    """The bytes that this process holds on it."""


def gpus() -> list[Gpu]:
    """Lists the NVIDIA cards that CUDA_VISIBLE_DEVICES permits, and takes no memory on them."""
    import pynvml

    cards: list[Gpu] = []
    with suppress(pynvml.NVMLError):  # no driver; or an unknown card, where CUDA too stops counting
        pynvml.nvmlInit()
        every = ",".join(map(str, range(pynvml.nvmlDeviceGetCount())))
        for name in os.environ.get("CUDA_VISIBLE_DEVICES", every).split(","):
            if (handle := _handle(pynvml, name.strip())) is None:
                break
            memory, load, ours = pynvml.nvmlDeviceGetMemoryInfo(handle), None, 0
            with suppress(pynvml.NVMLError):  # a slice of a card has no load of its own
                users = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
                ours = sum(user.usedGpuMemory or 0 for user in users if user.pid == os.getpid())
                load = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu
            title = pynvml.nvmlDeviceGetName(handle)
            cards.append(Gpu(f"cuda:{len(cards)}", title, memory.free, memory.total, load, ours))
    return cards


def has_gpu() -> bool:
    return platform.machine() == "arm64" if platform.system() == "Darwin" else bool(gpus())


def free_memory() -> int:
    import psutil

    return int(psutil.virtual_memory().available)


def memory_in_use(device: str) -> int:
    """Returns the bytes that this process holds on its GPUs, or in RAM if it uses none."""
    if device.startswith("cuda"):
        # In a container NVML knows us by another process id, and only PyTorch can tell.
        cuda = sys.modules["torch"].cuda
        reserved = sum(cuda.memory_reserved(index) for index in range(cuda.device_count()))
        return int(max(reserved, sum(card.ours for card in gpus())))
    import psutil

    return int(psutil.Process().memory_info().rss)


def _handle(pynvml: Any, name: str) -> Any:
    if name.isdigit():
        return pynvml.nvmlDeviceGetHandleByIndex(int(name))
    if name.startswith("GPU-"):  # the start of a UUID is enough
        cards = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return next((c for c in cards if pynvml.nvmlDeviceGetUUID(c).startswith(name)), None)
    return pynvml.nvmlDeviceGetHandleByUUID(name) if name.startswith("MIG-") else None
