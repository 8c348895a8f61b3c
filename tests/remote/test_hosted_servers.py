"""What hosted APIs and newer releases of Ollama do, played by mocks."""

import math
from types import SimpleNamespace

import pytest
from driving import using
from mock_chat import said
from support import written

import lmtui
from lmtui import LmtuiError, LmtuiWarning
from lmtui.remote import client
from lmtui.sessions.journal import read_session
from lmtui.util.clock import frozen_date

GAPS = [said("One"), said(" rare", -9999.0), (" bare", []), said(" end")]


def answer(model):
    return written(model.generate("hi", temperature=0, max_tokens=200))


@pytest.fixture
def clock(monkeypatch):
    """The client's waits pass at once, and add up here."""
    clock = SimpleNamespace(now=0.0, time=lambda: 0.0, monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(client, "time", clock)
    return clock


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("asked", ["45", "Thu, 01 Jan 1970 00:00:45 GMT"])
def test_retry_after_is_waited_in_full(chat_server, clock, status, asked):
    model = lmtui.load(url=(server := chat_server()).url)
    server.faults.append((status, "later", {"Retry-After": asked}))
    assert answer(model)[1].text == "One two three"
    assert clock.now == pytest.approx(45, abs=0.1)


@pytest.mark.parametrize(
    ("fault", "told"),
    [
        ((429, "slow down", {"Retry-After": "86400"}), "lasts more than 15 minutes"),
        ((429, {"code": "insufficient_quota"}), "refused the request .*insufficient_quota"),
        ((403, "You are not allowed to request logprobs"), "choose a model that gives them"),
        ((403, "Not in your region"), "refused the request .*Not in your region"),
    ],
)
def test_a_refusal_names_its_cause_at_once(chat_server, clock, fault, told):
    model = lmtui.load(url=(server := chat_server()).url)
    server.faults.append(fault)
    with pytest.raises(LmtuiError, match=told):
        answer(model)
    assert not clock.now


def test_a_server_that_allows_five_candidates_is_asked_for_five(chat_server):
    model = lmtui.load(url=chat_server(most_candidates=5).url)
    assert "top 5 candidates" in model.info.note
    assert written(model.generate("hi", temperature=0, top=20))[1].text == "One two three"
    assert model.next("hi", top=20).candidates[0].text == "One"


def test_text_without_a_probability_is_kept_and_gets_none(chat_server, cli):
    model = lmtui.load(url=(server := chat_server()).url)
    server.script = GAPS
    with pytest.warns(LmtuiWarning, match="without their probabilities"):
        tokens, done = answer(model)
    assert done.text == "One rare bare end"
    assert [token.logprob for token in tokens] == [-0.5, None, None, -0.5]
    assert "One rare bare end" in cli("generate", "hi", "--url", server.url).out


async def test_the_app_shows_and_saves_text_without_a_probability(chat_server, fake, cli):
    server = chat_server()
    async with using(fake) as user:
        await user.app.models.switch(lmtui.ModelOptions(backend="server", url=server.url))
        server.script = GAPS
        await user.ask("hi")
        assert user.answer == "One rare bare end"
        await user.press("tab", "end")
        for _ in GAPS:
            await user.press("left")
            await user.rest()
            assert "nan" not in user.screen.lower()
        await user.until_saved()
        assert read_session(user.own.document.journal.path).nodes == user.own.session.nodes
    for kind in ("md", "html", "json", "csv"):
        assert cli("export", "last", "-o", f"chat.{kind}").status == 0


def test_a_filtered_answer_is_no_normal_end(chat_server):
    model = lmtui.load(url=(server := chat_server()).url)
    server.ending = "content_filter"
    with pytest.warns(LmtuiWarning, match="content filter"):
        _, done = answer(model)
    assert (done.text, done.reason) == ("One two three", "content_filter")


def test_a_moderated_prompt_costs_only_its_own_answer(chat_server):
    model = lmtui.load(url=(server := chat_server("openrouter")).url)
    server.faults.append((403, {"metadata": {"reasons": ["rude"], "flagged_input": "hi"}}))
    with pytest.warns(LmtuiWarning) as caught:
        assert answer(model)[1].reason == "content_filter"
    assert "rude" in str(caught[0].message)
    assert answer(model)[1].reason == "end"


def test_openrouter_is_held_to_one_provider(chat_server):
    model = lmtui.load(url=(server := chat_server("openrouter")).url)
    answer(model)
    assert model.info.precision == "OpenRouter fair bf16"
    wanted = {"only": ["fair"], "quantizations": ["bf16"]}
    wanted |= {"allow_fallbacks": False, "require_parameters": True}
    assert all(body["provider"] == wanted and "seed" not in body for body in server.bodies)
    with pytest.raises(LmtuiError, match="has no"):
        list(model.generate("hi", top_k=3))


def test_an_emoji_does_not_get_the_probability_of_its_last_piece(chat_server):
    model = lmtui.load(url=(server := chat_server("ollama")).url)
    _, (entry,) = said("\ufffd", -0.01, others=["\ufffd"])
    server.script = [said("Hi"), ("😊", [entry | {"token": "😊"}]), said("é")]
    with pytest.warns(LmtuiWarning, match="without their probabilities"):
        tokens, done = answer(model)
    assert done.text == "Hi😊é"
    assert [token.p for token in tokens] == [math.exp(-0.5), None, math.exp(-0.5)]


def test_only_streams_that_bring_nothing_count_as_failures(chat_server):
    model = lmtui.load(url=(server := chat_server("ollama")).url)
    server.script, server.longest_stream = [said("=")] * 180, 31
    assert answer(model)[1].text == "=" * 180
    server.longest_stream = 0
    with pytest.raises(LmtuiError, match="broke 4 times"):
        answer(model)


def test_the_date_in_ollamas_template_is_the_recorded_one(chat_server):
    model = lmtui.load(url=chat_server("ollama", template="Current date: 2030-05-06 [{}]").url)
    with frozen_date("2024-02-29"):
        assert model.prompt("On 2030-05-06?").text == "Current date: 2024-02-29 [On 2030-05-06?]"
