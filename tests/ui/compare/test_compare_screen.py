"""The Compare screen. Both sides run on llama.cpp, which starts quickly."""

import json
from pathlib import Path

import pytest
from app_conditions import kill
from driving import using
from fake_model import ANSWER

from lmtui import ModelOptions, Settings
from lmtui.backends.intervention import Head
from lmtui.ui.views import CompareView
from lmtui.util import paths


@pytest.fixture
def compare(fake_raw):
    return lambda: using(fake_raw, launch={"screen": "compare"})


async def run_view(user, view, text=ANSWER):
    model = user.app.context.engine.options.model
    user.own.sides.chosen = [ModelOptions(model=model, quant=quant) for quant in ("F16", "Q8_0")]
    user.own.view = CompareView(view)
    await user.press("ctrl+u")
    await user.paste(text)
    await user.press("enter")
    await user.rest()


async def open_file(user, name):
    await user.press("alt+o", "enter")
    await user.send(name)
    await user.rest()


def body(user):
    return user.screen.splitlines()[1:-2]


@pytest.mark.parametrize(
    ("view", "shown"),
    [
        ("Score", "perplexity"),
        ("Text vs model", "The text, and what the model writes"),
        ("A/B score", "mean KL"),
        ("A/B write", "llama.cpp"),
    ],
)
async def test_a_result_and_the_typed_text_are_there_after_a_kill(
    compare, monkeypatch, view, shown
):
    async with compare() as user:
        for each in dict.fromkeys(["Score", view]):
            await run_view(user, each)
        await user.press(*" unsent")
        measured, lines = user.own.measured, body(user)
        assert shown in user.screen
        await kill(user, monkeypatch)
    async with compare() as user:
        await user.settle()
        await user.press(*["f8"] * user.own.VIEWS.index(view))
        await user.rest()
        assert user.own.measured == measured
        assert body(user) == lines
        assert user.app.context.engine.state == "unloaded"


async def test_a_result_keeps_its_own_titles_when_the_sides_change(compare):
    async with compare() as user:
        await run_view(user, "A/B score")
        user.own.sides.chosen[1] = ModelOptions(model="another", quant="Q4_0")
        await user.resize(120, 40)
        assert "B: fake-raw · llama.cpp Q8_0" in user.screen


async def test_sending_the_same_text_in_another_view_keeps_its_score(compare):
    async with compare() as user:
        await run_view(user, "Score")
        await run_view(user, "Text vs model")
        assert user.own.measured.score.scored_tokens == 12


async def test_a_preset_is_there_after_a_kill(compare, monkeypatch):
    async with compare() as user:
        await user.press("ctrl+g", *"B's", "enter", *"greedy", "enter", "escape")
        await kill(user, monkeypatch)
    async with compare() as user:
        assert user.own.setup.presets == ("balanced", "greedy")


async def test_a_free_run_is_exported(compare):
    async with compare() as user:
        await run_view(user, "A/B write", "The cat")
        await user.press("alt+x", "enter")
    assert json.loads(Path("comparison.json").read_text())["first"][0]["text"] == " sat"


async def test_an_export_never_replaces_the_text(compare):
    Path("text.csv").write_text(ANSWER)
    async with compare() as user:
        await open_file(user, "text.csv")
        await user.press("alt+x")
        await user.send("text.csv")
        assert "is also an input" in user.screen
    assert Path("text.csv").read_text() == ANSWER


async def test_a_texts_encoding_stands_beside_its_score(compare):
    Path("text.txt").write_bytes("cream\nbrûlée".encode("windows-1252"))
    async with compare() as user:
        await open_file(user, "text.txt")
        await user.press("tab", "right")
        assert "line 2 is not UTF-8" in user.screen and "perplexity" in user.screen


async def test_a_name_that_is_no_file_is_asked_for_again(compare):
    async with compare() as user:
        for name in ("", "-", "/dev/null", "~data/x.txt", "n" * 300, "."):
            await user.press("alt+o", "enter")
            await user.send(name)
            assert user.app.screen is not user.app.base and "A text file." not in user.screen
            await user.press("escape")
            assert user.own.measured.source == "model-written sample"


@pytest.mark.slow
async def test_a_rung_of_the_ladder_becomes_the_loaded_model(compare):
    async with compare() as user:
        user.own.view = CompareView.LADDER
        await user.send(ANSWER)
        await user.rest()
        await user.press("tab", "end", "enter")
        await user.until("Now on")
        assert user.app.context.engine.info.precision == "Q4_0"


async def test_compare_measures_under_what_is_applied_and_says_so(compare):
    async with compare() as user:
        user.app.context.applied.toggle_head(Head(1, 2))
        await run_view(user, "Score")
        assert user.own.measured.score.model.applied == "head 1.2 off"
        await run_view(user, "A/B score")
        sides = user.own.measured.comparison.provenance.models
        assert [side.applied for side in sides] == ["head 1.2 off"] * 2
        assert "head 1.2 off" in user.screen
        await run_view(user, "Text vs model")
        assert "given text" in user.screen and "human" not in user.screen.lower()


async def test_the_releases_names_for_the_sample_and_the_given_text_are_upgraded(compare):
    given = {"source": "human", "opening": "The", "text": " cat", "p": [0.5], "tokens": [" cat"]}
    given |= {"perplexity": 2.0, "repetition": 0.0}
    stored = {"text": "The cat", "source": "our sample", "continuations": [given]}
    (folder := paths.state_dir() / "compared").mkdir(parents=True)
    (folder / "old.json").write_text(json.dumps(stored))
    async with compare() as user:
        await user.press("f8")
        assert "Text: model-written sample" in user.screen and "given text" in user.screen
        assert "human" not in user.screen


async def test_a_chat_is_measured_by_its_answers_from_the_session_or_a_file(fake):
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": ANSWER}]
    Path("chats.jsonl").write_text(2 * f"{json.dumps({'messages': turns})}\n")
    async with using(fake, settings=Settings(temperature=0.0)) as user:
        await user.ask("Hi")
        await user.press("f4", "alt+o", "down", "enter")
        await user.rest()
        alone = user.own.measured.score
        assert "".join(each.text for each in alone.tokens) == f"{ANSWER}<|im_end|>"
        await open_file(user, "chats.jsonl")
        assert user.own.measured.score.logprob == pytest.approx(2 * alone.logprob, abs=0.01)
        await run_view(user, "A/B score", "")
        assert "2 assistant turns in 2 conversations" in user.screen
        user.own._record(rungs=[user.own.measured.comparison])
        user.own.view = CompareView.LADDER
        await user.press("x")
        assert "Use Q8_0" in user.screen
