from pathlib import Path

import pytest
from msgspec import structs

import lmtui
from lmtui import LmtuiError, ModelOptions, Plan, Preference, load_task
from lmtui.comparison.windows import sample_text
from lmtui.training.results import Step
from lmtui.training.train import Tune

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::lmtui.LmtuiWarning")]
SOURCES = {
    "text": lambda: {"text": sample_text()},
    "pairs": lambda: {"preferences": [Preference(f"{n}=", "yes", "no") for n in range(10)]},
    "classifier": lambda: {"task": load_task("sentiment"), "limit": 2},
}


def stop_after(step, model, plan):
    events = Tune(ModelOptions(model=str(model)), plan).events()
    next(each for each in events if isinstance(each, Step) and each.step == step)
    events.close()


@pytest.mark.parametrize("kind", SOURCES)
def test_a_stopped_run_ends_as_an_unbroken_one(kind, tiny_causal, tiny_bert):
    model = tiny_bert if kind == "classifier" else tiny_causal
    plan = Plan(output="parts", steps=6, batch=2, **SOURCES[kind]())
    whole = lmtui.tune(model, structs.replace(plan, output="whole"))
    stop_after(3, model, plan)
    reports = []
    parts = lmtui.tune(model, plan, report=reports.append)
    assert [each.done for each in reports if each.unit == "steps"] == [2, 3, 4, 5]
    assert [s.loss for s in parts.steps] == pytest.approx([s.loss for s in whole.steps], abs=1e-5)
    assert [row.score for row in parts.table] == pytest.approx([row.score for row in whole.table])
    assert not Path("parts/resume.state").exists()


def test_another_run_is_refused_the_folder(tiny_causal, tiny):
    plan = Plan(output="out", text=sample_text(), steps=5, batch=1)
    stop_after(1, tiny_causal, plan)
    for model, changes, told in (
        (tiny_causal, {"batch": 2}, "batch 1"),
        (tiny_causal, {"text": "Another."}, "a different data set"),
        (tiny, {}, "a different model"),
    ):
        with pytest.raises(LmtuiError, match=told):
            lmtui.tune(model, structs.replace(plan, **changes))
    with pytest.raises(LmtuiError, match="another kind of training"):
        lmtui.pretrain(sample_text(), "out")


def test_a_gpus_random_state_goes_on_too(tiny_causal, monkeypatch):
    import torch

    card = torch.Generator().manual_seed(1)
    cuda = torch.device("cuda", 3)
    monkeypatch.setattr("lmtui.training.checkpoints._gpus_of", lambda _: {"random cuda 0": cuda})
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda device: card.get_state())
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda state, device: card.set_state(state))
    plan = Plan(output="out", text=sample_text(), steps=3, batch=1, limit=1)
    stop_after(2, tiny_causal, plan)
    next_draws = torch.rand(4, generator=card)
    lmtui.tune(tiny_causal, plan)
    assert torch.equal(torch.rand(4, generator=card), next_draws)
