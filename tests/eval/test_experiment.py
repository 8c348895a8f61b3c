"""Sweeps: their shots, their variants, and the values that a script may give."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from experiments import ROWS, reviews
from fake_model import TEMPLATE, fake_model

import lmtui
from lmtui import Design, LmtuiError, ModelOptions
from lmtui.eval.export import save_results
from lmtui.eval.summary import summarize, warnings
from lmtui.util.clock import frozen_date
from lmtui.util.progress import ignore


@pytest.fixture
def model(loaded, fake_raw):
    return loaded(str(fake_raw), "llama")


def options(folder):
    return ModelOptions(model=str(folder), backend="llama", quant="F16")


def test_no_item_is_among_its_own_shots(model):
    for run in model.evaluate(reviews(examples=[]), shots=4, seeds=3, balanced=True).runs:
        for item in run.items:
            shots = run.task_for(item).examples
            assert item.row not in shots and sorted(row["label"] for row in shots) == [*"0011"]


def test_too_few_examples_are_found_before_a_model_loads():
    with pytest.raises(LmtuiError, match="Too few"):
        lmtui.evaluate(reviews(examples=[]), ["./no-such-model"], shots=[0, 6])


def test_whole_shots_are_dropped_and_counted(model):
    task = reviews(instruction="Judge.", examples=[{"text": "z" * 280, "label": "0"}] * 8)
    (run,) = model.evaluate(task).runs
    assert {item.shots for item in run.items} == {3} and run.prompt.startswith("Judge.")
    assert any("fewer shots" in each for each in warnings([run], "raw"))


def test_variants_change_the_shots_labels(model):
    flipped, symbols = model.evaluate(reviews(), variants=["flipped", "symbols"]).runs
    assert "boring\nIt is very good" in flipped.prompt and "boring\nIt is foo" in symbols.prompt


def test_the_csv_has_a_row_for_each_item_with_its_prompt(model):
    design = {"variants": ("gold", "symbols"), "orders": 2}
    results = model.evaluate(reviews(), **design)
    save_results(Design(task=reviews(), **design), results, Path("out.csv"))
    rows = list(csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines(keepends=True)))
    assert len(rows) == 24 and rows[0]["prompt"] == results.runs[0].prompt


def test_answers_are_generated_many_at_a_time(model, monkeypatch):
    sizes, complete = [], model.runner.complete
    monkeypatch.setattr(model.runner, "complete", lambda r: sizes.append(len(r)) or complete(r))
    rows = [{"text": f"row {at}", "label": "x"} for at in range(40)]
    model.evaluate(reviews(rows, labels={}, examples=[]), shots=2, max_tokens=1)
    assert sizes == [32, 8]


def test_answers_that_are_cut_short_are_counted(model):
    runs = model.evaluate(reviews(labels={}), max_tokens=2).runs
    assert any("6 of 6 items, the answer was cut short" in each for each in warnings(runs, "raw"))
    assert not any(item.cut for item in model.evaluate(reviews(labels={})).runs[0].items)


def test_models_whose_folders_have_one_name_get_a_row_each(tmp_path):
    folders = [fake_model(tmp_path / run / "final", None) for run in ("runA", "runB")]
    runs = lmtui.evaluate(reviews(), list(map(options, folders))).runs
    assert [point.model for point in summarize(runs, "raw")] == ["runA/final", "runB/final"]
    assert [run.model_title for run in runs] == ["runA/final", "runB/final"]


def test_a_model_that_is_named_twice_is_run_once(fake_raw):
    assert len(lmtui.evaluate(reviews(), [options(fake_raw)] * 2).runs) == 1


@pytest.mark.parametrize("shots", [2, [2], range(2, 3), np.int64(2), np.array([2, 2])])
def test_shots_as_a_script_gives_them(model, shots):
    assert [run.shots for run in model.evaluate(reviews(), shots=shots, limit=1).runs] == [2]


@pytest.mark.parametrize("templates", [["sentiment"], "sentiment"])
def test_templates_by_name(model, templates):
    runs = model.evaluate(reviews(), templates=templates, variants="gold", limit=1).runs
    assert [run.template_title for run in runs] == ["task", "sentiment"]


def test_a_task_of_numbers_and_paths(model):
    task = reviews(
        labels={0: "bad", 1: 5}, examples=[{"Text": 7, "label": 1.0}], test=Path("rows.json")
    )
    (run,) = model.evaluate(task).runs
    assert run.prompt.startswith("Review: 7\nIt is 5\n") and len(run.items) == len(ROWS)


def test_a_data_file_with_its_columns_named(model):
    Path("bare.csv").write_text("1,fine\n0,dull\n1,fun\n0,slow")
    (run,) = model.evaluate("bare.csv", columns=["stars", "said"], answer="stars").runs
    assert (run.total, run.prompt) == (4, "Said: fine\nStars:")


@pytest.mark.parametrize(
    ("design", "cause"),
    [
        ({"shot": 2}, "Did you mean 'shots'"),
        ({"shots": 1.5}, "whole number"),
        ({"seeds": [0, 1.5]}, "whole number"),
        ({"max_tokens": 10**30}, "too large"),
        ({"max_tokens": 10**6}, "No test row fits"),
        ({"thinking": "no"}, "True or False"),
        ({"templates": [3]}, "Give each task"),
        ({"templates": ["sentimnt"]}, "Did you mean 'sentiment'"),
    ],
)
def test_a_bad_argument_is_named(model, design, cause):
    with pytest.raises(LmtuiError, match=cause):
        model.evaluate(reviews(labels={}), **design)


def test_a_limit_is_a_seeded_sample_and_first_takes_the_top(model):
    task = reviews([{"text": f"row {at}", "label": str(at // 20)} for at in range(40)])

    def texts(**design):
        return [item.row["text"] for item in model.evaluate(task, **design).runs[0].items]

    (run,) = model.evaluate(task, limit=8).runs
    assert len({item.gold for item in run.items}) == 2
    assert [f"row {item.file_index}" for item in run.items] == texts(limit=8, limit_seed=0)
    assert texts(limit=8) != texts(limit=8, limit_seed=1)
    assert texts(first=3) == ["row 0", "row 1", "row 2"]
    with pytest.raises(LmtuiError, match="not both"):
        texts(first=3, limit=3)


def test_identical_runs_are_run_and_counted_once(model):
    design = {"shots": [0, 2], "seeds": 2, "orders": 5, "variants": ["gold", "flipped"]}
    results = model.evaluate(reviews(), **design)
    assert [(p.variant, p.shots, p.runs) for p in results.summary()] == [
        ("gold", 0, 1),
        ("gold", 2, 2),
        ("flipped", 2, 2),
    ]
    assert len(results.runs) == 5 and "Left out: 35 runs" in results.table()
    assert [(t.first, t.second) for t in results.comparisons()] == [
        ("gold 2-shot", "flipped 2-shot")
    ]


def test_orders_differ_while_any_is_left(model):
    runs = model.evaluate(reviews(examples=ROWS[:3]), orders=6, first=1).runs
    assert len({tuple(run.shot_rows) for run in runs}) == 6


def test_a_second_task_has_its_own_shots_and_rows(model):
    rows = [*ROWS[:2], {"text": "new", "label": "1"}]
    Path("own.json").write_text(json.dumps(rows))
    own = reviews(name="own", examples=[{"text": "its own", "label": "0"}], test="own.json")
    bare = reviews(name="bare", example="{text}: {label}", examples=[], test=None)
    results = model.evaluate(reviews(), templates=[own, bare])
    (alone,) = model.evaluate(own).runs
    assert results.runs[1].prompt == alone.prompt and "its own" in alone.prompt
    assert [item.row for item in results.runs[1].items] == rows
    assert results.runs[2].prompt.startswith("boring: very bad") and results.runs[2].total == 6
    assert [test.rows for test in results.comparisons()] == [2, 6, 2]
    assert any("different test rows" in each for each in results.warnings)


def test_a_wording_with_the_same_prompts_is_not_run(model):
    results = model.evaluate(reviews(), templates=[reviews(name="copy")])
    assert len(results.runs) == 1 and any("'copy' has the very" in w for w in results.warnings)


def test_an_item_of_labels_has_a_score(model):
    (run,) = model.evaluate(reviews()).runs
    assert [item.score for item in run.items] == [i.predicted == i.gold for i in run.items]


def test_models_that_are_named_run_unquantized(fake_raw):
    asked = [ModelOptions(model=str(fake_raw), backend="llama", quant=q) for q in (None, "Q8_0")]
    runs = lmtui.evaluate(reviews(), asked).runs
    assert [run.model.precision for run in runs] == ["F16", "Q8_0"]


def test_progress_counts_only_the_runs_that_are_run(fake_raw):
    seen = []
    lmtui.evaluate(reviews(), options(fake_raw), shots=0, seeds=3, report=seen.append)
    assert (seen[-1].done, seen[-1].total) == (6, 6)


def test_a_resumed_or_rerun_experiment_sees_the_date_of_its_start(tmp_path, cli):
    folder = fake_model(tmp_path / "dated", "{{ strftime_now('%Y-%m-%d') }}" + TEMPLATE)

    def stop(progress):
        if progress.done == progress.total // 2:
            raise KeyboardInterrupt

    with lmtui.load(folder, backend="llama", quant="F16") as model:
        model.report = stop
        with frozen_date("2001-02-03"), pytest.raises(KeyboardInterrupt):
            model.evaluate(reviews(), shots=[0, 1])
        model.report = ignore
        resumed = model.evaluate(reviews(), shots=[0, 1])
        fresh = model.evaluate(reviews(), shots=[0, 1])
    for results in (resumed, lmtui.rerun(resumed.id)):
        assert [run.prompt[:10] for run in results.runs] == ["2001-02-03"] * 2
    assert cli("results", "rerun", "--json").json["provenance"]["date"] == "2001-02-03"
    assert fresh.runs[0].prompt[:10] == fresh.provenance.date != "2001-02-03"


def test_a_limit_on_a_sorted_file_holds_both_labels(cli, fake_raw):
    Path("sorted.csv").write_text("text,label\n" + "".join(f"t{n},{n // 50}\n" for n in range(100)))
    command = ("eval", "sorted.csv", "-m", fake_raw, "-b", "llama", "--json")
    assert cli(*command, "--limit", 20).json["majority_baseline"] < 0.75
    assert cli(*command, "--first", 20).json["majority_baseline"] == 1


def test_two_draws_of_one_condition_do_not_beat_each_other(exact):
    words = {"0": ("dull", "awful", "a mess", "weak"), "1": ("superb", "fine", "a joy", "great")}
    rows = [
        {"text": f"The {thing} is {word}.", "label": label}
        for thing in ("film", "plot", "cast")
        for label in words
        for word in words[label]
    ]
    task = reviews(rows, examples=[], labels={"0": "negative", "1": "positive"})
    sides = [exact.evaluate(task, shots=2, seeds=seeds) for seeds in ([0, 1], [2, 3])]
    (test,) = lmtui.compare_results(*sides)
    assert (test.test, test.draws) == ("crossed", (2, 2)) and not test.is_significant
