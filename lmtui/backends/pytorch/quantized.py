"""Weights in 8 or 4 bits, through bitsandbytes, for a model that does not otherwise fit."""

from importlib.util import find_spec
from typing import Any

import torch
import transformers

from lmtui.models.checkpoint import Checkpoint
from lmtui.util.errors import LmtuiError

_DTYPE_NAMES = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}
_BITS_A_WEIGHT = {8: 8.05, 4: 4.5}
"""With their scales."""


def loading_arguments(checkpoint: Checkpoint, bits: int, dtype: torch.dtype) -> dict[str, Any]:
    if checkpoint.quantization:
        raise LmtuiError(
            f"{checkpoint.name} is quantized already ({checkpoint.quantization}). Leave out --bits."
        )
    if find_spec("bitsandbytes") is None:
        raise LmtuiError("--bits needs bitsandbytes. Run `pip install bitsandbytes`.")
    config = transformers.BitsAndBytesConfig(
        load_in_8bit=bits == 8,
        load_in_4bit=bits == 4,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_compute_dtype=dtype,
    )
    return {"quantization_config": config}


def keep_plain_layout(model: Any) -> None:
    """Keeps bitsandbytes from repacking 4-bit weights at their first pass on a CPU. No gradient
    passes through the repacked form, an adapter on it gives nonsense, and no error says so."""
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False


def weight_bytes(skeleton: Any, bits: int, dtype: torch.dtype) -> int:
    """Returns the quantized size. Only linear layers shrink: not embeddings, the output layer, or
    experts in one tensor."""
    linear = (torch.nn.Linear, transformers.pytorch_utils.Conv1D)
    head = skeleton.get_output_embeddings()
    layers = [each for each in skeleton.modules() if isinstance(each, linear) and each is not head]
    shrunk = sum(each.weight.numel() for each in layers)
    kept = skeleton.num_parameters() - shrunk
    return int(shrunk * _BITS_A_WEIGHT[bits] / 8 + kept * dtype.itemsize)


def is_quantized(model: Any) -> bool:
    return precision_of(model) not in _DTYPE_NAMES.values()


def precision_of(model: Any) -> str:
    """Returns how the weights are quantized, or else their dtype."""
    quantizer = getattr(model, "hf_quantizer", None)
    if quantizer is None or getattr(quantizer.quantization_config, "dequantize", False):
        return _DTYPE_NAMES[model.dtype]
    config = quantizer.quantization_config
    if isinstance(config, transformers.BitsAndBytesConfig):
        return "int8" if config.load_in_8bit else str(config.bnb_4bit_quant_type)
    return str(getattr(config.quant_method, "value", config.quant_method))
