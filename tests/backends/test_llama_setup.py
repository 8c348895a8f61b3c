"""Life without llama.cpp, and its compile. pip and the compiler are stand-ins."""

import os
import sys

import pytest
from driving import Terminal
from installing import Environment, until

import lmtui
from lmtui.backends.llama import building, status
from lmtui.backends.llama.archive import VERSION
from lmtui.backends.llama.status import llama_status


@pytest.fixture
def environment(tmp_path, monkeypatch):
    made = Environment(tmp_path / "an environment")
    made.enter(monkeypatch)
    yield made
    made.kill()


def until_state(state):
    until(lambda: llama_status().state == state)


def test_one_compile_serves_two_starts_and_goes_on_after_a_kill(environment):
    environment.allow(2)
    for _ in range(2):
        environment.start_as_set_up_does()
        assert llama_status().state == "compiling"
    until(lambda: llama_status().percent == 50)
    assert environment.calls == ["wheel at nice 19", "step 0", "step 1"]
    environment.kill()
    until_state("missing")
    environment.allow(3)
    environment.start_as_set_up_does()
    until(lambda: llama_status().percent == 75)
    environment.allow()
    until_state("ready")
    assert environment.calls[3:] == ["wheel at nice 19", "step 2", "step 3", "install"]


def test_a_compile_whose_parent_was_killed_keeps_others_out(environment):
    environment.start_as_set_up_does()
    until(lambda: environment.calls)
    parent = next(each for each in environment.processes() if "pip" not in each.cmdline())
    parent.kill()
    until(lambda: parent not in environment.processes())
    assert llama_status().state == "compiling"


def test_a_failed_compile_is_tried_again_only_on_request(environment, cli, fake):
    environment.allow()
    (environment.home / "broken").touch()
    environment.start_as_set_up_does()
    until_state("failed")
    environment.start_as_set_up_does()
    assert llama_status().state == "failed" and len(environment.calls) == 1
    for refused in (cli("next", "a", "-m", fake, "-b", "llama"), cli("install-llama")):
        assert refused.status == 2 and "no such header" in refused.err
        assert f"See {status.log_file()}, and run `lmtui install-llama`" in refused.err
    (environment.home / "broken").unlink()
    found = cli("install-llama", "--json").json
    assert (found["state"], found["version"]) == ("ready", VERSION)


def test_a_failed_download_is_tried_again_at_the_next_start(environment):
    environment.source.rmdir()
    for tries in (1, 2):
        environment.start_as_set_up_does()
        until_state("failed")
        assert environment.calls == ["download"] * tries
    assert "No matching distribution" in llama_status().problem


def test_a_command_that_asks_for_llama_cpp_waits_for_the_compile(environment, fake):
    environment.allow(1)
    environment.start_as_set_up_does()

    def report(progress):
        if (progress.label, progress.done, progress.total) == ("Compiling llama.cpp", 1, 4):
            environment.allow()

    with lmtui.load(fake, backend="llama", report=report) as model:
        assert model.info.backend == "llama" and not model.info.warnings


def test_asking_for_the_install_takes_it_over_at_full_priority(environment):
    def report(progress):
        if "wheel at nice None" in environment.calls:
            environment.allow()

    environment.allow(2)
    environment.start_as_set_up_does()
    until(lambda: llama_status().done == 2)
    assert lmtui.install_llama(report=report).state == "ready"
    assert environment.calls[3:] == ["wheel at nice None", "step 2", "step 3", "install"]


def test_a_second_environment_takes_the_wheel_unless_it_rebuilds(environment, monkeypatch):
    environment.allow()
    assert lmtui.install_llama().state == lmtui.install_llama().state == "ready"
    assert environment.calls.count("install") == 1
    second = Environment(environment.home.with_name("second"))
    second.enter(monkeypatch)
    second.allow()
    lmtui.install_llama()
    assert second.calls == ["install"]
    lmtui.install_llama(rebuild=True)
    assert "step 0" in second.calls


def test_cancelling_stops_the_compiler_and_is_no_failure(environment):
    def cancel(progress):
        if progress.done:
            raise KeyboardInterrupt

    environment.allow(1)
    with pytest.raises(KeyboardInterrupt):
        lmtui.install_llama(report=cancel)
    assert llama_status().state == "missing" and not environment.processes()


def test_with_no_compiler_each_request_gets_the_remedy(environment, cli, fake, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler -O2")
    monkeypatch.setattr("lmtui.cli.doctor._TORCH", ("", ""))
    environment.start_as_set_up_does()
    for arguments in (
        ("next", "a", "-m", fake, "--backend", "llama"),
        ("next", "a", "-m", fake, "--quant", "Q8_0"),
        ("next", "a", "-m", "model.gguf"),
        ("tokens", "a", "-m", "model.gguf"),
        ("convert", "-m", fake),
        ("bench", "prefill", "-m", fake),
        ("install-llama",),
    ):
        refused = cli(*arguments)
        assert refused.status == 2 and "Install a C++ compiler" in refused.err, arguments
    findings = {each["topic"]: each for each in cli("doctor", "--json").json["findings"]}
    assert "Install a C++ compiler" in findings["llama.cpp"]["remedy"]
    assert not environment.calls


def test_a_read_only_environment_is_left_alone(environment, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)
    for start in (lmtui.install_llama, building.start_in_background):
        with pytest.raises(lmtui.LmtuiError, match="read-only"):
            start()


def test_another_release_of_the_package_is_never_loaded(tmp_path, cli, fake, monkeypatch):
    (record := tmp_path / "llama_cpp_python-0.3.1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: llama_cpp_python\nVersion: 0.3.1")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    refused = cli("next", "a", "-m", fake, "-b", "llama")
    assert f"needs llama-cpp-python {VERSION}, and finds 0.3.1" in refused.err


@pytest.mark.slow
def test_a_default_runs_on_pytorch_and_the_result_says_so(environment, cli, fake):
    result = cli("next", "a", "-m", fake, "--json").json
    assert result["provenance"]["models"][0]["backend"] == "torch"
    assert result["warnings"] == [
        "This runs unquantized on PyTorch, because llama.cpp is not installed. "
        "Run `lmtui install-llama`, which takes a few minutes."
    ]


@pytest.mark.slow
def test_the_app_chats_while_it_compiles_and_then_switches(environment, fake):
    with Terminal("-m", fake, "--prompt", "Hi", "--max-tokens", 4) as terminal:
        terminal.until("tok/s")
        terminal.type("\x0c")
        terminal.until("llama.cpp is not installed. Run /install-llama")
        environment.allow(2)
        terminal.type("/install-llama\r")
        terminal.until("compiling llama.cpp 50%")
        environment.kill()
        terminal.until("llama.cpp is not installed. Run /install-llama")
        environment.allow(3)
        environment.start_as_set_up_does()  # as another app's start does
        terminal.until("compiling llama.cpp 75%")
        assert "not installed" not in terminal.screen
        terminal.type("\x0c")
        terminal.until("llama.cpp is still compiling")
        assert "PyTorch fp32" in terminal.screen and "not installed" not in terminal.screen
        next(each for each in environment.processes() if "pip" not in each.cmdline()).kill()
        environment.allow()  # pip outlives that, and leaves a wheel that nothing has installed
        terminal.until("llama.cpp is ready")
        terminal.type("\x0c")
        terminal.until("llama.cpp Q8_0")
