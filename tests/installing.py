"""A Python environment that lacks llama.cpp, with a stand-in for pip and the compiler."""

import shutil
import subprocess
import sys
import sysconfig
import time
import venv
from contextlib import suppress
from pathlib import Path

import psutil

from lmtui.backends.llama.archive import VERSION

ROOT = Path(__file__).parents[1]
STEPS = 4

# As ninja does, it counts only the steps that are left. Each waits until the test allows it.
PIP = f"""
import os, sys, time
from pathlib import Path

home, arguments = Path(sys.prefix), sys.argv[1:]
def value(name):
    return Path(next(each for each in arguments if name in each).partition(name)[2])
def note(text):
    with (home / "calls").open("a") as calls:
        print(text, file=calls)

if "download" in arguments:
    note("download")
    sys.exit("ERROR: No matching distribution found")
if "wheel" in arguments:
    note(f"wheel at nice {{os.getenv('NICENESS')}}")
    (objects := value("build-dir=")).mkdir(parents=True, exist_ok=True)
    left = [step for step in range({STEPS}) if not (objects / str(step)).exists()]
    for done, step in enumerate(left, 1):
        while not (home / f"allowed-{{step}}").exists():
            time.sleep(0.01)
        if (home / "broken").exists():
            sys.exit("  llama.h:3: fatal error: no such header\\nERROR: Failed to build wheels")
        (objects / str(step)).touch()
        note(f"step {{step}}")
        print(f"  [{{done}}/{{len(left)}}] c++", flush=True)
    (value("--wheel-dir=") / "llama.whl").touch()
elif arguments[-1].endswith(".whl"):
    note("install")
    for each in (home / "later").iterdir():
        each.rename(Path(__file__).parents[1] / each.name)
"""
# At the lowest priority, a test would starve on a busy machine.
NICE = "import os; os.nice = lambda step: os.environ.update(NICENESS=str(step)) or 0"


class Environment:
    """It links to every library of the one that runs the tests."""

    def __init__(self, home):
        self.home, self.python = home, home / "bin/python"
        venv.create(home, symlinks=True)
        libraries = next(home.glob("lib/*/site-packages"))
        for folder in (home / "later", libraries / "pip", self.source):
            folder.mkdir(parents=True)
        (libraries / "pip/__init__.py").touch()
        (libraries / "pip/__main__.py").write_text(PIP)
        (libraries / "nice.pth").write_text(NICE)
        for each in Path(sysconfig.get_path("purelib")).iterdir():
            if each.name.startswith("llama_cpp"):
                (home / "later" / each.name).symlink_to(each)
            elif each.name != "pip":
                (libraries / each.name).symlink_to(each)

    @property
    def source(self):
        return self.home / f"share/lmtui/llama-cpp-python-{VERSION}"

    @property
    def calls(self):
        path = self.home / "calls"
        return path.read_text().splitlines() if path.exists() else []

    def allow(self, steps=STEPS):
        for step in range(steps):
            (self.home / f"allowed-{step}").touch()

    def start_as_set_up_does(self):
        command = [self.python, "-m", "lmtui.backends.llama.building", "background"]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, timeout=180)
        assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")

    def processes(self):
        """Those of the compile, which an app's are not."""
        return [
            each
            for each in psutil.process_iter(["cmdline"])
            if (words := each.info["cmdline"]) and words[0] == str(self.python)
            if {"pip", "lmtui.backends.llama.building"} & set(words)
        ]

    def kill(self):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def enter(self, monkeypatch):
        """Makes this process and its children see the environment."""
        from lmtui.backends.llama import archive, status

        def version():
            return None if any((self.home / "later").iterdir()) else VERSION

        monkeypatch.setattr(sys, "prefix", str(self.home))
        monkeypatch.setattr(sys, "executable", str(self.python))
        monkeypatch.setattr(archive, "PIP", (str(self.python), *archive.PIP[1:]))
        monkeypatch.setattr(status, "installed_version", version)
        monkeypatch.setenv("XDG_CACHE_HOME", str(self.home.parent / "cache"))
        monkeypatch.setenv("CXX", shutil.which("true"))


def until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
