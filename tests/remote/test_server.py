import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx2
import pytest
from mock_servers import MockServer
from support import CAT, SMOL, request_for, written

import lmtui
from lmtui import LmtuiError, Settings
from lmtui.remote import client

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(client, "FIRST_WAIT", 0.001)


@pytest.fixture(scope="module")
def served():
    program = shutil.which("llama-server") or Path(
        sys.prefix, "llama-server", "bin", "llama-server"
    )
    if not Path(program).exists():
        pytest.skip("llama-server is not installed; .ci/run installs it")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        program,
        "-m",
        lmtui.convert(SMOL, quant="F16").path,
        "--port",
        str(port),
        "-c",
        "2048",
        "-t",
        "2",
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            for _ in range(300):
                time.sleep(0.1)
                try:
                    httpx2.get(f"http://127.0.0.1:{port}/health").raise_for_status()
                    break
                except httpx2.HTTPError:
                    continue
            yield lmtui.load(backend="server", url=f"http://127.0.0.1:{port}")
        finally:
            process.kill()


@pytest.fixture(params=["vllm", "sglang"])
def mock(request, exact):
    server = MockServer(request.param, exact)
    yield server
    server.shutdown()
    server.server_close()


def test_llama_server_agrees_with_our_backend(served, loaded):
    local, text = loaded(SMOL, "llama"), "What does <|im_end|> mean? 🦦"
    assert served.prompt(text) == local.prompt(text) and served.info.raw_probabilities
    theirs, ours = served.next(text, top=5), local.next(text, top=5)
    assert {c.id: c.p for c in theirs.candidates} == pytest.approx(
        {c.id: c.p for c in ours.candidates}, abs=5e-3
    )
    assert theirs.entropy_bits is None and theirs.candidates[0].p_sampled is None


def test_llama_server_streams_to_the_end_and_through_emoji(served, loaded):
    for prompt in (served.prompt("Say hi."), served.prompt("🦦鬱 🦦鬱 🦦鬱 🦦鬱 🦦鬱", chat=False)):
        (theirs, done), (ours, own) = (
            written(m.generate(prompt, temperature=0, max_tokens=16 if prompt.chat else 12))
            for m in (served, loaded(SMOL, "llama"))
        )
        assert (done.text, done.reason) == (own.text, own.reason)
        assert [t.p for t in theirs] == pytest.approx([t.p for t in ours], abs=0.02)


def test_llama_server_runs_experiments(served, loaded):
    theirs, ours = (
        model.evaluate("sentiment", shots=[1], limit=2).runs[0]
        for model in (served, loaded(SMOL, "llama"))
    )
    assert theirs.items[1].logprobs == pytest.approx(ours.items[1].logprobs, abs=0.05)


def test_what_a_server_cannot_do_has_a_reason(served):
    with pytest.raises(LmtuiError, match="own sampler"):
        list(served.generate("hi", beams=2))
    with pytest.raises(LmtuiError, match="top candidates"):
        served.score("one two")


def test_gpu_servers(mock, exact):
    model = lmtui.load(backend="server", url=mock.url + "/v1")
    assert model.info.raw_probabilities == (mock.engine == "vllm")
    assert written(model.generate(CAT, temperature=0, max_tokens=3))[1].text == " floor, and"
    wanted = [(exact.tokenizer.encode(f"{CAT} old mat"), 5), (exact.tokenizer.encode(CAT), 2)]
    assert model.runner.logprobs(wanted) == pytest.approx(exact.runner.logprobs(wanted), abs=1e-3)
    (token,) = model.runner.teacher_force(
        request_for(model.prompt(CAT).ids, Settings()), exact.tokenizer.encode(" mat"), "chosen"
    )
    assert token.rank == 0 and token.p == pytest.approx(0.004, abs=1e-4)


def test_retries_are_bounded_and_the_key_stays_secret(mock, monkeypatch):
    monkeypatch.setenv("LMTUI_API_KEY", "sesame")
    model = lmtui.load(backend="server", url=mock.url)
    mock.faults += [429, 503, "cut"]
    assert written(model.generate(CAT, temperature=0, max_tokens=3))[1].text == " floor, and"
    for faults, cause in (
        ([500] * 4, "failed 4 times"),
        (["cut"] * 4, "broke 4 times"),
        ([401], "refused the key"),
        ([400], "refused"),
    ):
        mock.faults[:] = faults
        with pytest.raises(LmtuiError, match=cause) as caught:
            list(model.generate(CAT, temperature=0, max_tokens=9))
        assert "sesame" not in str(caught.value)
    assert set(mock.keys) == {"Bearer sesame"}


def test_a_silent_server_times_out(monkeypatch):
    monkeypatch.setattr(client, "TIMEOUT", 0.02)
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(LmtuiError, match="timed out"),
    ):
        lmtui.load(backend="server", url=f"http://127.0.0.1:{silent.getsockname()[1]}")
