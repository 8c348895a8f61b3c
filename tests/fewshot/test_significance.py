"""The paired tests, against SciPy."""

import random

import pytest

from lmtui.fewshot.significance import corrected, holm, mcnemar, paired_test

NAMES = ("old", "new")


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
@pytest.mark.parametrize("shift", [0.0, 0.03, 0.06])
def test_the_bootstrap_agrees_with_scipys(shift):
    import numpy as np
    from scipy.stats import bootstrap

    first, second = np.random.default_rng(1).uniform(0, 0.6, (2, 80))
    ours = paired_test(NAMES, first.tolist(), (second + shift).tolist())
    theirs = bootstrap((second + shift - first,), np.mean, method="percentile", random_state=0)
    below = (theirs.bootstrap_distribution <= 0).mean()
    assert ours.test == "bootstrap"
    assert ours.interval == pytest.approx(tuple(theirs.confidence_interval), abs=0.003)
    assert ours.p == pytest.approx(2 * min(below, 1 - below), abs=0.03)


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
