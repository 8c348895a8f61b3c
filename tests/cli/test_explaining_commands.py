import math
from pathlib import Path

import pytest


@pytest.fixture
def cli(cli):
    return lambda *arguments: cli(*arguments, "-b", "llama")


def test_attribute_gives_offsets_into_the_prompt_and_its_files(cli, fake):
    Path("notes.txt").write_text("Bees hum.\r\nCats nap.\r\n", newline="")
    prompt = "Il a gelé. It snowed. Who sat?"
    found = cli("attribute", prompt, "--file", "notes.txt", "--refine", "-m", fake, "--json").json
    texts = {"prompt": prompt, "notes.txt": "Bees hum.\nCats nap."}
    assert found["answer"].startswith("The cat sat") and len(found["sources"]) == 4
    for each in found["sources"] + found["question"] + found["refined"]["sources"]:
        assert texts[each["where"]][each["start"] : each["end"]] == each["text"]
        assert each["score"] == pytest.approx(0, abs=0.01)


def test_attribute_says_when_nothing_matters(cli, fake):
    result = cli("attribute", "It [b]rained\x1b[2J. Who sat?", "--answer", "The cat", "-m", fake)
    assert "Nothing in the context matters" in result.out
    assert "It [b]rained" in result.out and "\x1b" not in result.out


def test_confidence(cli, fake):
    asked = ("confidence", "The cat sat on the", "--raw", "--samples", 20, "--seed", 1, "-m", fake)
    found = cli(*asked, "--stop", ",", "--stop", ".", "--json").json
    assert found["groups"][0]["text"] == "mat" and 1 < found["entropy_bits"] < 2.5
    assert found["greedy"]["text"] == "mat"
    assert found["mean_logprob"] == pytest.approx(math.log(0.5 * 0.8) / 2, abs=0.01)
    lines = cli(*asked, "--stop", ",").out.splitlines()
    assert lines[0].startswith("Mean log-probability -0.46 (63.") and lines[1].endswith(": mat")


@pytest.mark.parametrize("command", ["attribute", "confidence"])
def test_the_engine_and_the_warnings_reach_the_terminal_and_json(cli, fake, command):
    Path("notes.txt").write_bytes("Il a gelé à Noël.".encode("cp1252"))
    asked = (command, "The cat", "--file", "notes.txt", "--raw", "--answer", "sat", "-m", fake)
    asked += ("--temperature", 0)
    shown, found = cli(*asked), cli(*asked, "--json").json
    assert "llama.cpp F16" in shown.err and found["provenance"]["models"][0]["precision"] == "F16"
    assert "notes.txt" in found["warnings"][0] and found["notes"] == found["warnings"][1:] != []
    assert all(shown.err.count(each) == 1 for each in found["warnings"][:2])
    assert "llama.cpp Q8_0" in cli(*asked, "--quant", "Q8_0").err


def test_a_score_within_rounding_never_matters(cli, fake):
    asked = ("attribute", "It rained. Who sat?", "--answer", "The cat sat on the mat", "-m", fake)
    coarse, fine = cli(*asked, "--quant", "Q8_0", "--json").json, cli(*asked, "--json").json
    assert coarse["threshold"] == coarse["rounding"] == pytest.approx(0.3 * math.sqrt(6))
    assert fine["rounding"] < fine["threshold"] == pytest.approx(math.log(2))


def test_maps_are_unquantized_unless_asked_and_carry_their_warnings(cli, fake_raw):
    asked = ("patch", "sat on the", "sat it the", "-m", fake_raw)
    shown, found = cli(*asked), cli(*asked, "--quant", "Q8_0", "--json").json
    assert "fake-raw on llama.cpp F16" in shown.err and "no gap to close" in shown.err
    assert found["provenance"]["models"][0]["precision"] == "Q8_0"
    assert "no gap to close" in found["warnings"][0]
