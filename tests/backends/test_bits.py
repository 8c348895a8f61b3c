"""Loading in 8 or 4 bits."""

import pytest
import torch
import transformers

import lmtui
from lmtui.backends.pytorch.quantized import weight_bytes
from lmtui.bench.random_models import TIMED

pytestmark = pytest.mark.slow
PYTHIA = "EleutherAI/pythia-70m"


@pytest.mark.parametrize(("bits", "precision"), [(8, "int8"), (4, "nf4")])
def test_it_gives_transformers_numbers_and_says_its_precision(bits, precision):
    config = transformers.BitsAndBytesConfig(
        load_in_8bit=bits == 8, load_in_4bit=bits == 4, bnb_4bit_quant_type="nf4"
    )
    plain = transformers.AutoModelForCausalLM.from_pretrained(
        PYTHIA, quantization_config=config, dtype=torch.float32
    )
    with lmtui.load(PYTHIA, bits=bits) as model, torch.no_grad():
        assert (model.info.backend, model.info.precision) == ("torch", precision)
        assert model.options.as_loaded(model.info).bits == bits
        ids = model.tokenizer.encode("The cat sat on the")
        wanted = plain(torch.tensor([ids])).logits[0, -1].float().softmax(0)
        # LLM.int8() picks its outlier features from all the tokens of a pass, and ours is split.
        tolerance = 2e-2 if bits == 8 else 2e-3
        for each in model.next("The cat sat on the").candidates:
            assert each.p == pytest.approx(float(wanted[each.id]), abs=tolerance)


def test_an_8b_shape_is_estimated_at_its_quantized_size():
    with torch.device("meta"):
        skeleton = transformers.LlamaForCausalLM(transformers.LlamaConfig(**TIMED["8B"]))
    sizes = [weight_bytes(skeleton, bits, torch.bfloat16) / 1e9 for bits in (8, 4)]
    assert sizes == pytest.approx([9.1, 6.0], abs=0.1)


@pytest.mark.parametrize(
    ("options", "why"), [({"bits": 3}, "8 or 4"), ({"bits": 4, "backend": "llama"}, "--quant")]
)
def test_a_mistake_is_named(options, why):
    with pytest.raises(lmtui.LmtuiError, match=why):
        lmtui.load(PYTHIA, **options)
