"""The view through llama.cpp at F16, against the view of the same checkpoint on PyTorch."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from lmtui.inspection.view import Point, Site

CONVERTED = ["plain", "learned positions", "soft cap", "experts", "wrapped"]
pytestmark = [pytest.mark.slow, pytest.mark.parametrize("kind", CONVERTED)]
IDS = [40, 7, 99, 180, 7, 63, 250, 12, 99, 31]


@pytest.fixture
def views(kind, inspector_of):
    return inspector_of(kind, "llama").view, inspector_of(kind, "torch").view


def assert_close(found, wanted):
    assert_allclose(found, wanted, atol=0.02 * np.abs(wanted).max())


@pytest.mark.parametrize("site", Site)
def test_both_backends_read_the_same_activations(site, views):
    layers = {Site.RESIDUAL: [0, 1, 2, 3], Site.FINAL: [3]}.get(site, [1, 2, 3])
    points = [Point(site, layer) for layer in layers]
    found, wanted = (view.read(IDS, points, [2, 9]) for view in views)
    for pair in zip(found, wanted, strict=True):
        assert_close(*pair)


def test_both_backends_unembed_alike(views):
    (states,) = views[1].read(IDS, [Point(Site.RESIDUAL, 1)])
    assert_close(*(view.unembed(states) for view in views))


@pytest.mark.parametrize("point", [Point(Site.HEADS, 2), Point(Site.RESIDUAL, 3)])
def test_both_backends_answer_a_change_alike(point, views):
    def flip_one(activation):
        activation[:, 1] *= -8
        return activation

    found, wanted = (view.run(IDS, {point: flip_one}, [9, 4]) for view in views)
    assert_close(found, wanted)
    assert not np.allclose(found, views[0].run(IDS, positions=[9, 4]), atol=0.1)


def test_both_backends_have_the_same_embeddings_but_for_a_scale(views):
    found, wanted = (view.embeddings(30, 90) for view in views)
    assert_close(found / found.std(), wanted / wanted.std())
