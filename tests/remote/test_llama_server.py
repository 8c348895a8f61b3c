import shutil

import pytest
from driving import using
from fake_model import ANSWER, CONTINUATION
from real_servers import llama_server
from support import CAT, SMOL, written

import lmtui
from lmtui import LmtuiError
from lmtui.remote.cards import read_cards

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def served():
    with llama_server("-m", lmtui.convert(SMOL, quant="F16").path) as url:
        yield lmtui.load(backend="server", url=url)


@pytest.fixture(scope="module")
def router(tmp_path_factory, fake, fake_raw):
    folder = tmp_path_factory.mktemp("router")
    for name, model in {"chat": fake, "base": fake_raw}.items():
        shutil.copy(lmtui.convert(model, quant="F16").path, folder / f"{name}.gguf")
    with llama_server("--models-dir", folder) as url:
        yield url


def test_llama_server_agrees_with_our_backend(served, loaded):
    local, text = loaded(SMOL, "llama"), "What does <|im_end|> mean? 🦦"
    assert served.prompt(text).ids == local.prompt(text).ids and served.info.raw_probabilities
    theirs, ours = served.next(text, top=5), local.next(text, top=5)
    assert {c.id: c.p for c in theirs.candidates} == pytest.approx(
        {c.id: c.p for c in ours.candidates}, abs=5e-3
    )
    assert theirs.entropy_bits is None and theirs.candidates[0].p_sampled is None


def test_llama_server_streams_to_the_end_and_through_emoji(served, loaded):
    for text, chat in (("Say hi.", True), ("🦦鬱 🦦鬱 🦦鬱 🦦鬱 🦦鬱", False)):
        (theirs, done), (ours, own) = (
            written(
                m.generate(m.prompt(text, chat=chat), temperature=0, max_tokens=16 if chat else 12)
            )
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


def test_the_router_runs_the_model_that_is_named(router):
    chat, base = (lmtui.load(name, backend="server", url=router) for name in ("chat", "base"))
    assert written(chat.generate("Hello", temperature=0))[1].text == ANSWER
    assert not base.info.has_chat_template  # though the server reports ChatML for it
    assert written(base.generate(CAT, temperature=0))[1].text == CONTINUATION


def test_a_router_that_lists_the_sizes_late_is_asked_again(router, monkeypatch):
    late = [[{"id": "chat", "owned_by": "llamacpp"}]]

    def listed(client):
        return late.pop() if late else read_cards(client)

    monkeypatch.setattr("lmtui.remote.connecting.read_cards", lambda _, cards=late[0]: cards)
    monkeypatch.setattr("lmtui.remote.llama_server.read_cards", listed)
    assert lmtui.load("chat", backend="server", url=router).info.has_chat_template and not late


@pytest.mark.parametrize(
    ("named", "told"), [({}, "Choose one .*base, chat"), ({"model": "chatt"}, "mean 'chat'")]
)
def test_a_model_is_never_guessed(router, named, told):
    with pytest.raises(LmtuiError, match=told):
        lmtui.load(backend="server", url=router, **named)


async def test_the_picker_lists_a_servers_models(router, fake):
    async with using(fake) as user:
        await user.send(f"/model {router}")
        await user.until("The models of")
        await user.press(*"chat", "enter")
        await user.rest()
        await user.ask("Hello")
        assert user.answer == ANSWER and "server llama-server" in user.screen
        await user.ask("/model base")
        assert user.app.context.engine.info.summary.startswith("base · server")


def test_llama_server_is_steered_by_our_vector_as_we_are(loaded, tmp_path):
    vector, local = tmp_path / "mood.gguf", loaded(SMOL, "llama")
    lmtui.vector("mood", vector, SMOL)
    prompt, weights = "How was your day?", lmtui.convert(SMOL, quant="F16").path
    with llama_server("-m", weights, "--control-vector-scaled", f"{vector}:-1") as url:
        theirs = lmtui.load(backend="server", url=url).next(prompt, top=3)
    ours, plain = (local.next(prompt, top=3, steer=steer) for steer in (f"{vector}:-1", ()))
    shares = [{c.id: c.p for c in each.candidates} for each in (theirs, ours, plain)]
    assert shares[0] == pytest.approx(shares[1], abs=5e-3)
    assert shares[0] != pytest.approx(shares[2], abs=0.05)
