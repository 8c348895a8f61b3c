"""Servers that give no token ids: Ollama by its own routes, and the OpenAI API's chat."""

import pytest
from driving import using
from real_servers import llama_server, ollama
from support import SMOL, written

import lmtui
from lmtui import LmtuiError, LmtuiWarning, ModelOptions, Settings
from lmtui.remote import connecting
from lmtui.remote.openai_chat import _read_response
from lmtui.sessions.journal import read_session

pytestmark = pytest.mark.slow

QUESTION = "What is the capital of France?"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ollama")
    with ollama(folder, smol=lmtui.convert(SMOL, quant="F16").path) as url:
        yield url


@pytest.fixture
def unknown(monkeypatch):
    """Real servers are taken for ones that we have never heard of."""
    read = connecting.read_cards
    monkeypatch.setattr(connecting, "read_cards", lambda c: [{"id": e["id"]} for e in read(c)])
    monkeypatch.setattr(connecting, "is_ollama", lambda client, cards: False)


def odds(prediction):
    return {each.text: each.p for each in prediction.candidates}


def test_ollama_agrees_with_our_backend_through_an_emoji(url, loaded):
    served, local = lmtui.load("smol", backend="server", url=url), loaded(SMOL, "llama")
    prompt = served.prompt("Say hi with an emoji")
    same = local.prompt(prompt.text, chat=False, special_tokens=True)
    (theirs, done), (ours, own) = (
        written(model.generate(asked, temperature=0, max_tokens=7))
        for model, asked in ((served, prompt), (local, same))
    )
    assert done.text == own.text and "😊" in done.text
    assert [t.p for t in theirs] == pytest.approx([t.p for t in ours], abs=0.02)


def test_what_it_cannot_do_is_said(url):
    served = lmtui.load(backend="server", url=url)
    assert "no label scoring" in served.info.note
    with pytest.raises(LmtuiError, match="cannot score labels"):
        served.evaluate("sentiment", limit=1)
    row = {"sentence_good": "a b", "sentence_bad": "b a", "text": "a b", "sentence": "a _ b"}
    for name in ("blimp", "lambada", "winogrande"):
        with pytest.raises(LmtuiError, match="cannot score labels"):
            served.evaluate(name, test=[row | {"option1": "c", "option2": "d", "answer": 1}])
    with pytest.raises(LmtuiError, match="no token ids"):
        list(served.generate("Hi", ban=[5]))


async def test_a_chat_on_ollama_branches_and_is_saved(url, fake):
    async with using(
        fake, size=(100, 24), settings=Settings(temperature=0.0, max_tokens=4)
    ) as user:
        await user.app.models.switch(ModelOptions(model="smol", backend="server", url=url))
        await user.ask(QUESTION)
        assert user.answer == "The capital of France"
        await user.press("tab", "end", *["left"] * 3, "2")
        await user.rest()
        assert user.answer.startswith("Paris") and "all others" in user.screen
        await user.press("escape")
        await user.ask("And of Spain?")
        await user.until_saved()
        saved = read_session(user.own.document.journal.path)
        assert saved.nodes == user.own.session.nodes and len(user.branch.passages) == 4


def test_any_chat_route_with_log_probabilities_gives_bars(unknown, loaded):
    with llama_server("-m", lmtui.convert(SMOL, quant="F16").path) as url:
        served = lmtui.load(backend="server", url=f"{url}/v1")
        assert served.info.precision == "OpenAI API" and "chat only" in served.info.note
        ours = odds(loaded(SMOL, "llama").next(QUESTION, top=3))
        assert odds(served.next(QUESTION, top=3)) == pytest.approx(ours, abs=5e-3)
        with pytest.raises(LmtuiError, match="only chat messages"):
            served.next(served.prompt("The cat", chat=False))
        with pytest.warns(LmtuiWarning, match="without their probabilities"):
            tokens, _ = written(served.generate("Repeat: 😊😊😊", temperature=0, max_tokens=12))
        assert {token.p for token in tokens if "😊" in token.text} == {None}


def test_a_chat_route_that_starts_a_new_answer_is_not_asked_to_go_on(unknown, url):
    served = lmtui.load(backend="server", url=url)
    assert "no branching" in served.info.note
    assert written(served.generate(QUESTION, temperature=0, max_tokens=2))[1].text == "The capital"


def test_the_responses_route_is_read_as_a_stream_and_whole():
    entry = {"token": "Hi", "logprob": -0.5, "top_logprobs": []}
    delta = {"type": "response.output_text.delta", "delta": "Hi", "logprobs": [entry]}
    stream = [*_read_response(delta), *_read_response({"type": "response.completed"})]
    whole = {"output": [{"type": "message", "content": [{"text": "Hi", "logprobs": [entry]}]}]}
    assert stream == list(_read_response(whole)) and stream[0].entries == [entry]


def test_ollama_writes_a_long_run_of_one_token(url):
    served = lmtui.load("smol", url=url)
    prompt = served.prompt("1" + "0" * 120, chat=False)
    _, done = written(served.generate(prompt, temperature=0, max_tokens=140))
    assert done.text == done.text[0] * 140 and done.reason == "max_tokens"
