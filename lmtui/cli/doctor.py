"""`lmtui doctor`, which gives a remedy for each problem of this machine, and `install-llama`."""

import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import click
from msgspec import Struct

import lmtui
from lmtui.backends.llama.status import llama_status
from lmtui.cli import options as flags
from lmtui.cli.output import add_row, reporting, show, show_json, table
from lmtui.util import machine, paths
from lmtui.util.config import read_config
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import file_size

_TORCH = (
    "import torch, transformers as t; "
    "print(torch.__version__, 'with transformers', t.__version__, '- CUDA', torch.version.cuda)",
    "Run `pip install torch transformers`. Until then, use --backend llama.",
)
_LLAMA = (
    "import llama_cpp as l; print(l.__version__, *(f.split('=')[0].split(':')[-1].strip() "
    "for f in l.llama_print_system_info().decode().split('|')))",
    "Run `lmtui install-llama --rebuild` on this machine. Until then, use --backend torch.",
)
_CUDA = (
    "import torch; ones = torch.ones(8, 8, device='cuda'); assert (ones @ ones).sum() == 512; "
    "print('starts, and runs a matrix product')",
    machine.REINSTALL_TORCH,
)
_LITTLE_SPACE = 2_000_000_000


class Finding(Struct, frozen=True):
    topic: str
    found: str
    remedy: str | None = None


@click.command()
@flags.json_flag
def doctor(as_json: bool) -> None:
    """Check the libraries, GPUs, terminal and folders."""
    findings = list(examine())
    if as_json:
        show_json({"findings": findings})
        return
    listing = table("", "check", "found")
    for each in findings:
        add_row(
            listing,
            "!" if each.remedy else "ok",
            each.topic,
            f"{each.found}\n{each.remedy or ''}".strip(),
        )
    show(listing)


@click.command("install-llama")
@click.option("--rebuild", is_flag=True, help="Compile it again, even if it is installed.")
@flags.json_flag
def install_llama(rebuild: bool, as_json: bool) -> None:
    """Compile llama.cpp for this CPU, or wait for the compile that is running."""
    with reporting() as report:
        status = lmtui.install_llama(rebuild=rebuild, report=report)
    if as_json:
        show_json(status)
    else:
        show(f"llama.cpp is ready (llama-cpp-python {status.version}).")


def examine() -> Iterator[Finding]:
    yield Finding("lmtui", f"{metadata.version('lmtui')} on Python {platform.python_version()}")
    yield _engine("PyTorch", *_TORCH)
    if (llama := llama_status()).state == "ready":
        yield _engine("llama.cpp", *_LLAMA)
    else:
        yield Finding("llama.cpp", llama.problem, llama.remedy())
    cores = f"{machine.default_threads()} threads of {os.cpu_count()}"
    yield Finding("CPU", f"{platform.machine()}, {cores}, {file_size(machine.free_memory())} free")
    for card in (cards := machine.gpus()):
        yield Finding(
            card.device,
            f"{card.name}, {file_size(card.free)} of {file_size(card.total)} free",
        )
    if cards:
        yield _engine("CUDA", *_CUDA)
    else:
        hidden = "CUDA_VISIBLE_DEVICES" in os.environ
        yield Finding("GPU", "no NVIDIA card", "Check CUDA_VISIBLE_DEVICES." if hidden else None)
    yield from _terminal()
    try:
        read_config()
        yield Finding("config", str(paths.config_file()))
    except LmtuiError as error:
        yield Finding("config", str(error), "Mend that file, or move it away.")
    from huggingface_hub.constants import HF_HUB_CACHE

    yield _folder("sessions", paths.sessions_dir(), "XDG_DATA_HOME")
    yield _folder("GGUF cache", paths.gguf_dir(), "XDG_CACHE_HOME")
    yield _folder("downloads", Path(HF_HUB_CACHE), "HF_HOME")


def _engine(name: str, code: str, remedy: str) -> Finding:
    """Tries an engine in a process of its own, since a build for another CPU dies on import."""
    done = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
        return Finding(name, f"does not load: {cause}", remedy)
    return Finding(name, done.stdout.strip())


def _terminal() -> Iterator[Finding]:
    term, (columns, rows) = os.environ.get("TERM", "unknown"), shutil.get_terminal_size()
    if os.environ.get("COLORTERM") in ("truecolor", "24bit"):
        colours = "true colour"
    else:
        colours = "256 colours" if "256" in term else "16 colours"
    inside = "".join(
        f", {n}" for n, v in (("tmux", "TMUX"), ("SSH", "SSH_CONNECTION")) if v in os.environ
    )
    small = "Make it at least 60×20." if columns < 60 or rows < 20 else None
    yield Finding("terminal", f"{term}, {columns}×{rows}, {colours}{inside}", small)
    narrow = "Set LANG=C.UTF-8, or use --ascii." if sys.stdout.encoding != "utf-8" else None
    yield Finding("encoding", sys.stdout.encoding, narrow)


def _folder(topic: str, path: Path, variable: str) -> Finding:
    nearest = next(each for each in (path, *path.parents) if os.path.exists(each))  # noqa: PTH110
    free, remedy = shutil.disk_usage(nearest).free, None
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        remedy = f"It cannot be written. Point {variable} at another folder."
    elif free < _LITTLE_SPACE:
        remedy = f"Space is short. Run `lmtui cache --clear`, or point {variable} at another disk."
    return Finding(topic, f"{path}, {file_size(free)} free", remedy)
