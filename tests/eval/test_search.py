"""The search for a better prompt."""

import zlib
from pathlib import Path

import pytest
from experiments import reviews
from fake_model import ANSWER

import lmtui
from lmtui import LmtuiError, LmtuiWarning
from lmtui.eval import grading
from lmtui.eval.halving import Standing, cost, estimate, schedule
from lmtui.eval.search import Optimizer, Search

WORDS = {"0": "negative", "1": "positive"}


def rows(name, count):
    return [{"text": f"{name} {at}", "label": str(at % 2)} for at in range(count)]


def task(**changes):
    return reviews(rows("test", 60), train=rows("train", 80), labels=WORDS, examples=[], **changes)


@pytest.fixture
def search(loaded, fake_raw, monkeypatch):
    """On a model that guesses, but for the label words that it `knows`. It notes what it sees."""

    def run(knows=(), seen=None, **fields):
        def grade(grader, queries):
            grades = []
            for row, shots, encoded, _ in queries:
                if seen is not None:
                    seen.append((row["text"], [shot["text"] for shot in shots]))
                said = zlib.crc32(repr(encoded.ids).encode()) % 2
                if tuple(grader.task.labels.values()) == knows:
                    said = int(row["label"])
                grades.append(grading.grade_labels(grader.task, row, [-1.0 - said, said - 2.0]))
            return grades

        monkeypatch.setattr(grading.Grader, "grade", grade)
        return loaded(fake_raw, "llama").optimize(task(), shots=2, **{"budget": 200} | fields)

    return run


@pytest.mark.parametrize("budget", [32, 100, 400, 5000])
@pytest.mark.parametrize("size", [8, 30, 2000])
def test_the_rounds_keep_to_the_budget(budget, size):
    rounds = schedule(budget, size)
    assert budget / 2 < cost(rounds) <= budget and rounds[-1].rows <= size


def test_of_two_prompts_with_one_accuracy_the_surer_is_ahead():
    def marks(*margins):
        return [Standing(1.0, margin, str(at % 2)) for at, margin in enumerate(margins)]

    assert estimate(marks(3, 3, 2, 2)) > estimate(marks(0.1, 0.1, 1.1, 1.1))


def test_it_finds_the_good_words_and_drops_losers_early(search):
    found = search(knows=("bad", "good"), output="best.toml")
    assert found.gain and found.score == 1 and 0.3 < found.random_score < 0.7
    assert lmtui.load_task("best.toml").labels == {"0": "bad", "1": "good"}
    assert lmtui.load_task("best.toml").examples == found.task.examples
    finalists = [trial for trial in found.trials if trial.round == found.trials[-1].round]
    assert len(finalists) <= 3 < found.candidates and found.trials[-1].spent <= 200


def test_a_lucky_winner_is_not_called_a_gain(search):
    for seed in range(3):
        found = search(seed=seed, budget=100)
        assert not found.gain and found.verdict.startswith("No gain")


def test_the_reported_rows_play_no_part_in_the_choice(search):
    found = search(seen=(seen := []))
    choosing, testing = seen[: found.trials[-1].spent], seen[found.trials[-1].spent :]
    assert all(query.startswith("train") and query not in shots for query, shots in choosing)
    assert all(query.startswith("test") for query, _ in testing)
    assert all(shot.startswith("train") for _, shots in seen for shot in shots)


def test_one_file_is_split_so_that_no_input_is_on_both_sides():
    twice = rows("row", 40) + rows("ROW ", 40)
    split = Optimizer(Search(task=reviews(twice, examples=[]))).split
    parts = [{row["text"].split()[1] for row in part} for part in split[:3]]
    assert split.uses_test_file and sum(map(len, parts)) == len(set.union(*parts)) == 40


def test_only_what_is_asked_for_varies():
    own = reviews(rows("test", 60), examples=rows("mine", 3))
    candidates = Optimizer(Search(task=own, vary="order")).candidates
    assert len(candidates) == 6 and candidates[0] == own
    assert all(each.with_examples(own.examples) == own for each in candidates)


@pytest.mark.parametrize(
    ("fields", "told"),
    [
        ({"budget": 3}, "budget takes a number from 32"),
        ({"vary": ["shot"]}, "shots"),
        ({"words": [("bad",)]}, "a different word for each label"),
        ({"shots": 120}, "too few rows"),
        ({"output": "rows.json"}, "in .toml"),
    ],
)
def test_mistakes_show_before_a_model_loads(fields, told):
    with pytest.raises(LmtuiError, match=told):
        lmtui.optimize(task(), "./no-such-model", **fields)


@pytest.mark.slow
def test_the_winners_score_is_what_an_experiment_gives_it(exact):
    good, bad = ["superb", "lovely", "great", "a joy"], ["dull", "awful", "weak", "a bore"]

    def of(*nouns):
        pairs = [(0, word) for word in bad] + [(1, word) for word in good]
        return [{"text": f"{noun}: {word}", "label": at} for noun in nouns for at, word in pairs]

    own = reviews(of("plot"), train=of("cast", "film"), labels=WORDS, examples=[])
    found = exact.optimize(own, shots=1, budget=32, output="best.toml")
    assert found.score == exact.evaluate("best.toml").runs[0].accuracy


def test_the_command_saves_the_winner_and_never_over_its_task(cli, fake_raw):
    arguments = ("-m", fake_raw, "-b", "llama", "--budget", 32, "--shots", 1)
    found = cli("optimize", "sentiment", *arguments, "-o", "best.toml", "--json").json
    assert lmtui.load_task("best.toml").examples == found["task"]["examples"]
    before = Path("best.toml").read_text()
    assert "also an input" in cli("optimize", "best.toml", *arguments, "-o", "best.toml").err
    assert Path("best.toml").read_text() == before
    assert "unseen rows" in cli("optimize", "best.toml", *arguments).out


def test_rows_that_do_not_fit_are_left_out_and_not_scored_as_wrong(loaded, fake_raw):
    def recited(name):
        return [{"q": f"{name} {at}" + "x" * 1100 * (at % 4 == 0), "a": ANSWER} for at in range(32)]

    own = lmtui.Task(example="{q}: {a}", answer="a", train=recited("a"), test=recited("b"))
    with pytest.warns(LmtuiWarning, match="8 of the unseen ones"):
        found = loaded(fake_raw, "llama").optimize(own, shots=1, budget=32)
    assert (found.score, found.random_score, found.rows) == (1, 1, 24)


def test_the_limit_is_a_seeded_sample_of_a_sorted_file():
    ordered = sorted(rows("test", 60), key=lambda row: row["label"])
    own = reviews(ordered, train=rows("train", 80))
    first, again, other = (
        Optimizer(Search(task=own, limit=12, seed=seed)).split.unseen for seed in (0, 0, 1)
    )
    assert first == again != other and {row["label"] for row in first} == {"0", "1"}


def test_the_command_is_unquantized_unless_asked_and_records_its_warnings(cli, fake_raw):
    command = ("optimize", "sentiment", "-m", fake_raw, "-b", "llama", "--budget", 32)
    done = cli(*command, "--json")
    assert done.json["provenance"]["models"][0]["precision"] == "F16"
    assert done.json["provenance"]["data_sha256"].keys() == {"test", "shots"}
    assert done.json["warnings"] and all(done.err.count(w) == 1 for w in done.json["warnings"])
    assert "Q8_0" in cli(*command, "-q", "Q8_0").out
