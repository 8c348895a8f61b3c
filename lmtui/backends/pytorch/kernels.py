"""Faster kernels that compute the same numbers, up to rounding. They are for inference only."""

import os
from functools import partial
from typing import Any

import torch
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

# Each length of input leaves oneDNN's kernels in two caches, which would grow to 700 MB.
os.environ.setdefault("LRU_CACHE_CAPACITY", "64")
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")


def use_fast_kernels(model: Any) -> None:
    for module in model.modules():
        if type(module) is NewGELUActivation:  # GPT-2 spells it out in eight operations
            module.forward = partial(torch.nn.functional.gelu, approximate="tanh")
    # MKL, which PyTorch gives fp32 products to, is the faster on Intel's CPUs and half as fast
    # as oneDNN on AMD's.
    is_amd = "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
    suits = model.device.type == "cpu" and model.dtype == torch.float32
    if is_amd and suits and torch.backends.mkldnn.is_available():
        use_onednn(model)


def use_onednn(model: Any) -> None:
    for module in model.modules():
        if type(module) is torch.nn.Linear:
            module.forward = partial(_linear, module.weight, module.bias)  # type: ignore[method-assign]
        elif type(module) is Conv1D:
            module.forward = partial(_linear, module.weight.detach().t(), module.bias)


def _linear(weight: torch.Tensor, bias: torch.Tensor | None, inputs: torch.Tensor) -> Any:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
