"""Every result says what it was measured on, and no front end drops a warning."""

import csv
import hashlib
import math
import warnings
from pathlib import Path

import pytest
from fake_model import ANSWER
from support import CAT, DISTIL, GPT2, SMOL, plain_model
from vectors import foreign_vector, random_directions

import lmtui
from lmtui.result import Provenance, Result, measured, sha256
from lmtui.util import paths
from lmtui.util.errors import warn


@pytest.fixture(autouse=True)
def text(home):
    Path("text.txt").write_text(ANSWER)


def test_a_warning_reaches_the_result_though_python_hides_it():
    def events():
        yield Result()
        warn("late")
        yield Result(warnings=["own"])

    with warnings.catch_warnings(action="ignore"):
        first, last = measured(events(), Provenance.of(seeds=[3]))
    assert (first.warnings, last.warnings, last.provenance.seeds) == ([], ["late", "own"], (3,))


def test_only_the_last_result_raises_its_own_warnings():
    with pytest.warns(lmtui.LmtuiWarning) as raised:
        list(measured([Result(warnings=["so far"]), Result(warnings=["in the end"])]))
    assert [str(each.message) for each in raised] == ["in the end"]


def test_a_score_names_its_model_text_and_versions(cli, fake_raw):
    found = cli("score", "text.txt", "-m", fake_raw, "-b", "llama", "--json").json["provenance"]
    assert found["data_sha256"] == {"text": sha256(ANSWER)}
    assert found["models"][0]["name"] == str(fake_raw) and "llama-cpp-python" in found["versions"]


def test_a_warning_from_reading_the_text_is_in_the_json_and_the_table(cli, fake_raw):
    Path("text.txt").write_bytes("cream\nbrûlée".encode("cp1252"))
    done = cli("score", "text.txt", "-m", fake_raw, "-b", "llama", "--json", "-o", "out.csv")
    with Path("out.csv").open(encoding="utf-8-sig") as file:
        row = next(csv.DictReader(file))
    assert "UTF-8" in done.json["warnings"][0] and "UTF-8" in row["warnings"]
    assert done.err.count("UTF-8 (") == 1 and "llama.cpp F16" in row["measured_on"]


@pytest.mark.parametrize(
    ("flags", "precision"),
    [
        pytest.param((), "fp32", marks=pytest.mark.slow),
        (("-b", "llama"), "F16"),
        (("-q", "Q8_0"), "Q8_0"),
    ],
)
def test_score_is_unquantized_unless_its_own_flags_ask(cli, fake_raw, flags, precision):
    paths.config_file().parent.mkdir(parents=True)
    paths.config_file().write_text('quant = "Q4_0"')
    found = cli("score", "text.txt", "-m", fake_raw, *flags, "--json").json
    assert found["model"]["precision"] == precision


@pytest.mark.slow
def test_a_steered_score_equals_transformers_and_says_so(cli):
    import torch

    directions = random_directions([3], 768)
    foreign_vector("mood.gguf", directions, hint="gpt2")
    Path("text.txt").write_text(CAT)
    found = cli("score", "text.txt", "-m", DISTIL, "--steer", "mood.gguf", "--json").json
    model, ids = plain_model(DISTIL), torch.tensor([[464, 3797, 3332, 319, 262]])
    added = torch.from_numpy(directions[3])
    with torch.inference_mode():
        plain = math.exp(model(ids, labels=ids).loss)
        with model.transformer.h[3].register_forward_hook(lambda _, __, out: out + added):
            steered = math.exp(model(ids, labels=ids).loss)
    assert found["perplexity"] == pytest.approx(steered, rel=1e-3) != plain
    assert found["provenance"]["models"][0]["applied"] == "mood +1"
    digest = hashlib.sha256(Path("mood.gguf").read_bytes()).hexdigest()
    assert found["provenance"]["models"][0]["steering_sha256"] == [digest]


@pytest.mark.parametrize("kind", [(), ("--free",), ("--layers",)])
def test_a_comparison_names_both_sides(cli, fake_raw, kind):
    sides = ("-m", fake_raw, "-q", "F16", "--vs-quant", "Q8_0", "--ablate", "1.1")
    models = cli("compare", "text.txt", *sides, *kind, "--json").json["provenance"]["models"]
    assert [(each["precision"], each["applied"]) for each in models] == [
        ("F16", "head 1.1 off"),
        ("Q8_0", "head 1.1 off"),
    ]


def test_an_inspection_carries_its_warning(cli, fake_raw):
    found = cli("lens", "The cat", "-m", fake_raw, "-q", "F16", "--answer", "c", "--json")
    assert found.json["provenance"]["models"][0]["precision"] == "F16"
    assert "no space before it" in found.json["warnings"][0]


@pytest.mark.slow
def test_a_prompt_cannot_reach_a_model_with_another_vocabulary(loaded):
    prompt = loaded(GPT2, "torch").prompt(CAT)
    assert loaded(GPT2, "llama").next(prompt).candidates[0].text == " floor"
    other = loaded(SMOL, "llama", "Q8_0")
    with pytest.raises(lmtui.LmtuiError, match="another vocabulary"):
        other.next(prompt)
    with pytest.raises(lmtui.LmtuiError, match="another vocabulary"):
        list(other.generate(prompt))


def test_a_gguf_has_the_vocabulary_of_its_checkpoint(fake_raw):
    file = lmtui.convert(fake_raw, "fake.gguf").path
    with lmtui.load(fake_raw, backend="llama") as model, lmtui.load(file) as gguf:
        assert model.info.vocabulary == gguf.info.vocabulary
        assert model.info.revision != gguf.info.revision


def test_next_and_generate_say_what_they_ran_on(cli, fake_raw):
    flags = ("The cat", "-m", fake_raw, "--ablate", "1.1", "--seed", "7", "--json")
    for command, seeds in (("next", []), ("generate", [7])):
        found = cli(command, *flags).json["provenance"]
        assert (found["models"][0]["applied"], found["seeds"]) == ("head 1.1 off", seeds)
