"""The commands give the right figures on a real model, and the small ones run."""

import pytest
from support import CAT, CAT_IDS, GPT2


@pytest.mark.slow
def test_next_shows_the_models_odds_and_the_samplers(cli):
    result = cli("next", CAT, "-m", GPT2, "-b", "torch", "--top-k", 5, "--top", 6, "--json").json
    assert result["prompt_ids"] == CAT_IDS and result["rest"] == pytest.approx(0.673, abs=1e-3)
    assert [each["cut_by"] for each in result["candidates"]] == [None] * 5 + ["top-k"]
    assert result["candidates"][0]["p_sampled"] == pytest.approx(0.258, abs=1e-3)


@pytest.mark.slow
def test_generate_streams_tokens_and_then_the_whole(cli):
    greedy = ("--temperature", 0, "--max-tokens", 3)
    *tokens, done = cli("generate", CAT, "-m", GPT2, *greedy, "--json").lines
    assert [each["text"] for each in tokens] == [" floor", ",", " and"]
    assert (done["event"], done["text"], done["reason"]) == ("done", " floor, and", "max_tokens")


@pytest.mark.slow
def test_fill_uses_bert_by_default(cli):
    (mask,) = cli("fill", "The [MASK] sat on the mat.", "--json").json["masks"]
    assert mask["candidates"][0]["text"] == "girl"


@pytest.mark.slow
def test_bench_times_each_work_that_is_named(cli, fake_raw):
    works = ["prose", "repeatable", "torch", "sampler"]
    results = cli("bench", *works, "-m", fake_raw, "--rounds", 1, "--json").json["results"]
    assert [each["work"] for each in results if each["ratio"] > 0] == works


def test_version(cli):
    assert "0.1.0" in cli("--version").out


def test_completion(cli):
    assert "_LMTUI_COMPLETE" in cli("completion", "bash").out


def test_an_option_before_its_command_is_refused(cli):
    assert "Put --model after the command" in cli("-m", GPT2, "next", CAT).err


@pytest.mark.slow
def test_doctor_finds_both_engines(cli):
    findings = {each["topic"]: each for each in cli("doctor", "--json").json["findings"]}
    assert findings["PyTorch"]["remedy"] is None and findings["llama.cpp"]["remedy"] is None
