"""Ctrl+C, as in a notebook, leaves a model that still gives the right numbers."""

import pytest
from fake_model import ODDS
from support import CAT

import lmtui


def test_an_interrupt_while_the_cache_is_cut(fake_raw, monkeypatch):
    with lmtui.load(fake_raw, backend="llama", quant="F16") as model:
        backend = model.local.backend
        truncate = backend._truncate

        def interrupted(length):
            truncate(length)
            raise KeyboardInterrupt

        model.next(CAT)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(backend, "_truncate", interrupted)
            model.next("The dog")
        best = model.next(CAT + " mat").candidates[0]
    assert (best.text, best.p) == (",", pytest.approx(ODDS[" mat"][","], abs=3e-3))
