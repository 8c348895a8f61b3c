"""Finds a PyTorch model's layers and attention by watching a pass, whatever they are called."""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn import Module, ModuleList
from torch.overrides import TorchFunctionMode
from transformers import PreTrainedModel

from lmtui.util.errors import LmtuiError


@dataclass
class Layer:
    module: Module
    """Several layers may share one, as in ALBERT."""
    attends: bool = False
    attention: Module | None = None
    """The module that returns the attention weights."""
    heads: int = 0
    projection: Module | None = None
    """The linear layer that reads the heads' outputs, side by side."""
    heads_width: int = 0
    """The width of all that `projection` reads."""
    extra_outputs: int | None = None
    """How many values it returns after the hidden state; None if it returns that bare."""
    width: int = 0
    is_plain: bool = False
    """Whether its hidden state is (batch, tokens, width), and so a single residual stream.

    Padding may follow the tokens, as in Longformer.
    """


@dataclass
class ModelLayout:
    body: Any
    """The innermost model that holds the layers. It ends at the final norm."""
    layers: list[Layer] = field(default_factory=list)


def find_layout(name: str, model: Any, ids: torch.Tensor) -> ModelLayout:
    stack = _find_stack(name, model, ids)
    bodies = [
        module
        for module in model.modules()
        if isinstance(module, PreTrainedModel) and any(each is stack for each in module.modules())
    ]
    layout = ModelLayout(bodies[-1])
    watcher = _Watcher(layout.layers, ids.shape[1])
    with ExitStack() as hooks, eager_attention(layout.body) as options:
        for layer in stack:
            hooks.enter_context(layer.register_forward_pre_hook(watcher.enter_layer))
            for part in list(layer.modules())[1:]:
                hooks.enter_context(part.register_forward_pre_hook(watcher.enter_part))
                hooks.enter_context(part.register_forward_hook(watcher.leave_part))
            hooks.enter_context(layer.register_forward_hook(watcher.leave_layer))
        with watcher:
            model(ids, use_cache=False, **options)
    return layout


@contextmanager
def eager_attention(body: Any) -> Iterator[dict[str, bool]]:
    """Switches to eager attention, since the fast kernels never form the weights. It gives the
    arguments that the pass needs."""
    before = body.config._attn_implementation
    body.config._attn_implementation = "eager"
    try:
        # Newer models return the weights unasked, and if asked would keep those of every layer.
        if "output_attentions" in inspect.signature(body.forward).parameters:
            yield {"output_attentions": True}
        else:
            yield {}
    finally:
        body.config._attn_implementation = before


def hidden_state(output: Any) -> torch.Tensor:
    state: torch.Tensor = output if isinstance(output, torch.Tensor) else output[0]
    return state


def attention_weights(output: Any, tokens: int) -> torch.Tensor | None:
    """Finds the weights, (1, heads, queries, keys), among what a module returns after its hidden
    state."""
    if isinstance(output, tuple | list):
        for value in output[1:]:
            if isinstance(value, torch.Tensor) and value.shape[2:] == (tokens, tokens):
                return value
    return None


def _find_stack(name: str, model: Any, ids: torch.Tensor) -> ModuleList:
    """Returns the largest list of modules that a text goes through. A vision tower's is never
    called."""
    lists = [module for module in model.modules() if isinstance(module, ModuleList) and module]
    called: set[Module] = set()
    with ExitStack() as hooks:
        for each in lists:
            hooks.enter_context(each[0].register_forward_pre_hook(lambda m, _: called.add(m)))
        model(ids, use_cache=False)
    used = [each for each in lists if each[0] in called]
    if not used:
        raise LmtuiError(f"{name} has no stack of layers to look into.")
    return max(used, key=lambda each: sum(weight.numel() for weight in each.parameters()))


class _Watcher(TorchFunctionMode):
    """Describes each layer as it runs."""

    def __init__(self, layers: list[Layer], tokens: int) -> None:
        super().__init__()
        self._layers, self._tokens = layers, tokens
        self._is_past_softmax = False
        self._read_before_softmax: list[torch.Tensor] = []

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "")
        is_softmax = name == "softmax" and bool(args) and self._are_scores(args[0].shape)
        if self._layers and (is_softmax or name == "scaled_dot_product_attention"):
            self._layers[-1].attends = self._is_past_softmax = True
        return function(*args, **(kwargs or {}))

    def _are_scores(self, shape: torch.Size) -> bool:
        """Returns whether a softmax is attention's. A router's softmax is over (tokens, experts),
        with at most a batch of 1 before them."""
        return len(shape) > 3 or (len(shape) == 3 and shape[0] > 1 and shape[1] == self._tokens)

    def enter_layer(self, module: Module, inputs: Any) -> None:
        self._layers.append(Layer(module))
        self._is_past_softmax, self._read_before_softmax = False, []

    def enter_part(self, module: Module, inputs: Any) -> None:
        layer, weight = self._layers[-1], getattr(module, "weight", None)
        is_linear = isinstance(weight, torch.Tensor) and weight.ndim == 2 and inputs
        if not is_linear or layer.projection:
            return
        if not self._is_past_softmax:
            self._read_before_softmax.append(inputs[0])
        # A gate on the heads may be computed late, but from what the queries were made of.
        elif not any(inputs[0] is each for each in self._read_before_softmax):
            layer.projection, layer.heads_width = module, inputs[0].shape[-1]

    def leave_part(self, module: Module, inputs: Any, output: Any) -> None:
        layer, weights = self._layers[-1], attention_weights(output, self._tokens)
        if weights is not None and layer.attention is None:
            layer.attends, layer.attention, layer.heads = True, module, weights.shape[1]

    def leave_layer(self, module: Module, inputs: Any, output: Any) -> None:
        layer = self._layers[-1]
        shape = hidden_state(output).shape
        layer.width = shape[-1]
        layer.is_plain = len(shape) == 3 and shape[0] == 1 and shape[1] >= self._tokens
        if not isinstance(output, torch.Tensor):
            layer.extra_outputs = len(output) - 1
