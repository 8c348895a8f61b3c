"""Compiling llama.cpp for this CPU and installing it, in the foreground or the background.

One process at a time compiles, in a folder that lasts, so a compile that is cut off goes on.
bin/setup runs this module while the other libraries download, so it may import none of them.
"""

import fcntl
import hashlib
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from lmtui.backends.llama import archive, status
from lmtui.backends.llama.status import LlamaStatus, llama_status
from lmtui.util import paths, storage
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Progress, Report, ignore

_SETUP_LOCK = ".setup-lock"
"""In the environment. bin/setup holds it while it installs the other libraries."""
_LIBRARIES = ("diskcache>=5.6.1",)
"""What llama-cpp-python imports, apart from lmtui's own libraries."""
_LEAN = 'set(LLAMA_BUILD_COMMON OFF CACHE BOOL "" FORCE)\n'
"""The package forces its 'common' library on, so a plain -D cannot switch it off."""
_CAUSE = re.compile(r"\berror\b.*:|Killed|No space left", re.IGNORECASE)


class _CutOffError(LmtuiError):
    """Something stopped the compile, which is no failure of its own."""


def install(report: Report = ignore, rebuild: bool = False) -> LlamaStatus:
    """Installs llama.cpp unless it is there. A compile in the background is taken over, since its
    low priority could keep us waiting for ever on a busy machine."""
    if rebuild or llama_status().state != "ready":
        _check_writable()
        while (lock := _take_lock()) is None:
            storage.write_bytes(_takeover_file(), b"")
            report(status.compile_progress())
            time.sleep(0.1)
        with lock:
            if rebuild or status.installed_version() != archive.VERSION:
                _install(lock, report, rebuild)
    return llama_status()


def start_in_background() -> None:
    """Starts installing at low priority, in a process that outlives this one."""
    if llama_status().state in ("ready", "compiling"):
        return
    _check_writable()
    if not _can_install():
        llama_status().check()
    while (lock := _take_lock()) is None:
        if status.is_compiling():
            return
    storage.remove(_takeover_file())
    with lock, storage.writing(status.log_file()), status.log_file().open("ab") as log:
        subprocess.Popen(
            [sys.executable, "-m", "lmtui.backends.llama.building", str(lock.descriptor)],
            cwd=Path(__file__).parents[3],  # under bin/setup, lmtui itself is not installed yet
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock.descriptor],
            start_new_session=True,
        )


def install_if_compiled() -> None:
    """Starts installing a wheel that pip finished after the process that ran it was killed."""
    if llama_status().state == "missing" and _wheel_in(_objects_dir()):
        start_in_background()


def _check_writable() -> None:
    if not os.access(sys.prefix, os.W_OK):
        raise LmtuiError(
            f"llama.cpp cannot be installed in {sys.prefix}, which is read-only. Ask its owner to "
            f"run {status.COMMAND}, or install lmtui in a virtual environment of your own."
        )


def _take_lock() -> storage.Lock | None:
    with storage.writing(status.lock_file()):
        return storage.Lock.take(status.lock_file(), create=True)


def _can_install() -> bool:
    return status.has_compiler() or bool(_wheel_in(_wheel_cache()))


def _install(lock: storage.Lock, report: Report, rebuild: bool = False) -> None:
    """Installs the wheel that was made for this machine, or else makes it. A failure is kept."""
    cached = None if rebuild else _wheel_in(_wheel_cache())
    if not cached and not status.has_compiler():
        raise LmtuiError(f"llama.cpp cannot be compiled here. {LlamaStatus('missing').remedy()}")
    storage.remove(status.failure_file())
    try:
        source = archive.unpacked_archive(report)  # the converter needs it too
        with storage.writing(status.build_dir()):
            wheel = cached or _compile(source, lock, report)
            report(Progress("Installing llama.cpp"))
            with suppress(FileNotFoundError), Path(sys.prefix, _SETUP_LOCK).open("rb") as setup:
                fcntl.flock(setup, fcntl.LOCK_SH)
            _pip(["install", *_LIBRARIES], lock, ignore)
            _pip(["install", "--no-deps", "--force-reinstall", str(wheel)], lock, ignore)
    except _CutOffError:
        raise
    except LmtuiError as error:
        with suppress(LmtuiError):
            storage.write_text(status.failure_file(), str(error))
        failed = LlamaStatus("failed", cause=str(error))
        raise LmtuiError(f"{failed.problem} {failed.remedy()}") from error
    with suppress(LmtuiError):
        storage.copy_file(wheel, _wheel_cache() / wheel.name)
    shutil.rmtree(_objects_dir(), ignore_errors=True)
    storage.remove(status.log_file())  # or its steps would count in the next compile


def _compile(source: Path, lock: storage.Lock, report: Report) -> Path:
    folder, lean = _objects_dir(), status.build_dir() / "lean.cmake"
    lean.write_text(_LEAN)
    shutil.rmtree(source / "llama_cpp" / "lib", ignore_errors=True)  # an earlier compile's copies
    settings = {
        "build-dir": folder / "cmake",
        "cmake.define.LLAVA_BUILD": "OFF",
        "cmake.define.CMAKE_PROJECT_INCLUDE": lean,
    }
    options = [f"--config-settings={name}={value}" for name, value in settings.items()]
    _pip(["wheel", "-v", "--no-deps", f"--wheel-dir={folder}", *options, str(source)], lock, report)
    return next(folder.glob("*.whl"))


def _pip(arguments: list[str], lock: storage.Lock, report: Report) -> None:
    """Runs pip into the log. It shares the lock, which so lasts even if only we are killed."""
    variables = {
        "NINJA_STATUS": "[%f/%t] ",
        "GIT_CEILING_DIRECTORIES": str(paths.environment_dir()),  # or lmtui's commit is built in
    }
    with status.log_file().open("a+b") as log:
        start = log.tell()
        with subprocess.Popen(
            [*archive.PIP, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=os.environ | variables,
            pass_fds=[lock.descriptor],
            process_group=0,
        ) as pip:
            try:
                while pip.poll() is None:
                    report(status.compile_progress())
                    time.sleep(0.1)
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(pip.pid, signal.SIGTERM)
        log.seek(start)
        output = log.read().decode(errors="replace")
    if pip.returncode < 0 or "interrupted by user" in output:
        raise _CutOffError(f"The compile was stopped. {status.COMMAND} goes on from there.")
    if pip.returncode:
        lines = [line.strip() for line in output.splitlines() if line.strip()] or ["pip failed"]
        raise LmtuiError(next(filter(_CAUSE.search, lines), lines[-1])[-160:])


def _machine_key() -> str:
    """Names what a compiled file depends on, since the nodes of a cluster share their folders."""
    cpu = platform.processor()
    with suppress(OSError):
        described = Path("/proc/cpuinfo").read_text()
        cpu = " ".join(re.findall(r"^(?:flags|Features).*", described, re.MULTILINE)[:1])
    names = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "CMAKE_ARGS")
    facts = [archive.VERSION, platform.machine(), platform.libc_ver(), cpu, *map(os.getenv, names)]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]


def _objects_dir() -> Path:
    return status.build_dir() / _machine_key()


def _wheel_cache() -> Path:
    """Returns the folder whose wheel spares this user's other environments the compile."""
    return paths.sources_dir() / f"wheel-{_machine_key()}"


def _wheel_in(folder: Path) -> Path | None:
    return next(folder.glob("*.whl"), None)


def _has_failed_to_compile() -> bool:
    """Returns whether the last try failed in a way that would repeat. A download may go better."""
    return llama_status().state == "failed" and _objects_dir().exists()


def _takeover_file() -> Path:
    return status.build_dir() / "takeover"


def _give_way(progress: Progress) -> None:
    if _takeover_file().exists():
        raise _CutOffError


def _lower_priority() -> None:
    niceness = os.nice(19)
    with suppress(OSError):  # Linux may share the CPU between sessions before it looks at `nice`
        Path("/proc/self/autogroup").write_text(str(niceness))


def main(mode: str) -> None:
    """`foreground` and `background` are for bin/setup. A number is the lock, which is inherited."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with suppress(LmtuiError):  # whoever asks for llama.cpp is told
        if mode == "foreground":
            install()
        elif mode == "background":
            if not _has_failed_to_compile():
                start_in_background()
        elif status.installed_version() != archive.VERSION:
            _lower_priority()
            _install(storage.Lock(status.lock_file(), int(mode)), _give_way)


if __name__ == "__main__":
    main(sys.argv[1])
