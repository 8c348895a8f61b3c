"""`gains` takes the same prompt and intervention as `generate`."""

import math

import pytest
from fake_model import HEAD_PUSH, fake_vector, pushed_odds
from support import CAT

import lmtui


def test_both_models_run_under_the_intervention(fake, cli, tmp_path):
    (tmp_path / "start.txt").write_text(CAT)
    models = ("-m", fake, "--base", fake, "-b", "llama", "-q", "F16")
    asked = ("", "--file", tmp_path / "start.txt", "--raw", "--temperature", 0, "--max-tokens", 1)
    for flags in (("--ablate", "2.2"), ("--steer", fake_vector(tmp_path / "bed.gguf"))):
        found = cli("gains", *asked, *models, *flags, "--json").json
        ((base,), (tuned,)) = found["base"], found["tuned"]
        assert base["text"] == tuned["text"] == " bed"
        wanted = math.log(pushed_odds(" the", HEAD_PUSH)[" bed"])
        assert [base["base"], base["tuned"]] == pytest.approx([wanted] * 2, abs=0.01)


def test_the_result_names_the_intervention(fake):
    options = lmtui.ModelOptions(model=str(fake), backend="llama")
    found = lmtui.gains("Hi", options, options, ablate="2.1", system="Be brief", max_tokens=1)
    assert "head 2.1 off" in found.provenance.summary
