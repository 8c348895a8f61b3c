"""Which runs are set against each other, and on which rows."""

import pytest
from experiments import model_info, reviews, run_of
from msgspec import structs

from lmtui import Design, Evaluation, LmtuiError
from lmtui.eval.comparisons import between, within
from lmtui.eval.summary import summarize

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


def test_a_win_that_rests_on_one_draw_of_shots_could_be_chance():
    steady = [run_of([1, 0] * 20, A, seed=seed) for seed in (0, 1)]
    lucky = [run_of([1] * 40, B), run_of([0, 0] + [1, 0] * 19, B, seed=1)]
    (test,) = within(steady + lucky, "raw")
    assert test.difference == pytest.approx(0.2375) and test.draws == (2, 2)
    assert (test.run_pairs_agreeing, test.run_pairs) == (1, 2)
    assert "40 rows and 2 draws of shots, which could be chance" in test.verdict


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


def draws(model, rights, seeds):
    return [
        run_of([1] * right + [0] * (200 - right), model, shots=4, seed=seed)
        for right, seed in zip(rights, seeds, strict=True)
    ]


def test_shared_draws_stay_paired():
    first, better = draws(A, [60, 100, 140, 170], range(4)), [80, 121, 159, 190]
    (shared,) = between(("x", "y"), first, draws(B, better, range(4)), "raw")
    (separate,) = between(("x", "y"), first, draws(B, better, range(4, 8)), "raw")
    assert shared.is_significant and not separate.is_significant
    assert "holds for these shots" not in shared.verdict
    (partly,) = between(("x", "y"), first, draws(B, [*better, 150], range(5)), "raw")
    assert partly.p < separate.p and "4 against 5 draws" in partly.verdict


@pytest.mark.parametrize(
    ("design", "is_fixed"),
    [({"shots": 4}, True), ({"shots": 0}, False), ({"shots": 4, "retrieve": "bm25"}, False)],
)
def test_a_verdict_on_one_draw_says_that_it_holds_for_those_shots(design, is_fixed):
    (test,) = within([run_of([0] * 20, A, **design), run_of([1] * 20, B, **design)], "raw")
    assert test.is_significant and ("holds for these shots" in test.verdict) == is_fixed


def test_orders_of_one_draw_are_not_draws():
    runs = [run_of([m is B] * 20, m, shots=4, order=at) for m in (A, B) for at in range(3)]
    (test,) = within(runs, "raw")
    assert test.draws == (1, 1) and test.fixed_shots


def test_identical_runs_in_stored_results_count_once_and_are_not_tested():
    run = run_of([1, 0])
    twins = [structs.replace(run, seed=s, variant=v) for v in ("gold", "random") for s in (0, 1)]
    assert [(point.variant, point.runs) for point in summarize(twins, "raw")] == [("gold", 1)]
    assert within(twins, "raw") == []
    (test,) = between(("x", "y"), twins, [run], "raw")
    assert test.test == "identical" and "nothing to test" in test.verdict


def test_a_row_that_one_model_skips_counts_for_none():
    short = run_of([1, 0], B, skipped=[2, 3])
    short.total = 4
    results = Evaluation([run_of([1, 0, 1, 1], A), short], design=Design(task=reviews()))
    results.tally()
    points = [(point.items, point.accuracy, point.metrics["acc"]) for point in results.summary()]
    assert points == [(2, 0.5, 0.5)] * 2 and len(results.records()) == 4
    assert any("2 test rows did not fit" in each for each in results.warnings)
