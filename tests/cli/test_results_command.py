"""`lmtui results`, and what `eval` leaves for it."""

import json
from pathlib import Path

import pytest

TASK = 'example = "{text} %s {answer}"\nanswer = "answer"\ntest = "rows.csv"\n'


@pytest.fixture
def evaluate(cli, fake_raw):
    """The model goes on with "on the mat, and then it fell asleep." after " sat" alone."""
    Path("rows.csv").write_text("text,answer\n" + "".join(f"Cat {n},mat\n" for n in range(8)))
    for word in ("sat", "fell"):
        Path(f"{word}.toml").write_text(TASK % word)
    common = ("-m", fake_raw, "-b", "llama", "--max-tokens", 4, "--json")
    return lambda *arguments: cli("eval", *arguments, *common).json


def test_two_wordings_get_their_difference(evaluate):
    (test,) = evaluate("fell.toml", "--vs-template", "sat.toml", "--metric", "contains")[
        "comparisons"
    ]
    assert (test["difference"], test["p"]) == (1, pytest.approx(2 / 2**8))
    assert 0 < test["interval"][0] < test["interval"][1] == 1


def test_an_experiment_is_shown_again_as_it_was(cli, evaluate):
    document = evaluate("sat.toml", "-o", "saved.json")
    assert cli("results", "show", document["id"], "--json").json == document
    assert cli("results", "show", "saved.json", "--json").json == document | {"id": ""}
    assert document["id"] in cli("results").out
    assert json.loads(Path("saved.json").read_text())["comparisons"] == []


def test_rescoring_keeps_both_and_comparing_needs_one_metric(cli, evaluate):
    strict = evaluate("sat.toml")
    loose = cli("results", "rescore", "--metric", "contains", "--json").json
    assert [each["runs"][0]["accuracy"] for each in (strict, loose)] == [0, 1]
    assert len(cli("results", "--json").json["experiments"]) == 2
    assert "cannot be compared" in cli("results", "compare", strict["id"], loose["id"]).err
    assert cli("results", "rerun", loose["id"], "--json").json["runs"][0]["accuracy"] == 1


def test_single_runs_are_compared(cli, evaluate):
    evaluate("fell.toml", "--vs-template", "sat.toml", "--metric", "contains")
    assert (
        "last:2 beats last:1 by 100.0 points" in cli("results", "compare", "last:1", "last:2").out
    )
    assert "no run 3" in cli("results", "compare", "last:1", "last:3").err
    assert r"\toprule" in cli("results", "table", "-f", "latex").out


def test_what_is_not_results_is_named(cli):
    Path("rows.json").write_text('[{"text": "a"}]')
    assert "not an experiment's results" in cli("results", "show", "rows.json").err
    assert "No experiment is kept" in cli("results", "delete", "abcdef").err
