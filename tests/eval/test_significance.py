"""The paired tests, against SciPy."""

import random
import runpy
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from lmtui.eval.significance import corrected, crossed_test, holm, mcnemar, paired_test, t_tail

NAMES = ("old", "new")
SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "verdicts.py"))


def marks(wins, losses, ties):
    return [0] * wins + [1] * (losses + ties), [1] * wins + [0] * losses + [1] * ties


@pytest.mark.slow
def test_mcnemar_is_scipys_exact_binomial_test():
    from scipy.stats import binomtest

    chance = random.Random(0)
    cases = [(chance.randint(1, most), chance.randint(0, most)) for most in [5, 50, 5000] * 10]
    for wins, losses in [*cases, (7, 7), (40, 0)]:
        wanted = binomtest(wins, wins + losses).pvalue
        assert mcnemar(wins, losses) == pytest.approx(wanted, rel=1e-8, abs=1e-300)


@pytest.mark.slow
def test_the_tail_of_t_is_scipys():
    from scipy.stats import t

    for value, freedom in product([0, 1e-9, 0.3, 1.7, 2, 12, 300], [1, 1.4, 3, 30, 999, 200_000]):
        wanted = 2 * t.sf(value, freedom)
        assert t_tail(value, freedom) == pytest.approx(wanted, rel=1e-6, abs=1e-300)


@pytest.mark.slow
@pytest.mark.parametrize("shift", [0.0, 0.06, 0.3])
def test_graded_scores_get_scipys_paired_t_test(shift):
    from scipy.stats import ttest_rel

    first, second = np.random.default_rng(1).uniform(0, 0.6, (2, 80))
    ours = paired_test(NAMES, first.tolist(), (second + shift).tolist())
    theirs = ttest_rel(second + shift, first)
    assert ours.test == "t" and ours.p == pytest.approx(theirs.pvalue, rel=1e-6)
    assert ours.interval == pytest.approx(tuple(theirs.confidence_interval()))


@pytest.mark.slow
@pytest.mark.parametrize("is_shared", [True, False])
def test_where_only_the_draws_vary_the_test_is_a_t_test_of_them(is_shared):
    from scipy.stats import ttest_ind, ttest_rel

    first, second = [0.5, 0.6, 0.4, 0.7], [0.56, 0.67, 0.42, 0.95]
    before = {at: [score] * 50 for at, score in enumerate(first)}
    after = {at if is_shared else -1 - at: [score] * 50 for at, score in enumerate(second)}
    theirs = ttest_rel(second, first) if is_shared else ttest_ind(second, first, equal_var=False)
    ours = crossed_test(NAMES, before, after)
    assert ours.p == pytest.approx(theirs.pvalue)
    assert ours.interval == pytest.approx(tuple(theirs.confidence_interval()))


@pytest.mark.slow
@pytest.mark.parametrize("draws", [2, 4, 8])
@pytest.mark.parametrize(("spread", "is_shared"), list(product([0.05, 0.5], [True, False])))
def test_equal_conditions_are_significant_at_most_7_times_in_100(draws, spread, is_shared):
    assert SIMULATION["share_significant"](draws, 32, spread, is_shared) <= 0.07


def test_a_real_gap_is_found_and_p_agrees_with_the_interval():
    chance, found = np.random.default_rng(0), []
    for gap in [0.1] * 40 + [0.04] * 40:
        test = crossed_test(NAMES, *SIMULATION["experiment"](chance, 8, 256, 0.05, True, gap))
        assert test.is_significant == (test.interval[0] > 0 or test.interval[1] < 0)
        found.append(test.is_significant)
    assert sum(found[:40]) >= 36 and not all(found)


@pytest.mark.parametrize("draws", [1, 4])
def test_a_large_gap_is_significant_among_51_comparisons(draws):
    chance = np.random.default_rng(0)
    scores = chance.uniform(0, 0.5, (2, draws, 1000))
    test = crossed_test(NAMES, *(dict(enumerate(s.tolist())) for s in (scores[0], scores[1] + 0.5)))
    assert corrected([test] * 51)[0].is_significant


def test_the_interval_of_right_or_wrong_rows_holds_the_truth_95_times_in_100():
    chance, held = random.Random(0), 0
    for _ in range(1000):
        rows = chance.choices([(0, 1), (1, 0), (1, 1)], [0.2, 0.1, 0.7], k=60)
        low, high = paired_test(NAMES, *zip(*rows, strict=True)).interval
        held += low <= 0.1 <= high
    assert 935 <= held <= 975


def test_holms_correction():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.6, 0.9]) == [1, 1]


def test_a_few_rows_that_lean_one_way_prove_nothing():
    assert paired_test(NAMES, [0.1, 0.2, 0.3], [0.6, 0.7, 0.8]).p == 0.25


@pytest.mark.parametrize(
    ("counts", "told"),
    [
        ((20, 2, 78), "new beats old by 18.0 points on 100 rows (95% interval +8.9 to +26.4, p <"),
        ((2, 20, 78), "old beats new by 18.0 points on 100 rows (95% interval +8.9 to +26.4, p <"),
        ((5, 3, 92), "new is 2.0 points above old on 100 rows, which could be chance"),
        ((0, 0, 100), "old and new score the same on 100 rows"),
    ],
)
def test_the_verdict_is_in_plain_words(counts, told):
    assert corrected([paired_test(NAMES, *marks(*counts))])[0].verdict.startswith(told)


def test_what_counts_alone_may_not_among_many():
    test = paired_test(NAMES, *marks(10, 2, 88))
    among_five = corrected([test] * 5)[0]
    assert test.is_significant and not among_five.is_significant
    assert among_five.p_uncorrected == test.p and "corrected for 5" in among_five.verdict
