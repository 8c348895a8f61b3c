"""Sampling on the model's device gives the CPU sampler's tokens and bars."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import info_of

from lmtui import LmtuiError, Settings
from lmtui.backends.rows import Rows
from lmtui.bench.random_models import NumberTokenizer
from lmtui.decoding.request import Request
from lmtui.decoding.sequence import SequenceState
from lmtui.decoding.tokens import draw_tokens

pytestmark = pytest.mark.slow
WIDTH = 3000
common_settings = st.builds(
    Settings,
    seed=st.integers(0, 1000),
    temperature=st.sampled_from([0.0, 0.01, 0.7, 1.0, 2.5]),
    top_k=st.sampled_from([0, 1, 5, 200, 10**6]),
    top_p=st.sampled_from([1.0, 0.0, 0.5, 0.95]),
    min_p=st.sampled_from([0.0, 0.05, 1.0]),
)


def on_device(logits):
    """The CPU stands in for the device, and the whole row may not be read."""
    import torch

    from lmtui.backends.pytorch import rows as sampling

    class DeviceRows(Rows):
        def sample(self, *given):
            return sampling.sample(torch.from_numpy(logits), *given)

        def numpy(self):
            assert not np.isfinite(logits).all()
            return logits

    return DeviceRows(logits)


def sequences(settings, usable=WIDTH):
    return [
        SequenceState(NumberTokenizer(usable), info_of(99), Request.after([1], s)) for s in settings
    ]


@given(
    st.lists(common_settings, min_size=1, max_size=4),
    st.integers(0, 1000),
    st.sampled_from([WIDTH, WIDTH // 2]),
    st.booleans(),
)
def test_it_agrees_with_the_cpu_sampler(settings, seed, usable, has_ties):
    logits = np.random.default_rng(seed).normal(0, 3, (len(settings), WIDTH)).astype(np.float32)
    logits = logits.round() if has_ties else logits
    found = draw_tokens(sequences(settings, usable), on_device(logits))
    for ours, wanted in zip(
        found, draw_tokens(sequences(settings, usable), Rows(logits)), strict=True
    ):
        assert (ours.id, ours.rank, ours.kept) == (wanted.id, wanted.rank, wanted.kept)
        assert ours.entropy_bits == pytest.approx(wanted.entropy_bits, abs=1e-4)
        for a, b in zip(ours.candidates, wanted.candidates, strict=True):
            assert (a.id, a.cut_by, a.rank) == (b.id, b.cut_by, b.rank)
            assert (a.p, a.p_sampled) == pytest.approx((b.p, b.p_sampled), abs=1e-4)


def test_logits_that_are_not_numbers_are_reported():
    logits = np.full((1, WIDTH), np.nan, np.float32)
    with pytest.raises(LmtuiError, match="not numbers"):
        draw_tokens(sequences([Settings(seed=1, top_p=0.9, min_p=0.1)]), on_device(logits))
