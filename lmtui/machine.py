"""What this machine offers, found without importing an engine."""

import os
import platform
from contextlib import suppress
from pathlib import Path

MAX_THREADS = 8
"""Decoding is bound by memory, so more threads gain little and crowd a shared server."""


def default_threads() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min(allowed or 1, int(cpu_quota()), MAX_THREADS))


def cpu_quota(
    cgroups: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")
) -> float:
    """The tightest CPU quota, in cores, on our control group and those above it."""
    quotas = [float(MAX_THREADS)]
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


def has_gpu() -> bool:
    if platform.system() == "Darwin":
        return platform.machine() == "arm64"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    import pynvml

    try:
        pynvml.nvmlInit()
        return bool(pynvml.nvmlDeviceGetCount())
    except pynvml.NVMLError:
        return False
