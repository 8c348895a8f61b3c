"""Ablation and patching on GPT-2, against figures from hooks written on plain transformers."""

import pytest

from lmtui.inspection.view import Point, Site

pytestmark = pytest.mark.slow
CLEAN = "When John and Mary went to the shops, John gave the bag to"
CORRUPT = "When John and Mary went to the shops, Mary gave the bag to"
MARY, JOHN = 5335, 1757


def assert_difference(inspector, text, hooks, wanted):
    (logits,) = inspector.view.run(inspector.encode(text).ids, hooks)
    tolerance = 0.05 if "llama" in inspector.engine else 0.01
    assert logits[MARY] - logits[JOHN] == pytest.approx(wanted, abs=tolerance)


@pytest.mark.parametrize(("layer", "head", "wanted"), [(10, 10, 2.663), (11, 8, 3.686)])
def test_zeroing_a_head(either_gpt, layer, head, wanted):
    def zero(heads):
        heads[:, head - 1] = 0
        return heads

    assert_difference(either_gpt, CLEAN, {Point(Site.HEADS, layer): zero}, wanted)


@pytest.mark.parametrize(("layer", "head", "wanted"), [(6, 6, -2.025), (9, 11, -1.551)])
def test_patching_a_head_from_the_clean_prompt(either_gpt, layer, head, wanted):
    point = Point(Site.HEADS, layer)
    (clean,) = either_gpt.view.read(either_gpt.encode(CLEAN).ids, [point])

    def patch(heads):
        heads[:, head - 1] = clean[:, head - 1]
        return heads

    assert_difference(either_gpt, CORRUPT, {point: patch}, wanted)
