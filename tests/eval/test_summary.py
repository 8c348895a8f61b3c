"""Which runs are averaged, and what they are called."""

import csv
from pathlib import Path

import numpy as np
import pytest
from experiments import model_info, reviews, run_of

from lmtui import Design, Results
from lmtui.eval.export import save_results
from lmtui.eval.summary import run_titles, summarize


@pytest.mark.parametrize(
    ("models", "titles"),
    [
        ([("a/final", {}), ("b/final", {}), ("c/other", {})], ["a/final", "b/final", "other"]),
        ([("/a/x/final", {}), ("/b/x/final", {})], ["a/x/final", "b/x/final"]),
        ([("m", {}), ("m", {"precision": "F16"})], ["m llama.cpp Q8_0", "m llama.cpp F16"]),
        ([("m", {"adapter": "a/x"}), ("m", {"adapter": "b/x"})], ["m+x (a/x)", "m+x (b/x)"]),
        ([("m", {"revision": "aaa"}), ("m", {"revision": "bbb"})], ["m aaa", "m bbb"]),
        ([("m", {"revision": "a" * 9}), ("m", {"revision": "a" * 8})], ["m #1", "m #2"]),
    ],
)
def test_models_of_one_name_are_told_apart(models, titles):
    runs = [run_of([True], model_info(name, **changes)) for name, changes in models]
    assert [point.model for point in summarize(runs, "raw")] == titles


@pytest.mark.parametrize(
    ("sources", "titles"),
    [
        (["/x/v1/task.toml", "/x/v2/task.toml"], ["v1/task", "v2/task"]),
        ([None, None], ["task #1", "task #2"]),
    ],
)
def test_templates_of_one_name_are_not_averaged(sources, titles):
    runs = [
        run_of([wording == 0], template=reviews(source=source), wording=wording)
        for wording, source in enumerate(sources)
    ]
    points = summarize(runs, "raw")
    assert [(point.template, point.accuracy) for point in points] == [
        (titles[0], 1),
        (titles[1], 0),
    ]
    assert run_titles(runs) == titles
    save_results(Design(task=reviews()), Results(runs), Path("out.csv"))
    rows = csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines())
    assert [row["template"] for row in rows] == titles


def test_a_variants_label_words_do_not_make_another_template():
    symbols = run_of([True], template=reviews(labels={"0": "foo", "1": "bar"}), variant="symbols")
    assert {point.template for point in summarize([run_of([True]), symbols], "raw")} == {"task"}


def test_the_errors_by_item_and_by_prompt():
    marks = np.array([[1, 1, 0, 1], [1, 0, 0, 0]])
    (point,) = summarize([run_of(row, seed=seed) for seed, row in enumerate(marks)], "raw")
    assert (point.runs, point.items, point.accuracy) == (2, 4, 0.5)
    assert point.prompt_spread == pytest.approx(marks.mean(1).std(ddof=1))
    assert point.item_error == pytest.approx(marks.mean(0).std(ddof=1) / 2)


@pytest.mark.parametrize("marks", [[[1] * 24], [[1, 0] * 12, [0, 1] * 12]])
def test_rows_that_all_agree_still_have_an_error(marks):
    (point,) = summarize([run_of(row, seed=seed) for seed, row in enumerate(marks)], "raw")
    assert point.item_error == 1 / 25
