"""The Compare screen. Both sides run on llama.cpp, which starts quickly."""

import json
from pathlib import Path

import pytest
from app_conditions import kill
from driving import using
from fake_model import ANSWER
from msgspec import structs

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
        ("A/B", "mean KL"),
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
        user.own.open_view(CompareView(view))
        await user.rest()
        assert user.own.measured == measured
        assert body(user) == lines
        assert user.app.context.engine.state == "unloaded"


async def test_a_result_keeps_its_own_titles_when_the_sides_change(compare):
    async with compare() as user:
        await run_view(user, "A/B tokens")
        user.own.sides.chosen[1] = ModelOptions(model="another", quant="Q4_0")
        await user.resize(120, 40)
        assert "B: fake-raw · llama.cpp Q8_0" in user.screen


async def test_sending_the_same_text_in_another_view_keeps_its_score(compare):
    async with compare() as user:
        await run_view(user, "Score")
        await run_view(user, "Text vs model")
        assert user.own.measured.score.scored_tokens == 12


async def test_comparisons_gather_in_one_table_that_opens_tokens_and_layers(compare):
    async with compare() as user:
        await user.press("f8")
        assert "Press enter to have A and B score" in user.screen
        await run_view(user, "A/B")
        first = user.own.measured.comparison
        user.own.sides.chosen[1] = structs.replace(user.own.sides.chosen[1], quant="Q4_0")
        for _ in range(2):  # the same sides again take their old row
            await user.press("enter")
            await user.rest()
        assert [row.second.model.precision for row in user.own.measured.rows] == ["Q8_0", "Q4_0"]
        await user.press("tab", "home", "enter")
        assert "Where A and B disagree" in user.screen and user.own.heat.tokens == first.tokens
        await user.press("l")
        await user.rest()
        assert user.own.measured.drift.second.endswith("Q8_0") and "Where B drifts" in user.screen
        await user.press("escape")
        assert "same top" in user.screen and user.app.focused.id == "main-table"


async def test_the_old_name_of_free_writing_leads_to_versus(compare):
    async with compare() as user:
        user.own.sides.chosen[1] = structs.replace(user.app.context.engine.options, quant="F16")
        await user.send("/compare-free-running")
        await user.until("A prompt for both sides")
        await user.send("The cat")
        await user.rest()
        assert user.app.current_mode == "write" and "F16" in user.own.document.pair[1].title


async def test_a_guess_from_the_first_position_does_not_lead_the_score(compare):
    async with compare() as user:
        await run_view(user, "Score", "The bed cat sat on the mat")
        score, heat = user.own.measured.score, user.own.heat
        assert not score.bos and 1 in [each.index for each in score.surprising]
        assert "·bed" not in user.screen.partition("most surprising")[2]
        assert heat.role(1) == "heat0" and "surprise  2 " in user.screen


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
        await run_view(user, "Score")
        await user.press("alt+z")
        await user.rest()
        await user.press("tab", "end", "u")
        await user.until("Now on")
        assert user.app.context.engine.info.precision == "Q4_0"


async def test_compare_measures_under_what_is_applied_and_says_so(compare):
    async with compare() as user:
        user.app.context.applied.toggle_head(Head(1, 2))
        await run_view(user, "Score")
        assert user.own.measured.score.model.applied == "head 1.2 off"
        await run_view(user, "A/B tokens")
        sides = user.own.measured.comparison.provenance.models
        assert [side.applied for side in sides] == ["head 1.2 off"] * 2
        assert "head 1.2 off" in user.screen
        await run_view(user, "Text vs model")
        assert "given text" in user.screen and "human" not in user.screen.lower()


async def test_the_releases_names_for_the_sample_and_the_given_text_are_upgraded(compare):
    given = {"source": "human", "opening": "The", "text": " cat", "p": [0.5], "tokens": [" cat"]}
    given |= {"perplexity": 2.0, "repetition": 0.0}
    stored = {"text": "The cat", "source": "our sample", "continuations": [given]}
    written = [[{"id": 5, "text": text, "p": 0.25, "logprob": -1.386}] for text in ("ox", "elk")]
    stored |= {"free_run": written, "free_titles": ["A: one", "B: two"]}
    (folder := paths.state_dir() / "compared").mkdir(parents=True)
    (folder / "old.json").write_text(json.dumps(stored))
    async with compare() as user:
        await user.press("alt+n")
        assert "Text: model-written sample" in user.screen and "given text" in user.screen
        assert "human" not in user.screen
        assert "A/B write, B: two · perplexity 4.0" in user.screen and "elk" in user.screen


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
        await run_view(user, "A/B tokens", "")
        assert "2 assistant turns in 2 conversations" in user.screen
        user.own._record(rungs=[user.own.measured.comparison])
        user.own.view = CompareView.LADDER
        await user.press("x")
        assert "Use Q8_0" in user.screen
