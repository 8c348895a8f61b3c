"""The attention weights of one layer. The pass ends there, and no other layer's are kept."""

import inspect
from contextlib import ExitStack, suppress
from typing import Any

import torch

from lmtui.errors import LmtuiError
from lmtui.inspection.network import Network
from lmtui.inspection.results import Attention

_THUMBNAIL = 8


class _ReachedError(Exception):
    pass


def attention(network: Network, text: str | list[int], layer: int, head: int) -> Attention:
    ids = network.encode(text).ids if isinstance(text, str) else text
    layers = network.model.config.get_text_config().num_hidden_layers
    if not 1 <= layer <= layers:
        raise LmtuiError(f"{network.name} has layers from 1 to {layers}, not {layer}.")
    weights = _layer_weights(network, ids, layer)
    if not 1 <= head <= len(weights):
        raise LmtuiError(f"{network.name} has heads from 1 to {len(weights)}, not {head}.")
    return Attention(
        model=network.name,
        causal=network.causal,
        tokens=list(map(network.name_of, ids)),
        layer=layer,
        layers=layers,
        head=head,
        heads=len(weights),
        weights=weights[head - 1].tolist(),
        overview=torch.nn.functional.adaptive_max_pool2d(
            weights, min(len(ids), _THUMBNAIL)
        ).tolist(),
    )


def _layer_weights(network: Network, ids: list[int], layer: int) -> torch.Tensor:
    """(heads, query, key)"""
    latest: Any = None
    passed = 0

    def watch(module: object, inputs: object, output: Any) -> None:
        nonlocal latest, passed
        for each in output[1:] if isinstance(output, tuple | list) else ():
            # A module that wraps another hands on the same tensor.
            if getattr(each, "shape", ())[2:] == (len(ids), len(ids)) and each is not latest:
                latest, passed = each, passed + 1
                if passed == layer:
                    raise _ReachedError

    base = network.model.base_model
    asks = {"output_attentions": True}.items() & {
        (name, True) for name in inspect.signature(base.forward).parameters
    }
    with network.eager(), ExitStack() as hooks, suppress(_ReachedError):
        for module in base.modules():
            if type(module).__name__.endswith("Attention"):
                hooks.enter_context(module.register_forward_hook(watch))
        network.run(ids, **dict(asks))
    if passed != layer:
        raise LmtuiError(f"{network.name} shows no attention weights for layer {layer}.")
    weights: torch.Tensor = latest[0].float().cpu()
    return weights
