"""Masks and the sparse fit, on scores whose true weights are known."""

import numpy as np
import pytest

from lmtui.interpret.attribution.ablation import estimate
from lmtui.util.errors import LmtuiError


def linear(sources, noise=0.0, **strong):
    weights, random = np.zeros(sources), np.random.default_rng(1)
    for name, weight in strong.items():
        weights[int(name[1:])] = weight
    return weights, lambda masks: masks @ weights - 20 + random.normal(0, noise, len(masks))


def test_leave_one_out_is_exact_and_fills_in_from_the_last_source():
    weights, measure = linear(4, s0=3, s2=-1)
    steps = list(estimate(4, measure))
    assert steps[1].scores == [None, None, None, 0]
    assert steps[-1].scores == pytest.approx(weights)
    assert (steps[-1].whole, steps[-1].bare) == (-18, -20)
    assert [(step.done, step.total) for step in steps] == [(n, 6) for n in range(1, 7)]


def test_a_few_strong_sources_are_found_among_many_with_fewer_masks_than_sources():
    weights, measure = linear(300, noise=0.2, s17=6, s140=3, s299=-3)
    steps = list(estimate(300, measure))
    last = steps[-1]
    assert last.method == "random masks" and last.done == last.total == 66
    assert last.scores == pytest.approx(weights, abs=0.4) and last.r2 > 0.9
    assert np.argmax(steps[33].scores) == 17


def test_the_fit_admits_that_it_cannot_predict_noise():
    *_, last = estimate(100, linear(100, noise=1)[1])
    assert last.r2 < 0.3


def test_a_score_that_never_moves_gives_zeros():
    *_, last = estimate(40, linear(40)[1])
    assert last.scores == [0] * 40


def test_a_pinned_source_is_absent_only_from_its_own_mask():
    seen = []

    def measure(masks):
        seen.extend(masks)
        return masks[:, 3] * 5.0 + masks[:, 0]

    *_, last = estimate(4, measure, pinned=[3], method="random masks")
    assert [mask.tolist() for mask in seen if not mask[3]] == [[True, True, True, False]]
    assert last.scores == pytest.approx([1, 0, 0, 5], abs=0.05) and last.bare == 5


@pytest.mark.parametrize(("sources", "pinned"), [(0, []), (1, []), (1, [0]), (2, [1])])
def test_the_score_without_context_is_known_however_few_the_sources(sources, pinned):
    *_, last = estimate(sources, lambda masks: masks.sum(axis=1) * 1.0, pinned=pinned)
    assert (last.whole, last.bare) == (sources, len(pinned))


def test_a_score_that_is_no_number_is_refused():
    with pytest.raises(LmtuiError, match="nan"):
        list(estimate(2, lambda masks: [float("nan")]))
