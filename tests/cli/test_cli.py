import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import BERT, CAT, CAT_IDS, GPT2, run_lmtui

from lmtui import paths

M = ("-m", GPT2)


def test_next_and_generate(cli):
    result = cli("next", CAT, *M, "-b", "torch", "--top-k", 5, "--top", 6, "--json").json
    assert result["prompt_ids"] == CAT_IDS and result["rest"] == pytest.approx(0.673, abs=1e-3)
    assert [c["cut_by"] for c in result["candidates"]] == [None] * 5 + ["top-k"]
    assert result["candidates"][0]["p_sampled"] == pytest.approx(0.258, abs=1e-3)
    *tokens, done = cli("generate", CAT, *M, "--temperature", 0, "--max-tokens", 3, "--json").lines
    assert all(
        each["event"] == "token" and {"id", "text", "p", "candidates"} <= each.keys()
        for each in tokens
    )
    assert (done["event"], done["text"], done["reason"]) == (
        "done",
        " floor, and",
        "max_tokens",
    ) and done["tokens_per_s"]


def test_the_fields_of_the_other_commands(cli):
    Path("t.txt").write_text(f"{CAT} mat.")
    run = cli("eval", "sentiment", *M, "--shots", "0,1", "--limit", 2, "--json").json["runs"][1]
    assert {"shots", "seed", "accuracy", "calibrated_accuracy"} <= run.keys()
    assert {"gold", "predicted", "logprobs"} <= run["items"][0].keys()
    assert cli("score", "t.txt", *M, "--json", "-o", "s.csv").json["scored_tokens"] == 6
    assert (
        0
        < cli("compare", "t.txt", *M, "--vs-quant", "q8_0", "--json", "-o", "c.csv").json["mean_kl"]
        < 0.01
    )
    assert (
        len(Path("s.csv").read_text().splitlines())
        == len(Path("c.csv").read_text().splitlines())
        == 8
    )
    assert (
        cli("fill", "The [MASK] sat on the mat.", "--json").json["masks"][0]["candidates"][0][
            "text"
        ]
        == "girl"
    )
    assert len(cli("similar", "a", "a b", "b a", "-m", BERT, "--json").json["cosine"]) == 2
    assert cli("convert", *M, "--json").json["bits_per_weight"] > 8
    assert any("gpt2" in each["name"] for each in cli("cache", "--json").json["files"])


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("next hi --top-p 1.5", "top-p must be"),
        ("next hi --temperature nan", "temperature must be"),
        ("next hi --beams 33", "beams must be"),
        ("next hi -m ./absent", "no model folder"),
        ("next hi -m 'not a/model/name'", "no model"),
        (f"next hi -m {GPT2} --device cuda:7", "not available"),
        (f"next 'a b c d' -m {GPT2} --context 2", "context holds 2"),
        (f"next hi -m {GPT2} --chat", "no chat template"),
        ("next hi -b server", "--url"),
        ("next hi -b server --url http://me:secret@localhost", "LMTUI_API_KEY"),
        ("generate hi --preset gredy", "Did you mean 'greedy'"),
        ("generate hi --template sentimnt", "Did you mean 'sentiment'"),
        ("eval absent.toml", "Could not read"),
        ("eval sentiment --shots a", "whole numbers"),
        ("eval sentiment --seeds 5000", "limit is 2,000"),
        ("eval sentiment -o out.xlsx", ".json or .csv"),
        ("score absent.txt", "Could not read"),
        ("score /dev/null", "empty"),
        ("compare /dev/null --window 4 --stride 5", "above the window"),
        ("fill 'no gap'", "no [MASK]"),
        (f"attention hi -m {GPT2} --layer 13", "layers from 1 to 12"),
        (f"lens hi -m {GPT2} -b llama", "only PyTorch"),
        ("tune sentiment -o x --steps 0", "steps must be"),
        ("export", "No session"),
        ("bench prse", "Did you mean 'prose'"),
        ("--theme drak", "Did you mean 'dark'"),
        ("", "needs a terminal"),
    ],
)
def test_a_mistake_exits_2_with_its_cause(cli, command, cause):
    result = cli(*shlex.split(command))
    assert (result.status, result.out) == (2, "") and cause in result.err


def test_a_flag_wins_over_a_variable_which_wins_over_the_file(cli, monkeypatch):
    paths.config_file().parent.mkdir(parents=True)
    paths.config_file().write_text('model = "./file"\ntheme = "light"')
    assert "./file" in cli("next", "hi").err
    monkeypatch.setenv("LMTUI_MODEL", "./variable")
    assert (
        "./variable" in cli("next", "hi").err and "./flag" in cli("next", "hi", "-m", "./flag").err
    )
    settings = cli("config", "--json").json["settings"]
    assert [settings[name]["source"] for name in ("model", "theme", "quant")] == [
        "LMTUI_MODEL",
        "file",
        "default",
    ]
    for text, nearest in (
        ('modle = "x"', "'model'"),
        ('[keys]\npuase = "f11"', "'pause'"),
        ('[keys]\npause = "ctlr+u"', "'ctrl+u'"),
    ):
        paths.config_file().write_text(text)
        assert nearest in cli("config").err


def test_a_bad_value_is_blamed_on_its_source(cli, monkeypatch):
    paths.config_file().parent.mkdir(parents=True)
    paths.config_file().write_text('quant = "Q3"')
    assert "'quant' in" in cli("config").err and "config.toml" in cli("config").err
    monkeypatch.setenv("LMTUI_QUANT", "Q2")
    assert "LMTUI_QUANT: 'Q2'" in cli("config").err


def test_standard_input():
    assert "floor" in run_lmtui("next", "-", *M, input=CAT + "\n").stdout


@pytest.mark.parametrize("ending", ["pipe", "interrupt"])
def test_a_closed_pipe_and_ctrl_c_end_quietly(ending):
    command = [sys.executable, "-m", "lmtui", "generate", CAT, *M, "--json", "--ban", "50256"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A shell's background job ignores SIGINT, and its children would too.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdout.readline()
        process.stdout.close() if ending == "pipe" else process.send_signal(signal.SIGINT)
        assert not process.stderr.read().strip()


def test_doctor_bench_version_and_completion(cli, tiny):
    findings = {each["topic"]: each for each in cli("doctor", "--json").json["findings"]}
    assert findings["PyTorch"]["remedy"] is None and findings["llama.cpp"]["remedy"] is None
    results = cli("bench", "prose", "torch", "sampler", "-m", tiny, "--rounds", 1, "--json").json[
        "results"
    ]
    assert [each["work"] for each in results if each["ratio"] > 0] == ["prose", "torch", "sampler"]
    assert "0.1.0" in cli("--version").out and "_LMTUI_COMPLETE" in cli("completion", "bash").out
