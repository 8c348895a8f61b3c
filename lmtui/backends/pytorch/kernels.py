"""Faster kernels that compute the same numbers, up to rounding. They are for inference only."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from lmtui.backends.pytorch.fp32_head import use_fp32_logits

# Each length of input leaves oneDNN's kernels in two caches, which would grow to 700 MB.
os.environ.setdefault("LRU_CACHE_CAPACITY", "64")
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")


def use_fast_kernels(model: Any) -> None:
    _replace_class(model, NewGELUActivation, _FusedGelu)
    # MKL, which PyTorch gives fp32 products to, is the faster on Intel's CPUs and half as fast
    # as oneDNN on AMD's.
    is_amd = "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
    suits = model.device.type == "cpu" and model.dtype == torch.float32
    if is_amd and suits and torch.backends.mkldnn.is_available():
        use_onednn(model)
    elif suits and torch.backends.mkl.is_available():
        use_transposed_products(model)
    if model.dtype != torch.float32:
        use_fp32_logits(model)


@contextmanager
def on_card(device: torch.device) -> Iterator[None]:
    """Makes a card the current one, without cuDNN's attention. That plans each new shape afresh,
    and the cache's length is new at every pass."""
    before = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        with torch.cuda.device(device):
            yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(before)


def use_transposed_products(model: Any) -> None:
    _replace_class(model, torch.nn.Linear, _TransposedLinear)


def use_onednn(model: Any) -> None:
    _replace_class(model, torch.nn.Linear, _OneDnnLinear)
    _replace_class(model, Conv1D, _OneDnnConv1D)


def _replace_class(model: Any, plain: type, fast: type) -> None:
    """Changes the modules' class, since a `forward` set on each would make `torch.compile` compile
    each layer anew."""
    for module in model.modules():
        if type(module) is plain:
            module.__class__ = fast


class _FusedGelu(NewGELUActivation):  # type: ignore[misc]
    """GELU in one operation, which GPT-2 spells out in eight."""

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.gelu(inputs, approximate="tanh")


class _TransposedLinear(torch.nn.Linear):
    """A linear layer with the weights on the left, where MKL is twice as fast for a batch of decode
    steps."""

    def forward(self, inputs: torch.Tensor) -> Any:
        if torch.compiler.is_compiling() or not 4 <= inputs.numel() // inputs.shape[-1] <= 32:
            return super().forward(inputs)
        rows = (self.weight @ inputs.flatten(0, -2).T).T.contiguous()
        outputs = rows.unflatten(0, inputs.shape[:-1])
        return outputs if self.bias is None else outputs + self.bias


class _OneDnnLinear(torch.nn.Linear):
    def forward(self, inputs: torch.Tensor) -> Any:
        return _onednn_linear(inputs, self.weight, self.bias)


class _OneDnnConv1D(Conv1D):  # type: ignore[misc]
    def forward(self, inputs: torch.Tensor) -> Any:
        return _onednn_linear(inputs, self.weight.detach().t(), self.bias)


def _onednn_linear(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> Any:
    if torch.compiler.is_compiling():  # the compiler takes oneDNN's product only on frozen weights
        return torch.nn.functional.linear(inputs, weight, bias)
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
