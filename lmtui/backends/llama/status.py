"""Whether llama.cpp is installed or compiling, and what to do if it is neither.

All of it is read from files, so any process can follow a compile that another one runs.
"""

import fcntl
import importlib
import os
import re
import shlex
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from lmtui.backends.llama.archive import VERSION
from lmtui.util import paths
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Progress, Report

COMMAND = "`lmtui install-llama`"
APP_COMMAND = "/install-llama"

_NINJA_STEP = re.compile(rb"^ *\[(\d+)/(\d+)\] ", re.MULTILINE)
_COMPILERS = {
    "apt": "sudo apt install build-essential",
    "dnf": "sudo dnf install gcc-c++",
    "xcode-select": "xcode-select --install",
}


class LlamaStatus(Struct, frozen=True):
    """Whether the llama.cpp backend can run."""

    state: Literal["ready", "compiling", "missing", "failed"]
    version: str | None = None
    """The release of llama-cpp-python that is installed."""
    done: int = 0
    """The steps of the compile that are done."""
    total: int = 0
    """All of its steps, or zero until they are known."""
    cause: str = ""
    """Why the last compile failed."""

    @property
    def percent(self) -> int:
        return 100 * self.done // self.total if self.total else 0

    @property
    def problem(self) -> str:
        """Why it cannot run, as a sentence."""
        if self.state == "compiling":
            return "llama.cpp is still compiling."
        if self.state == "failed":
            return f"llama.cpp could not be installed: {self.cause.rstrip('.')}."
        if self.version:
            return f"lmtui needs llama-cpp-python {VERSION}, and finds {self.version}."
        return "llama.cpp is not installed."

    def remedy(self, command: str = COMMAND) -> str:
        if self.state == "compiling":
            return "The switch works as soon as that ends."
        if not has_compiler():
            ways = (f" (`{way}`)" for tool, way in _COMPILERS.items() if shutil.which(tool))
            return f"Install a C++ compiler{next(ways, '')}, and run {command}."
        if self.state == "failed":
            return f"See {log_file()}, and run {command} to try again."
        return f"Run {command}, which takes a few minutes."

    def check(self, command: str = COMMAND) -> None:
        if self.state != "ready":
            raise LmtuiError(f"{self.problem} {self.remedy(command)}")


def llama_status() -> LlamaStatus:
    """Returns whether the llama.cpp backend can run, or how far its compile has come."""
    is_busy = is_compiling()  # first, or a compile that ends just now would pass for missing
    version = installed_version()
    if is_busy:
        progress = compile_progress()
        return LlamaStatus("compiling", version, progress.done, progress.total)
    if version == VERSION:
        return LlamaStatus("ready", version)
    with suppress(OSError):
        return LlamaStatus("failed", version, cause=failure_file().read_text(errors="replace"))
    return LlamaStatus("missing", version)


def require_llama(report: Report) -> None:
    """Waits for a compile that is running, and refuses with the remedy if llama.cpp is missing."""
    while (status := llama_status()).state == "compiling":
        report(compile_progress())
        time.sleep(0.2)
    status.check()


def compile_progress() -> Progress:
    """Reads the progress from the log, in which a resumed compile counts only what is left."""
    done = total = 0
    with suppress(OSError):
        for step, steps in _NINJA_STEP.findall(log_file().read_bytes()):
            total = max(total, int(steps))
            done = total - int(steps) + int(step)
    return Progress("Compiling llama.cpp", done, total, "steps")


def on_pytorch_warning(status: LlamaStatus) -> str:
    """Returns what a result says if its model would have run on llama.cpp."""
    told = f"This runs unquantized on PyTorch, because {status.problem}"
    return told if status.state == "compiling" else f"{told} {status.remedy()}"


def installed_version() -> str | None:
    """Returns the release of llama-cpp-python. Any but ours would misread llama.cpp's structs."""
    from importlib import metadata  # slow to import

    try:
        version = metadata.version("llama-cpp-python")
    except metadata.PackageNotFoundError:
        return None
    if "llama_cpp" not in sys.modules:
        importlib.invalidate_caches()  # it may be newer than this process
    return version and version.partition("+")[0]


def is_compiling() -> bool:
    """Probes the compile's lock with a shared one, so that two who ask never see each other."""
    try:
        with lock_file().open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def has_compiler() -> bool:
    names = shlex.split(os.environ.get("CXX", ""))[:1] or ["c++", "g++", "clang++"]
    return any(map(shutil.which, names))


def build_dir() -> Path:
    return paths.environment_dir() / f"build-{VERSION}"


def lock_file() -> Path:
    return build_dir() / "lock"


def log_file() -> Path:
    return build_dir() / "log"


def failure_file() -> Path:
    return build_dir() / "failure"
