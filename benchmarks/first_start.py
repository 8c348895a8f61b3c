"""`bin/lmtui` in a fresh clone, with the model's weights cached and nothing else.

python benchmarks/first_start.py [token] [switch] [--before COMMIT]

token   With no compiler: the seconds until the app writes its first answer. About a minute.
switch  With one: until llama.cpp is ready, while the app answers a message; and the same for an
        earlier commit, whose app opened only then. Each takes about three minutes on two cores.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from huggingface_hub import constants

import lmtui
from lmtui.models.options import DEFAULT_MODEL

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))

from driving import Terminal  # noqa: E402

RELEASED = "2dfc39c"
OPEN, WRITING, READY = "Few-shot", "tok/s", "llama.cpp is ready"
EXEC = ("-c", "import os, sys; os.execv(sys.argv[1], sys.argv[1:])")


def first_start(commit, texts, **variables):
    """The seconds until each of the texts is first sent to the terminal."""
    with tempfile.TemporaryDirectory() as work:
        clone, seen = Path(work, "lmtui"), {}
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, clone], check=True)
        subprocess.run(["git", "-C", clone, "checkout", "--quiet", commit], check=True)
        variables |= {f"XDG_{kind}_HOME": f"{work}/{kind}" for kind in ("CACHE", "DATA", "STATE")}
        variables |= {"HF_HOME": constants.HF_HOME, "PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": ""}
        command = (clone / "bin/lmtui", "--prompt", "Why is the sky blue?", "--max-tokens", 64)
        started = time.perf_counter()
        with Terminal(*command, size=(120, 40), program=EXEC, **variables) as terminal:
            try:
                while len(seen) < len(texts):
                    assert terminal.process.poll() is None, f"it ended:\n{terminal.screen}"
                    assert time.perf_counter() - started < 1800, f"it hangs:\n{terminal.screen}"
                    terminal.read(0.1)
                    for text in texts:
                        if text not in seen and text.encode() in terminal.received:
                            seen[text] = time.perf_counter() - started
            finally:
                stop_processes_of(clone)
    return [seen[text] for text in texts]


def stop_processes_of(clone):
    ours = [p for p in psutil.process_iter(["cmdline"]) if str(clone) in str(p.info["cmdline"])]
    for process in ours:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    psutil.wait_procs(ours, 10)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*", default=["token", "switch"])
    parser.add_argument("--before", default=RELEASED)
    arguments = parser.parse_args()
    head = subprocess.check_output(["git", "-C", ROOT, "rev-parse", "HEAD"], text=True).strip()
    lmtui.load(DEFAULT_MODEL, backend="torch").close()  # downloads the weights
    if "token" in arguments.names:
        opened, written = first_start(head, [OPEN, WRITING], CXX="no-such-compiler")
        print(f"no compiler: the app at {opened:.0f} s, its first tokens at {written:.0f} s")
    if "switch" in arguments.names:
        written, ready = first_start(head, [WRITING, READY])
        print(f"with a compiler: the first tokens at {written:.0f} s, the switch at {ready:.0f} s")
        (before,) = first_start(arguments.before, [OPEN])
        print(f"at {arguments.before}: the switch at {before:.0f} s ({ready / before:.2f}x)")


if __name__ == "__main__":
    main()
