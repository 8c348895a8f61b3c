"""`score` and `compare`: what they print, what they save, and what they leave alone."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from fake_model import ANSWER

from lmtui.cli import scoring
from lmtui.util.errors import LmtuiError


@pytest.fixture(autouse=True)
def text(home):
    Path("text.txt").write_text(ANSWER)


@pytest.fixture
def score(cli, fake_raw):
    return lambda *arguments: cli("score", "-m", fake_raw, "-b", "llama", *arguments)


@pytest.fixture
def compare(cli, fake_raw):
    sides = ("-m", fake_raw, "-q", "F16", "--vs-quant", "Q8_0")
    return lambda *arguments: cli("compare", *sides, *arguments)


def rows_of(name):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_score_saves_each_token(score):
    assert score("text.txt", "-o", "out.csv").status == 0
    assert "".join(row["text"] for row in rows_of("out.csv")) == ANSWER


def test_score_says_when_it_lists_only_some_tokens(score, monkeypatch):
    monkeypatch.setattr(scoring, "MAX_COMPARED_TOKENS", 4)
    assert "Only the first 4 tokens" in score("text.txt", "-o", "out.csv").err


def test_compare_saves_each_token(compare):
    assert 0 < compare("text.txt", "--json", "-o", "out.csv").json["mean_kl"] < 0.01
    assert "".join(row["text"] for row in rows_of("out.csv")) == ANSWER


def test_a_free_run_is_saved_as_it_is_printed(compare):
    printed = compare("text.txt", "--free", "--json", "-o", "out.json").json
    saved = json.loads(Path("out.json").read_text())
    assert saved.pop("lmtui")["kind"] == "comparison" and printed["first"] and saved == printed


def test_a_free_run_is_saved_as_a_table(compare):
    presets = ("--preset", "greedy", "--vs-preset", "creative", "--seed", 3)
    Path("text.txt").write_text("The")
    printed = compare("text.txt", "--free", *presets, "--json", "-o", "out.csv").json
    rows = [row for row in rows_of("out.csv") if row["side"] == "second"]
    assert [int(row["id"]) for row in rows] == [token["id"] for token in printed["second"]]
    assert [row["diverged"] for row in rows].index("True") == printed["divergence"]


@pytest.mark.parametrize("name", ["out.json", "out.csv"])
@pytest.mark.parametrize("command", ["score", "compare", "compare --free"])
def test_a_command_replaces_its_earlier_result(request, command, name):
    fixture, *flags = command.split()
    run = request.getfixturevalue(fixture)
    run("text.txt", *flags, "-o", name)
    before = Path(name).read_text()
    Path("text.txt").write_text("A dog sat on the")
    assert run("text.txt", *flags, "-o", name).status == 0
    assert Path(name).read_text() != before


@pytest.mark.parametrize("command", ["score", "compare"])
def test_a_command_never_writes_over_its_text(request, command):
    shutil.copy("text.txt", "text.csv")
    result = request.getfixturevalue(command)("text.csv", "-o", "text.csv")
    assert result.status == 2 and "is also an input" in result.err
    assert Path("text.csv").read_text() == ANSWER


def test_a_command_never_writes_over_its_model(score, fake_raw):
    before = (fake_raw / "config.json").read_text()
    assert score("text.txt", "-o", fake_raw / "config.json").status == 2
    assert (fake_raw / "config.json").read_text() == before


@pytest.mark.parametrize("command", ["score", "compare"])
def test_a_result_outlives_a_failed_save(request, monkeypatch, command):
    def fail(result, path):
        raise LmtuiError("No space left on device.")

    monkeypatch.setattr(scoring, "save_analysis", fail)
    result = request.getfixturevalue(command)("text.txt", "-o", "out.json")
    assert result.status == 2 and "perplexity" in result.out and "No space" in result.err


def test_a_result_is_saved_though_it_cannot_be_printed(score, monkeypatch):
    def fail(result):
        raise LmtuiError("No space left on device.")

    monkeypatch.setattr(scoring, "show_json", fail)
    assert score("text.txt", "--json", "-o", "out.json").status == 2
    assert json.loads(Path("out.json").read_text())["scored_tokens"] == 12


def test_another_encoding_is_named_beside_the_score(score):
    Path("text.txt").write_bytes("cream\nbrûlée".encode("cp1252"))
    result = score("text.txt", "--json")
    assert result.json["perplexity"] and "text.txt, line 2 is not UTF-8" in result.err


def test_two_models_of_one_name_are_told_apart(cli, fake_raw):
    for run in ("runA", "runB"):
        shutil.copytree(fake_raw, f"{run}/final")
    told = cli("compare", "text.txt", "-m", "runA/final", "--vs-model", "runB/final", "-qF16").err
    assert "A: runA/final" in told and "B: runB/final" in told


def test_two_kinds_of_comparison_are_refused(compare):
    assert "Give one of them" in compare("text.txt", "--free", "--ladder").err
