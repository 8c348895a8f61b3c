"""An output layer that gives its logits in fp32.

In half precision, logits near 100 are half a nat apart, so unequal tokens would tie.
"""

from functools import partial
from typing import Any

import torch


def use_fp32_logits(model: Any) -> None:
    """Changes a model's output layer. Gradients pass through it, but it cannot be trained."""
    head = model.get_output_embeddings()
    if type(head) is not torch.nn.Linear:
        return
    # CUDA can give a half-precision product in fp32. Elsewhere that takes a copy of the weights.
    weight = head.weight.detach() if head.weight.is_cuda else head.weight.detach().float()
    head.forward = partial(fp32_linear, weight, head.bias)  # type: ignore[method-assign]


def fp32_linear(weight: torch.Tensor, bias: torch.Tensor | None, inputs: torch.Tensor) -> Any:
    rows = inputs.flatten(0, -2).to(weight.device, weight.dtype)
    product: Any = _Product.apply if rows.requires_grad else _product
    logits = product(rows, weight).unflatten(0, inputs.shape[:-1])
    return logits if bias is None else logits + bias


def _product(rows: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    with torch.autocast(weight.device.type, enabled=False):
        if weight.dtype == torch.float32:
            return rows @ weight.T
        return torch.mm(rows, weight.T, out_dtype=torch.float32)


class _Product(torch.autograd.Function):
    """`_product` with a gradient for its rows, which PyTorch lacks for `out_dtype`."""

    @staticmethod
    def forward(context: Any, rows: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        context.weight = weight
        return _product(rows, weight)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> Any:
        return gradients[0].to(context.weight.dtype) @ context.weight, None
