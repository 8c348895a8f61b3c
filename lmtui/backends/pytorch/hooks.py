"""Steering and ablation of a transformers model, by hooks that exist only during a pass.

Each hook reads a tensor that stays in place, so a captured step goes on being right when only a
strength or a choice of heads within a layer changes.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

import torch

from lmtui.backends.ablation import output_of
from lmtui.backends.control_vector import (
    FINGERPRINT_TOKENS,
    FINGERPRINT_WIDTH,
    Array,
    SteeringTarget,
)
from lmtui.backends.intervention import AblatedHead, check_heads
from lmtui.backends.pytorch.layers import Layer, find_layout, hidden_state
from lmtui.util.errors import LmtuiError


class InterventionHooks:
    def __init__(self, name: str, model: Any) -> None:
        self._name, self._model = name, model
        self.steered: tuple[int, ...] = ()
        """The layers that have an offset, from 1."""
        self.ablated: tuple[int, ...] = ()
        """The layers that have a head off."""
        self._offsets: dict[int, torch.Tensor] = {}
        self._masks: dict[int, torch.Tensor] = {}
        self._outputs: dict[int, torch.Tensor] = {}
        """What the masked heads put out in place of their own."""

    @cached_property
    def layers(self) -> list[Layer]:
        ids = torch.arange(1, 8, device=self._model.device)[None]
        with torch.inference_mode():
            return find_layout(self._name, self._model, ids).layers

    @cached_property
    def target(self) -> SteeringTarget:
        table, config = self._model.get_input_embeddings().weight, self._model.config
        rows = table[[token % len(table) for token in FINGERPRINT_TOKENS], :FINGERPRINT_WIDTH]
        return SteeringTarget(
            self._name,
            layers=len(self.layers),
            width=self.layers[0].width,
            family=config.get_text_config().model_type,
            fingerprint=tuple(rows.flatten().tolist()),
        )

    @torch.inference_mode()
    def set(self, offsets: dict[int, Array], heads: tuple[AblatedHead, ...]) -> None:
        """Sets the offsets and the heads. If it refuses, nothing has changed."""
        if offsets:
            self._check_steerable()
        if heads:
            check_heads(self._name, heads, self._head_counts(), len(self.layers))
        outputs = [output_of(each, self._shape(each.layer)[1]) for each in heads]
        self.steered = tuple(sorted(offsets))
        self.ablated = tuple(sorted({head.layer for head in heads}))
        for number, offset in offsets.items():
            self._kept(self._offsets, number, offset.shape).copy_(torch.from_numpy(offset))
        for number in self.ablated:
            self._kept(self._masks, number, (self.layers[number - 1].heads, 1)).fill_(1)
            self._kept(self._outputs, number, self._shape(number)).fill_(0)
        for each, output in zip(heads, outputs, strict=True):
            self._masks[each.layer][each.head - 1] = 0
            self._outputs[each.layer][each.head - 1].copy_(torch.from_numpy(output))

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with ExitStack() as hooks:
            for number in self.steered:
                add = partial(_add, self._offsets[number])
                # First among the hooks, so that the live lens reads the steered stream.
                module = self.layers[number - 1].module
                hooks.enter_context(module.register_forward_hook(add, prepend=True))
            for number in self.ablated:
                projection = self.layers[number - 1].projection
                assert projection is not None
                mask = partial(_mask, self._masks[number], self._outputs[number])
                hooks.enter_context(projection.register_forward_pre_hook(mask))
            yield

    def _kept(
        self, tensors: dict[int, torch.Tensor], number: int, shape: tuple[int, ...]
    ) -> torch.Tensor:
        if number not in tensors:
            device = next(self.layers[number - 1].module.parameters()).device
            tensors[number] = torch.empty(shape, dtype=self._model.dtype, device=device)
        return tensors[number]

    def _shape(self, number: int) -> tuple[int, int]:
        """Returns how many heads a layer has, and the width of each."""
        layer = self.layers[number - 1]
        return layer.heads, layer.heads_width // layer.heads

    def _check_steerable(self) -> None:
        if not all(layer.is_plain for layer in self.layers):
            reason = "its layers pass on several residual streams, not one"
        elif len({layer.module for layer in self.layers}) < len(self.layers):
            reason = "it runs the same layer more than once"
        else:
            return
        raise LmtuiError(f"{self._name} cannot be steered: {reason}.")

    def _head_counts(self) -> dict[int, int]:
        projections = [layer.projection for layer in self.layers]
        return {
            number: layer.heads
            for number, layer in enumerate(self.layers, 1)
            if layer.attention and layer.projection and projections.count(layer.projection) == 1
        }


def _add(offset: torch.Tensor, module: object, args: Any, output: Any) -> Any:
    state = hidden_state(output) + offset
    return state if isinstance(output, torch.Tensor) else (state, *output[1:])


def _mask(mask: torch.Tensor, outputs: torch.Tensor, module: object, args: Any) -> Any:
    heads = args[0].unflatten(-1, (len(mask), -1))  # (..., heads, head width)
    return (torch.addcmul(outputs.to(heads.dtype), heads, mask).flatten(-2), *args[1:])
