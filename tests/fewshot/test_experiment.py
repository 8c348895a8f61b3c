"""Sweeps: their shots, their variants, and the values that a script may give."""

import csv
from pathlib import Path

import numpy as np
import pytest
from experiments import ROWS, reviews
from fake_model import fake_model

import lmtui
from lmtui import Design, LmtuiError, ModelOptions
from lmtui.fewshot.export import save_results
from lmtui.fewshot.summary import summarize, warnings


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
