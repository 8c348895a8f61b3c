import warnings

import pytest
from support import CAT, GPT2, SMOL, request_for, written

import lmtui
from lmtui import LmtuiError, LmtuiWarning, Settings

pytestmark = pytest.mark.slow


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


def test_vllm_keeps_its_prefix_cache_for_labels_and_for_next(serve, exact):
    mock = serve("vllm")
    model = lmtui.load(backend="server", url=mock.url)
    assert model.next(CAT).candidates[0].p == pytest.approx(0.0764, abs=1e-4)
    theirs, ours = (each.evaluate("sentiment", limit=2).runs[0] for each in (model, exact))
    assert theirs.items[1].logprobs == pytest.approx(ours.items[1].logprobs, abs=1e-3)
    assert not any(body.get("echo") for body in mock.bodies)


def test_a_lora_is_chosen_by_its_name(mock):
    model = lmtui.load("poet", backend="server", url=mock.url)
    mock.bodies.clear()
    model.next(CAT)
    field = "model" if mock.engine == "vllm" else "lora_path"
    assert model.info.name == "poet" and [body[field] for body in mock.bodies] == ["poet"]


@pytest.mark.parametrize("name", ["pot", SMOL])
def test_a_name_that_is_not_served_is_refused(mock, name):
    with pytest.raises(LmtuiError, match="has no model"):
        lmtui.load(name, backend="server", url=mock.url)


def test_the_tokenizer_can_be_named_and_is_checked(serve):
    url = serve("vllm", files="/only/on/the/server").url
    assert lmtui.load(backend="server", url=url, tokenizer=GPT2).prompt(CAT).ids[0] == 464
    with pytest.warns(LmtuiWarning, match="-m gives only the tokenizer"):
        assert lmtui.load(GPT2, backend="server", url=url).info.name == "served"
    with pytest.raises(LmtuiError, match="another tokenizer"):
        lmtui.load(backend="server", url=url, tokenizer=SMOL)


@pytest.mark.parametrize("ignores_seed", [True, False])
def test_a_server_that_ignores_the_seed_is_reported(serve, ignores_seed):
    model = lmtui.load(backend="server", url=serve("sglang", ignores_seed=ignores_seed).url)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", LmtuiWarning)
        list(model.generate(CAT, seed=1, max_tokens=1))
    assert any("ignores the seed" in str(each.message) for each in caught) == ignores_seed


def test_whole_sentences_and_the_channel_are_scored_as_on_this_machine(mock, exact):
    model = lmtui.load(backend="server", url=mock.url)
    row = {"sentence_good": "Dogs bark", "sentence_bad": "Dog bark", "sentence": "_ bark"}
    row |= {"option1": "Dogs", "option2": "Old cats", "answer": "1"}
    for name in ("blimp", "winogrande"):
        theirs, ours = (each.evaluate(name, test=[row]).runs[0] for each in (model, exact))
        assert theirs.items[0].logprobs == pytest.approx(ours.items[0].logprobs, abs=1e-3)
