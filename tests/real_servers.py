"""Real llama-server and Ollama processes, on this machine's loopback."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import psutil
import pytest


def program(name):
    found = shutil.which(name) or Path(sys.prefix, name, "bin", name)
    if not Path(found).exists():
        pytest.skip(f"{name} is not installed; .ci/run installs it")
    return found


@contextmanager
def llama_server(*arguments):
    port = _free_port()
    command = [program("llama-server"), *arguments, "--port", port, "-c", 2048, "-t", 1]
    with _running(command, url := f"http://127.0.0.1:{port}", "/health"):
        yield url


@contextmanager
def ollama(folder, **files):
    """With each GGUF file as a model of that name."""
    host = f"127.0.0.1:{_free_port()}"
    variables = {"OLLAMA_HOST": host, "HOME": str(folder), "OLLAMA_NO_CLOUD": "1"}
    variables["OLLAMA_MODELS"] = str(folder / "models")
    with _running([program("ollama"), "serve"], url := f"http://{host}", "/", **variables):
        for name, path in files.items():
            (recipe := folder / "Modelfile").write_text(f"FROM {path}\nPARAMETER num_thread 1")
            command = [program("ollama"), "create", name, "-f", recipe]
            subprocess.run(command, env=os.environ | variables, check=True, capture_output=True)
        yield url


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def _running(command, url, health, **variables):
    quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(list(map(str, command)), env=os.environ | variables, **quiet) as process:
        try:
            for _ in range(600):
                with suppress(httpx2.HTTPError):
                    httpx2.get(url + health).raise_for_status()
                    break
                time.sleep(0.05)
            yield
        finally:
            for each in psutil.Process(process.pid).children(recursive=True):
                each.kill()
            process.kill()
