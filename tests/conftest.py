import gc
import inspect
import json
import os
import re
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
from fake_model import fake_model
from forked_children import Forked
from hypothesis import settings
from support import BERT, GPT2, SMALL, SMOL, sentencepiece_tokenizer, tiny_model

import lmtui
from lmtui.util import process

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")

SLOW_FIXTURES = {"loaded", "bert", "tiny", "tiny_sentencepiece", "checked"}
"""They download a model or import PyTorch."""
QUICK_APP_TESTS = {"test_screens", "test_writing", "test_any_task", "test_circuit_maps"}
"""A test that drives the app takes about a second, so the quick tier has only these files'."""


def pytest_configure(config):
    """Downloads are shared with the user. Converted files are kept apart, between runs."""
    gc.set_threshold(100_000)  # as the product does
    process.claim()
    if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))  # one each, or their threads would contend
        os.sched_setaffinity(0, {cores[int(worker.removeprefix("gw")) % len(cores)]})
    caches = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    os.environ.setdefault("HF_HOME", str(caches / "huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(config.rootpath / ".converted_cache")
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    os.environ["COLORTERM"] = "truecolor"  # which picks the app's theme
    for name in [n for n in os.environ if n.startswith(("LMTUI_", "SSH_", "TMUX", "NO_COLOR"))]:
        del os.environ[name]
    os.environ["LMTUI_CACHE_DISK_GB"] = "0"  # or one run's sessions would speed up the next one's
    os.environ["LMTUI_CHECK_CONVERSION"] = "0"  # it imports PyTorch for each model; see `checked`


def pytest_ignore_collect(collection_path, config):
    """The quick tier does not even import a file that is slow as a whole, nor so PyTorch."""
    if config.option.markexpr == "not slow" and collection_path.match("test_*.py"):
        is_slow = re.search(r"^pytestmark = .*mark\.slow", collection_path.read_text(), re.M)
        return True if is_slow else None
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        drives_the_app = inspect.iscoroutinefunction(item.function) and "using" in vars(item.module)
        if SLOW_FIXTURES & set(item.fixturenames) or (
            drives_the_app and item.path.stem not in QUICK_APP_TESTS
        ):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for kind in ("config", "data", "state"):
        monkeypatch.setenv(f"XDG_{kind.upper()}_HOME", str(tmp_path / kind))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def checked(tmp_path, monkeypatch):
    """Conversions are checked, as they are for users, and go into an empty cache."""
    monkeypatch.delenv("LMTUI_CHECK_CONVERSION")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("lmtui.util.children._start", Forked)


@pytest.fixture(scope="session")
def loaded():
    return cache(
        lambda name, backend, quant="F16": lmtui.load(
            name, backend=backend, quant=quant, context=1024
        )
    )


@pytest.fixture(params=["torch", "llama"])
def gpt2(request, loaded):
    """On each backend in turn."""
    return loaded(GPT2, request.param)


@pytest.fixture
def exact(loaded):
    return loaded(GPT2, "torch")


@pytest.fixture
def smol(loaded):
    return loaded(SMOL, "llama", "Q8_0")


@pytest.fixture(scope="session")
def fake(tmp_path_factory):
    """The folder of a chat model that recites a known text."""
    return fake_model(tmp_path_factory.mktemp("models") / "fake")


@pytest.fixture(scope="session")
def fake_raw(tmp_path_factory):
    """The same model with no chat template."""
    return fake_model(tmp_path_factory.mktemp("models") / "fake-raw", template=None)


@pytest.fixture(scope="session")
def bert():
    return lmtui.inspect(BERT)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("tiny"), "llama", **SMALL)


@pytest.fixture(scope="session")
def tiny_sentencepiece(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sentencepiece")
    return tiny_model(folder, "llama", None, vocab_size=sentencepiece_tokenizer(folder), **SMALL)


@pytest.fixture
def cli(monkeypatch, capfd):
    """Runs a command in this process, which has imported the engines already."""
    from lmtui.cli.main import main

    def run(*arguments):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["lmtui", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        out, err = capfd.readouterr()
        lines = (
            [json.loads(line) for line in out.splitlines()]
            if "--json" in arguments and out[:2] == '{"'
            else []
        )
        return SimpleNamespace(
            status=ending.value.code or 0, out=out, err=err, lines=lines, json=lines and lines[-1]
        )

    return run
