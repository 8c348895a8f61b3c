"""A LoRA applies in the view as it does in PEFT."""

import pytest
from random_models import causal_checkpoint, plain

import lmtui
from lmtui.backends.intervention import Intervention
from lmtui.interpret.inspector import Inspector

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("backend", ["torch", "llama"])]
IDS = [40, 7, 99, 180, 7, 63]


@pytest.fixture(scope="module")
def adapted(tmp_path_factory):
    """The options that name the base and the adapter, and PEFT's probabilities after IDS."""
    import peft
    import torch

    folder = tmp_path_factory.mktemp("adapted")
    base = plain(causal_checkpoint(folder / "base", "plain"))
    before = base(torch.tensor([IDS])).logits[0, -1].softmax(0)
    config = peft.LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False)
    model = peft.get_peft_model(base, config).eval()
    model.save_pretrained(folder / "lora")
    after = model(torch.tensor([IDS])).logits[0, -1].softmax(0).detach()
    assert abs(after.max() / before[after.argmax()] - 1) > 0.2
    return {"model": str(folder / "base"), "adapter": str(folder / "lora"), "quant": "F16"}, after


def assert_gives(inspector, wanted):
    found = inspector.lens(IDS)
    guesses = found.rows[-1].candidates
    assert [each.p for each in guesses] == pytest.approx(
        [float(wanted[each.id]) for each in guesses], rel=0.03
    )
    assert found.engine.endswith(" + lora")


def test_in_a_model_opened_for_inspection(backend, adapted):
    options, wanted = adapted
    assert_gives(lmtui.inspect(lmtui.ModelOptions(backend=backend, **options)), wanted)


def test_in_a_loaded_model_whose_last_request_turned_it_off(backend, adapted):
    options, wanted = adapted
    with lmtui.load(backend=backend, **options) as model:
        model.local.backend.apply(Intervention(adapter=False))
        assert_gives(Inspector.of(model.local), wanted)
