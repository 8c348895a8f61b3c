"""Choosing a card, with pretend ones."""

import pytest
import torch
import transformers
from transformers.integrations.accelerate import _get_device_map

from lmtui import LmtuiError, LmtuiWarning, ModelOptions
from lmtui.backends.pytorch import loading
from lmtui.backends.pytorch.placement import candidate_devices, place
from lmtui.models.checkpoint import Checkpoint
from lmtui.util import machine
from lmtui.util.errors import OutOfMemoryError
from lmtui.util.machine import Gpu
from lmtui.util.progress import ignore

pytestmark = pytest.mark.slow
GB = 10**9
CARDS = [Gpu(f"cuda:{n}", "card", free * GB, 80 * GB, 0, 0) for n, free in enumerate((11, 41, 21))]
DEVICES = [card.device for card in CARDS]


def test_the_freest_card_then_several_then_none():
    assert place("m", 5 * GB, DEVICES, CARDS) == ("cuda:1", None)
    assert place("m", 5 * GB, ["cuda:0"], CARDS) == ("cuda:0", None)
    assert place("m", 45 * GB, DEVICES, CARDS).shares == {1: 30 * GB, 2: 15 * GB}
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


def planned(monkeypatch, tmp_path, config, free, **options):
    """Returns the skeleton, and what `from_pretrained` is asked for on cards with so many GB."""
    cards = [Gpu(f"cuda:{n}", "card", int(gb * GB), 80 * GB, 0, 0) for n, gb in enumerate(free)]
    monkeypatch.setattr(machine, "gpus", lambda: cards)
    monkeypatch.setattr(loading, "candidate_devices", lambda _: [card.device for card in cards])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    config.save_pretrained(tmp_path)
    (tmp_path / "model.safetensors").touch()
    kind, asked = transformers.AutoModelForCausalLM, {}

    def note(folder, **named):
        asked.update(named)
        raise LmtuiError("noted")

    monkeypatch.setattr(kind, "from_pretrained", note)
    checkpoint, options = Checkpoint(str(tmp_path), ignore), ModelOptions(**options)
    with pytest.raises(LmtuiError, match="noted"):
        loading.load_network(kind, checkpoint, options, ignore)
    return loading.skeleton(kind, checkpoint, options), asked


def llama_8b(**changes):
    shape = {"vocab_size": 128_256, "intermediate_size": 14_336, "num_key_value_heads": 8}
    return transformers.LlamaConfig(**shape | {"dtype": "bfloat16"} | changes)


@pytest.mark.parametrize(
    ("config", "free", "options", "dtype"),
    [
        (transformers.GPT2Config(), 20, {}, torch.float32),
        (transformers.GPT2Config(dtype="float16"), 20, {}, torch.float32),  # as Pythia is
        (transformers.GPT2Config(dtype="bfloat16"), 20, {}, torch.bfloat16),
        (transformers.GPT2Config(), 20, {"dtype": "bfloat16"}, torch.bfloat16),
        (transformers.GPT2Config(), 1.4, {}, torch.bfloat16),
        (llama_8b(dtype="float32"), 80, {}, torch.bfloat16),
    ],
)
def test_a_small_model_keeps_its_digits_if_it_fits(
    monkeypatch, tmp_path, config, free, options, dtype
):
    assert planned(monkeypatch, tmp_path, config, [free], **options)[1]["dtype"] == dtype


@pytest.mark.parametrize("free", [(15, 6), (6, 15), (16.5, 4.1), (10.3, 10.3), (8, 3, 12.5)])
def test_unequal_cards_hold_every_layer(monkeypatch, tmp_path, free):
    empty, asked = planned(monkeypatch, tmp_path, llama_8b(), free)
    found = _get_device_map(empty, asked["device_map"], dict(asked["max_memory"]), None)
    assert set(found.values()) <= set(range(len(free)))
    assert all(share < (free[at] - 1) * GB for at, share in asked["max_memory"].items())
