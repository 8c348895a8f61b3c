"""Steering, ablation and the prompt's options reach each command that interprets a model."""

import math
from pathlib import Path

import pytest
from fake_model import HEAD_PUSH, fake_adapter, fake_vector, pushed_odds
from support import CAT

import lmtui
from lmtui import LmtuiError, ModelOptions, Settings

COMMANDS = {
    "attribute": ("It rained. Who sat?", "--answer", "The cat"),
    "confidence": ("hi", "--samples", 2, "--max-tokens", 2),
    "lens": (CAT,),
    "attention": (CAT,),
    "similar": ("cat", "The cat sat", "the cat"),
    "heads": (CAT,),
    "patch": ("sat on the", "sat it the"),
    "score": ("text.txt",),
    "compare": ("text.txt", "--vs-backend", "llama"),
    "vector": ("pairs.csv", "-o", "made.gguf", "-q", "F16"),
    "task-vector": ("sentiment", "--limit", 1, "--shots", 2),
}


@pytest.fixture
def run(cli, fake):
    Path("text.txt").write_text(CAT)
    Path("pairs.csv").write_text("positive,negative\nthe mat,the bed\n")
    fake_vector(Path("bed.gguf"))

    def run(*arguments):
        result = cli(*arguments, "-m", fake, "-b", "llama", "--json")
        assert result.status == 0, result.err
        return result.json

    return run


@pytest.fixture(scope="module")
def adapter(fake, tmp_path_factory):
    return fake_adapter(tmp_path_factory.mktemp("adapters") / "lora", fake)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_runs_under_what_is_applied(run, adapter, command):
    applied = ("--steer", "bed.gguf:0.5", "--ablate", "2.1", "--adapter", adapter)
    for model in run(command, *COMMANDS[command], *applied)["provenance"]["models"]:
        assert model["applied"] == "bed +0.5, head 2.1 off" and "lora" in model["adapter"]


def test_steering_changes_the_numbers_of_an_attribution_and_a_confidence(run):
    wanted = math.log(pushed_odds(" the", HEAD_PUSH)[" bed"])
    asked = (CAT, "--raw", "--steer", "bed.gguf")
    assert run("attribute", *asked, "--answer", " bed")["logprob"] == pytest.approx(
        wanted, abs=0.02
    )
    found = run("confidence", *asked, "--max-tokens", 1)
    assert found["greedy"]["text"] == "bed"
    assert found["mean_logprob"] == pytest.approx(wanted, abs=0.02)


def test_python_takes_the_same_as_keywords(fake):
    options = ModelOptions(model=str(fake), backend="llama")
    inspector = lmtui.inspect(options, ablate="2.2")
    assert inspector.lens(CAT).answer == " bed" and inspector.info.precision == "F16"
    with lmtui.Model(options.unquantized()) as model:
        short = {"chat": False, "settings": Settings(temperature=0.0, max_tokens=1)}
        assert lmtui.attribute(model, CAT, ablate="2.2", **short).answer == " bed"
        assert lmtui.confidence(model, CAT, ablate="2.2", **short).greedy.text == "bed"
        score = model.score(CAT)
    assert score.summary == f"window {score.window:,} · stride {score.stride:,} · no BOS"
    with pytest.raises(LmtuiError, match="chat cannot apply to token ids"):
        inspector.lens([1, 2], chat=True)


@pytest.mark.parametrize("command", ["lens", "attention", "heads", "patch"])
def test_a_text_is_raw_unless_a_prompt_option_is_given(run, loaded, fake, command):
    text = COMMANDS[command][0]
    assert "".join(run(command, *COMMANDS[command])["tokens"]) == text
    found = run(command, *COMMANDS[command], "--system", "Be kind.")["tokens"]
    assert "".join(found) == loaded(str(fake), "llama").prompt(text, system="Be kind.").text


def test_a_file_goes_before_the_text(run):
    assert "".join(run("lens", "The", "--file", "text.txt")["tokens"]) == f"text.txt:\n{CAT}\n\nThe"


def test_a_free_run_takes_the_prompts_options(run, cli, fake):
    free = ("compare", *COMMANDS["compare"], "--free", "--preset", "greedy")
    assert run(*free, "--raw")["first"][0]["text"] == " mat"
    assert run(*free)["first"][0]["text"] == "The"
    assert "need --free" in cli("compare", "text.txt", "--raw", "-m", fake).err
