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
    elif suits and torch.backends.mkl.is_available():
        use_transposed_products(model)
    if model.device.type == "cuda":
        # It plans each new shape afresh, and the cache's length is new at every pass.
        torch.backends.cuda.enable_cudnn_sdp(False)
    if model.dtype != torch.float32:
        _use_fp32_logits(model)


def _use_fp32_logits(model: Any) -> None:
    """In half precision, logits near 100 are half a nat apart, so unequal tokens would tie."""
    head = model.get_output_embeddings()
    if type(head) is not torch.nn.Linear:
        return
    # CUDA can give a half-precision product in fp32. Elsewhere that takes a copy of the weights.
    weight = head.weight.detach() if head.weight.is_cuda else head.weight.detach().float()
    head.forward = partial(_fp32_linear, weight, head.bias)  # type: ignore[method-assign]


def _fp32_linear(weight: torch.Tensor, bias: torch.Tensor | None, inputs: torch.Tensor) -> Any:
    rows = inputs.flatten(0, -2).to(weight.device, weight.dtype)
    if weight.dtype == torch.float32:
        logits = rows @ weight.T
    else:
        logits = torch.mm(rows, weight.T, out_dtype=torch.float32)
    logits = logits.unflatten(0, inputs.shape[:-1])
    return logits if bias is None else logits + bias


def use_transposed_products(model: Any) -> None:
    for module in model.modules():
        if type(module) is torch.nn.Linear:
            module.forward = partial(_transposed_linear, module.weight, module.bias)  # type: ignore[method-assign]


def _transposed_linear(
    weight: torch.Tensor, bias: torch.Tensor | None, inputs: torch.Tensor
) -> Any:
    """For a batch of decode steps, MKL is twice as fast with the weights on the left."""
    if not 4 <= inputs.numel() // inputs.shape[-1] <= 32:
        return torch.nn.functional.linear(inputs, weight, bias)
    outputs = (weight @ inputs.flatten(0, -2).T).T.contiguous().unflatten(0, inputs.shape[:-1])
    return outputs if bias is None else outputs + bias


def use_onednn(model: Any) -> None:
    for module in model.modules():
        if type(module) is torch.nn.Linear:
            module.forward = partial(_linear, module.weight, module.bias)  # type: ignore[method-assign]
        elif type(module) is Conv1D:
            module.forward = partial(_linear, module.weight.detach().t(), module.bias)


def _linear(weight: torch.Tensor, bias: torch.Tensor | None, inputs: torch.Tensor) -> Any:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
