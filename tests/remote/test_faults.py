import socket

import pytest
from support import CAT, DISTIL, written

import lmtui
from lmtui import LmtuiError, LmtuiWarning
from lmtui.remote import client

pytestmark = pytest.mark.slow


def test_retries_are_bounded_and_the_key_stays_secret(mock, monkeypatch):
    monkeypatch.setenv("LMTUI_API_KEY", "sesame")
    model = lmtui.load(backend="server", url=mock.url)
    mock.faults += [429, 408, 503, "cut"]
    assert written(model.generate(CAT, temperature=0, max_tokens=3))[1].text == " floor, and"
    for faults, cause in (
        ([500] * 4, "failed 4 times"),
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


def test_an_experiment_spreads_over_addresses_and_outlives_one(serve, exact):
    first, second = serve("vllm"), serve("vllm")
    model = lmtui.load(backend="server", url=f"{first.url}, {second.url}")
    first.bodies.clear()
    second.bodies.clear()
    second.faults += [None, *[503] * 1000]
    with pytest.warns(LmtuiWarning, match="other addresses take its work"):
        (theirs,) = model.evaluate("sentiment", shots=1, limit=4).runs
    (ours,) = exact.evaluate("sentiment", shots=1, limit=4).runs
    for item, wanted in zip(theirs.items, ours.items, strict=True):
        assert item.logprobs == pytest.approx(wanted.logprobs, abs=1e-3)
    assert first.bodies and second.bodies


def test_an_address_that_is_down_at_the_start_is_left_out(serve):
    down, up = serve("vllm"), serve("vllm")
    down.stop()
    with pytest.warns(LmtuiWarning, match="other addresses"):
        model = lmtui.load(backend="server", url=f"{down.url},{up.url}")
    assert model.next(CAT).candidates[0].text == " floor"


def test_addresses_of_two_models_are_refused(serve):
    with pytest.raises(LmtuiError, match="do not serve the same model"):
        lmtui.load(backend="server", url=f"{serve('vllm').url},{serve('sglang').url}")


def test_an_experiment_outlasts_a_rate_limit(serve, exact):
    mock = serve("vllm")
    model = lmtui.load(url=mock.url)
    mock.faults += [429] * 6
    (theirs,), (ours,) = (each.evaluate("sentiment", limit=1).runs for each in (model, exact))
    assert theirs.items[0].logprobs == pytest.approx(ours.items[0].logprobs, abs=1e-3)
    assert not mock.faults


def test_other_weights_under_one_name_are_another_revision(serve, loaded):
    """The revision is what a stopped experiment must match to resume."""
    mock = serve("vllm")
    model = lmtui.load(url=mock.url)
    assert lmtui.load(url=mock.url).info.revision == model.info.revision
    first, mock.model = mock.model, loaded(DISTIL, "torch")
    assert lmtui.load(url=mock.url).info.revision != model.info.revision
    mock.faults.append(503)  # as while it restarts
    with pytest.raises(LmtuiError, match="now runs other weights"):
        model.evaluate("sentiment", limit=1)
    mock.model = first
    assert lmtui.load(url=mock.url).info.revision == model.info.revision
