"""Faster matrix products on x86 CPUs.

PyTorch gives fp32 products to MKL, which is slow for a few rows and on AMD's processors. It also
ships oneDNN, which takes the same weights as they lie and is often twice as fast.
"""

import os
import platform
from functools import partial
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

# Each length of input leaves kernels in two caches, which grow to 700 MB at their usual size.
os.environ.setdefault("LRU_CACHE_CAPACITY", "64")
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")


def use_onednn(model: Any) -> None:
    """For inference only: these products have no gradient."""
    suits = model.device.type == "cpu" and model.dtype == torch.float32
    if suits and platform.machine() == "x86_64" and torch.backends.mkldnn.is_available():
        for module in model.modules():
            if type(module) is torch.nn.Linear:
                module.forward = partial(_linear, module.weight, module.bias)  # type: ignore[method-assign]
            elif type(module) is Conv1D:
                module.forward = partial(_linear, module.weight.detach().t(), module.bias)


def _linear(weight: torch.Tensor, bias: torch.Tensor | None, inputs: torch.Tensor) -> Any:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
