"""What the one loop does alike for every objective."""

from pathlib import Path

import pytest

import lmtui
from lmtui import LmtuiError, Plan, Preference, load_task

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::lmtui.LmtuiWarning")]


@pytest.fixture(params=["pretraining", "lora", "dpo", "classifier"])
def losses(request, story, small, tiny_causal, tiny_bert):
    """Trains for two steps into a folder, and gives the losses."""

    def run(output):
        if request.param == "pretraining":
            done = lmtui.pretrain(story, output, **small | {"steps": 2})
            return [done.checkpoints[-1].training_loss]
        model, data = {
            "lora": (tiny_causal, {"text": story}),
            "dpo": (tiny_causal, {"preferences": [Preference(n, "yes", "no") for n in "abc"]}),
            "classifier": (tiny_bert, {"task": load_task("sentiment")}),
        }[request.param]
        plan = Plan(output=output, steps=2, batch=2, limit=2, **data)
        return [each.loss for each in lmtui.tune(model, plan).steps]

    return run


def test_a_gradient_that_is_not_a_number_stops_the_run(losses, monkeypatch):
    import torch

    monkeypatch.setattr("torch.nn.utils.clip_grad_norm_", lambda *_: torch.tensor(float("nan")))
    with pytest.raises(LmtuiError, match="At step 1 the loss is no longer a number"):
        losses("out")
    assert not Path("out/tuning.json").exists()


def test_mixed_precision_only_rounds_the_losses(losses, monkeypatch):
    exact = losses("exact")
    monkeypatch.setattr("lmtui.training.loop.Objective.uses_mixed_precision", True)
    mixed = losses("mixed")
    assert mixed != exact and mixed == pytest.approx(exact, rel=0.05)


def test_training_needs_no_kernel_over_many_tensors_which_mps_lacks(losses, monkeypatch):
    usual = losses("usual")
    for name in ("_has_foreach_support", "_device_has_foreach_support"):
        monkeypatch.setattr(f"torch.nn.utils.clip_grad.{name}", lambda *_: False)
    assert losses("without") == pytest.approx(usual, abs=1e-5)
