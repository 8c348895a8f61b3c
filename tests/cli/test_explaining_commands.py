from pathlib import Path

import pytest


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
    assert "Answers agree if" in cli(*asked).out
