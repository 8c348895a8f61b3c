"""The view on llama.cpp, with the fake model: no download, and no PyTorch."""

import subprocess
import sys

import numpy as np
import pytest
from fake_model import ODDS
from support import CAT

import lmtui
from lmtui import LmtuiError, ModelOptions
from lmtui.inspection.view import Point, Site
from lmtui.interpret.inspector import Inspector


@pytest.fixture(scope="module")
def gguf(fake_raw):
    return lmtui.convert(fake_raw, quant="F16").path


@pytest.fixture(scope="module")
def inspector(gguf):
    return lmtui.inspect(gguf)


def test_the_lens_of_a_gguf_gives_its_known_odds(inspector):
    found = inspector.lens(CAT, top=4)
    assert (found.engine, len(found.rows)) == ("llama.cpp F16", 3)
    odds = {each.text: each.p for each in found.rows[1].candidates}
    assert odds == pytest.approx(ODDS[" the"], abs=2e-3)


def test_a_word_is_found_among_a_ggufs_tokens_after_wide_characters(inspector):
    found = inspector.similar("cat", ["🦦 é cat", "The cat sat", "a cat's"])
    assert np.allclose(found.cosine, 1)  # in this model, a vector depends on its token alone


def test_a_text_longer_than_the_first_context_gets_a_larger_one(inspector):
    weights = np.array(inspector.attention(" cat" * 300, layer=2).weights)
    assert weights.shape == (300, 300) and np.allclose(weights.sum(1), 1, atol=1e-4)


def test_an_error_in_a_hook_comes_out_and_the_view_still_works(inspector):
    view, ids = inspector.view, inspector.encode(CAT).ids
    before = view.run(ids)
    with pytest.raises(ZeroDivisionError):
        view.run(ids, {Point(Site.HEADS, 1): lambda heads: 1 // 0})
    assert np.array_equal(view.run(ids), before)


def test_a_hook_cannot_change_an_activations_shape(inspector):
    with pytest.raises(ValueError, match="shape"):
        inspector.view.run([5, 6], {Point(Site.RESIDUAL, 1): lambda states: states[:1]})


def test_looking_leaves_the_loaded_models_cache_alone(gguf):
    with lmtui.load(gguf) as model:
        model.next(CAT)
        backend = model.local.backend
        before = backend.tokens_read
        Inspector.of(model.local).lens("A dog sat")
        assert model.next(f"{CAT} mat").candidates[0].text == ","
        assert backend.tokens_read == before + 1


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda each: each.attention(CAT, layer=3), "layers from 1 to 2, not 3"),
        (lambda each: each.attention(CAT, head=0), "heads from 1 to 2, not 0"),
        (lambda each: each.attention([10**6]), "outside the vocabulary"),
        (lambda each: each.attention([]), "has 0 tokens"),
        (lambda each: each.attention(" cat" * 1025), "1,025 tokens"),
        (lambda each: each.lens("a" * 10**7), "characters"),
        (lambda each: each.lens(" "), "empty"),
        (lambda each: each.lens("a\ud800"), "UTF-8"),
        (lambda each: each.lens(CAT, position=5), "positions from 0 to 4"),
        (lambda each: each.lens([-1, 5], position=1), "outside the vocabulary"),
        (lambda each: each.lens([5, 10**30], position=0), "outside the vocabulary"),
        (lambda each: each.lens(CAT, top=0), "at least 1"),
        (lambda each: each.neighbours("cat", top=0), "at least 1"),
        (lambda each: each.similar("cat", [CAT], layer=3), "layers from 0 to 2"),
        (lambda each: each.classify(CAT), "no classification head"),
    ],
)
def test_bad_input_is_named(inspector, ask, message):
    with pytest.raises(LmtuiError, match=message):
        ask(inspector)


def test_a_server_is_declined():
    with pytest.raises(LmtuiError, match="a server does not allow"):
        lmtui.inspect(ModelOptions(backend="server"))


def test_a_quantization_on_the_command_line_asks_for_llama(fake_raw, cli):
    assert cli("lens", CAT, "-m", fake_raw, "-q", "F16", "--json").json["engine"] == "llama.cpp F16"


@pytest.mark.slow
def test_a_configured_quantization_leaves_the_commands_on_pytorch(fake_raw, cli, monkeypatch):
    monkeypatch.setenv("LMTUI_QUANT", "Q8_0")
    assert cli("lens", CAT, "-m", fake_raw, "--json").json["engine"] == "PyTorch fp32"


def test_no_view_imports_pytorch(gguf):
    script = (
        "import sys, lmtui; it = lmtui.inspect(sys.argv[1]); "
        "it.lens('a'), it.attention('a'), it.neighbours('a'), it.similar('a', ['a']); "
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, gguf], check=True)
