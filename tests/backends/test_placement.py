"""Choosing a card, with pretend ones."""

import pytest
import torch

from lmtui import LmtuiError, LmtuiWarning
from lmtui.backends.pytorch.placement import candidate_devices, place
from lmtui.util import machine
from lmtui.util.errors import OutOfMemoryError
from lmtui.util.machine import Gpu

pytestmark = pytest.mark.slow
GB = 10**9
CARDS = [Gpu(f"cuda:{n}", "card", free * GB, 80 * GB, 0, 0) for n, free in enumerate((11, 41, 21))]
DEVICES = [card.device for card in CARDS]


def test_the_freest_card_then_several_then_none():
    assert place("m", 5 * GB, DEVICES, CARDS) == ("cuda:1", None)
    assert place("m", 5 * GB, ["cuda:0"], CARDS) == ("cuda:0", None)
    assert place("m", 50 * GB, DEVICES, CARDS).shares == {1: 40 * GB, 2: 20 * GB}
    with pytest.raises(OutOfMemoryError, match="on the CPU"):
        place("m", 90 * GB, DEVICES, CARDS)


def test_several_cards_are_not_filled_to_the_brim():
    assert len(place("m", 59 * GB, DEVICES, CARDS).shares) == 3


def test_a_driver_that_is_too_old_gets_a_remedy(monkeypatch):
    def fail():
        raise RuntimeError("The NVIDIA driver on your system is too old. Please update it.")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "init", fail)
    with pytest.raises(LmtuiError, match=r"too old.*--torch-backend auto"):
        candidate_devices(None)
    assert candidate_devices("cpu") == ["cpu"]


def test_a_card_that_a_cpu_build_leaves_unused_is_noticed(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(machine, "gpus", lambda: CARDS)
    with pytest.warns(LmtuiWarning, match="GPU is unused"):
        assert candidate_devices(None) == ["cpu"]
    with pytest.raises(LmtuiError, match="GPU is unused"):
        candidate_devices("cuda")
