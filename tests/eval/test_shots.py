"""Control over the shots, and a script's own functions as the metric and the choice of shots."""

import json
from pathlib import Path

import pytest
from experiments import reviews

import lmtui
from lmtui import Design, LmtuiError, Task
from lmtui.eval import checkpoint
from lmtui.eval.shots import Draw

POOL = [{"text": f"shot {at}", "label": str(at % 2)} for at in range(12)]


@pytest.fixture
def model(loaded, fake_raw):
    return loaded(str(fake_raw), "llama")


def wrong(run):
    return {at for at in run.shot_rows if run.examples[at]["label"] != POOL[at]["label"]}


def test_every_variant_has_the_same_rows_and_is_tested_in_pairs(model):
    design = {"variants": ["gold", "random", "flipped"], "corrupt": [0.25, 0.5]}
    results = model.evaluate(reviews(examples=POOL), shots=8, seeds=2, **design)
    for seed in (0, 1):
        runs = {run.variant: run for run in results.runs if run.seed == seed}
        assert len({tuple(run.shot_rows) for run in runs.values()}) == 1
        counts = [len(wrong(runs[each])) for each in ("gold", "25% wrong", "50% wrong", "flipped")]
        assert counts == [0, 2, 4, 8] and wrong(runs["25% wrong"]) < wrong(runs["50% wrong"])
    tests = results.comparisons()
    assert len(tests) == 10 and {(each.test, each.draws) for each in tests} == {("crossed", (2, 2))}


def test_a_share_that_is_rounded_says_so(model):
    results = model.evaluate(reviews(examples=POOL), shots=4, corrupt=0.3)
    assert "Corrupted shots are whole: 30% of 4 is taken as 1." in results.warnings


def test_patterns_and_given_rows_are_conditions(cli, fake_raw):
    Path("train.json").write_text(json.dumps(POOL))
    Path("task.toml").write_text(
        f'example = "{{text}}: {{label}}"\nanswer = "label"\ntest = "{reviews().test}"\n'
        'train = "train.json"\n[labels]\n0 = "very bad"\n1 = "very good"\n'
    )
    flags = ["--pattern", "very bad,very bad,1", "--pattern", "1 0 0", "--shot-rows", "7,2,4"]
    flags += ["--corrupt", "100%", "--seeds", "2", "-m", str(fake_raw), "-b", "llama", "-q", "F16"]
    cli("eval", "task.toml", *flags)
    results = lmtui.open_results()
    rows = {(r.selection, r.seed): r.shot_rows for r in results.runs if r.variant == "gold"}
    assert [at % 2 for at in rows["very bad ×2, very good", 1]] == [0, 0, 1]
    assert [at % 2 for at in rows["very good, very bad ×2", 1]] == [1, 0, 0]
    assert {*rows["very bad ×2, very good", 1]} == {*rows["very good, very bad ×2", 1]}
    assert rows["rows 7 2 4", 0] == [7, 2, 4] and len(rows) == 5
    assert len(results.summary()) == 6 and "| 100% wrong | rows 7 2 4 | 3 |" in results.table()


def test_a_pattern_holds_when_the_item_is_among_its_shots(model):
    (run,) = model.evaluate(reviews(examples=[]), patterns=[1, 1, 0], orders=3).runs
    for item in run.items:
        shots = run.task_for(item).examples
        assert item.row not in shots and [row["label"] for row in shots] == [*"110"]


@pytest.mark.parametrize("design", [{"variants": "flipped"}, {"corrupt": 1}])
def test_a_wrong_option_is_one_of_the_rows_own(design):
    pool = [{"q": str(n), "o": json.dumps([*"abcd"[:n]]), "a": "0"} for n in (2, 3, 4)]
    task = Task(example="{q} {a}", answer="a", choices="o", test="rows.json")
    draw = Draw(pool, Design(task=task, **design).cells()[-1], False)
    assert all(0 < int(draw.shown(at)["a"]) < at + 2 for at in range(3))


@pytest.mark.parametrize(
    ("design", "cause"),
    [
        ({"corrupt": 25}, "shares from 0 to 1"),
        ({"patterns": "0 meh"}, "unknown label 'meh'"),
        ({"patterns": "0 0"}, "needs 2 examples of 'very bad'"),
        ({"shot_rows": [0, 2]}, "no row 2"),
        ({"shot_rows": [-1]}, "rows from 0"),
        ({"shot_rows": [0], "shots": 1, "retrieve": "bm25"}, "no pattern or rows"),
        ({"metric": lambda answer: 1}, r"must take \(answer, gold\)"),
    ],
)
def test_mistakes_are_found_before_a_model_loads(design, cause):
    with pytest.raises(LmtuiError, match=cause):
        lmtui.evaluate(reviews(), "./no-such-model", **design)


def test_a_function_chooses_the_shots_once_and_without_the_answer(model):
    asked = []

    def by_length(row, examples):
        asked.append(row)
        return [examples[len(row["text"])], 0, dict(examples[1])]

    task = reviews(examples=POOL)
    results = model.evaluate(task, shots=2, retrieve=by_length, variants=["gold", "flipped"])
    assert len(asked) == 6 and asked[0] == {"text": "dull"}
    assert all(run.task_for(run.items[0]).examples[1]["text"] == "shot 4" for run in results.runs)
    assert "chose the shots: python:by\\_length" in lmtui.open_results().table()
    with pytest.raises(LmtuiError, match="call evaluate with retrieve="):
        lmtui.rerun()
    with pytest.raises(LmtuiError, match=r"places from 0 to 11\. It gave 12"):
        model.evaluate(task, shots=2, retrieve=lambda row, examples: [12])


def test_shots_that_a_function_chose_are_never_resumed(model):
    design = Design(task=reviews(examples=POOL), shots=1, retrieve=lambda row, examples: [0])
    lmtui.api.experiments.run_sweep(design, [model], lambda progress: None)
    assert not checkpoint.exists(design)


def test_a_function_is_the_metric(model):
    task = reviews(labels={})
    with pytest.raises(LmtuiError, match=r"from 0 to 1\. For test row 1, it gave 7"):
        model.evaluate(task, max_tokens=2, metric=lambda answer, gold: 7)
    assert checkpoint.exists(Design(task=task, max_tokens=2))  # the answers are not lost
    first = model.evaluate(task, max_tokens=2, metric=lambda answer, gold: int(gold) / 2)
    second = model.evaluate(task, max_tokens=2, metric=lambda a, g, row: row["text"] == "dull")
    assert [each.summary()[0].accuracy for each in (first, second)] == [0.25, 1 / 6]
    assert lmtui.open_results(first.id).runs[0].metrics == {first.design.metric: 0.25, "exact": 0}
    with pytest.raises(LmtuiError, match="cannot be compared"):
        lmtui.compare_results(first, second)
    with pytest.raises(LmtuiError, match="call evaluate with metric="):
        lmtui.rerun(first.id)
    assert first.rescore("exact").runs[0].metrics == {"exact": 0}


def test_a_function_scores_labels_under_each_method(model):
    plain = model.evaluate(reviews())
    inverse = plain.rescore(lambda answer, gold: answer != gold)
    for method in ("raw", "calibrated", "batch"):
        assert inverse.runs[0].score(method) == pytest.approx(1 - plain.runs[0].score(method))
    assert inverse.runs[0].metrics["acc"] == plain.runs[0].accuracy
