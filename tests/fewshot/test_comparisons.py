"""Which runs are set against each other, and on which rows."""

import pytest
from experiments import model_info, reviews, run_of
from msgspec import structs

from lmtui import LmtuiError
from lmtui.fewshot.comparisons import between, within

A, B = model_info("o/a"), model_info("o/b")


def pairs(tests):
    return [(each.first, each.second) for each in tests]


def on_rows(texts, right, data):
    run = run_of(right)
    run.data_sha256["test"] = data
    rows = ({"text": text, "label": "0"} for text in texts)
    run.items = [structs.replace(item, row=next(rows)) for item in run.items]
    return run


def test_models_are_compared_on_equal_shots():
    runs = [run_of([1, 0], model, shots=shots) for model in (A, B) for shots in (0, 4)]
    assert pairs(within(runs, "raw")) == [("a 0-shot", "b 0-shot"), ("a 4-shot", "b 4-shot")]
    assert pairs(within(runs[:2], "raw")) == [("0-shot", "4-shot")]
    assert within(runs[:1], "raw") == []
    assert pairs(between(("x", "y"), runs, runs[2:], "raw")) == [
        ("x b 0-shot", "y 0-shot"),
        ("x b 4-shot", "y 4-shot"),
    ]


def test_a_win_that_rests_on_one_draw_of_shots_says_so():
    steady = [run_of([1, 0] * 20, A, seed=seed) for seed in (0, 1)]
    lucky = [run_of([1] * 40, B), run_of([0, 0] + [1, 0] * 19, B, seed=1)]
    (test,) = within(steady + lucky, "raw")
    assert test.difference == pytest.approx(0.2375) and test.test == "bootstrap"
    assert test.verdict.startswith("b beats a") and test.verdict.endswith("leads in 1 of 2.")


def test_rows_of_other_files_are_matched_by_what_they_hold():
    first, second = on_rows("pqr", [1, 0, 0], "one"), on_rows("srq", [0, 1, 1], "two")
    (test,) = between(("x", "y"), [first], [second], "raw")
    assert (test.rows, test.first_score, test.second_score) == (2, 0, 1)
    with pytest.raises(LmtuiError, match="no test row in common"):
        between(("x", "y"), [first], [on_rows("z", [1], "three")], "raw")


def test_scores_of_different_kinds_are_not_compared():
    other = run_of([1], template=reviews(labels={}, metric="f1"))
    with pytest.raises(LmtuiError, match="raw accuracy, and y by F1"):
        between(("x", "y"), [run_of([1])], [other], "raw")
