"""A decoder layer compiled into a few fused kernels. One compilation serves all of its kind."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from transformers.cache_utils import DummyLayer

from lmtui.backends.pytorch.attention import AttentionLayout
from lmtui.backends.pytorch.cache import KvCache, starts

Compiler = Callable[..., Any]
"""Called as `torch.compile` is."""

_MOST_GRAPHS = 128
"""For all the models of a process. Each kind of layer takes two: for one token, and for several."""


class _LayerCache:
    """One layer's part of the cache. The compiled code then does not depend on a layer's index."""

    def __init__(self, buffers: list[torch.Tensor], layout: AttentionLayout) -> None:
        self._buffers, self._slots = buffers, layout.slots
        self._positions, self._span = layout.positions, layout.key_positions

    def get_seq_length(self, *_: Any) -> torch.Tensor:
        return starts(self._positions)

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Any:
        for buffer, fresh in zip(self._buffers, (keys, values), strict=True):
            buffer.index_copy_(2, self._slots, fresh)
        return tuple(buffer[:, :, : len(self._span)] for buffer in self._buffers)


def _run_layer(layer: Any, *arguments: Any, **named: Any) -> Any:
    return type(layer).forward(layer, *arguments, **named)


class FusedLayers:
    def __init__(self, model: Any, compiler: Compiler) -> None:
        self._model = model
        self._compiled = compiler(_run_layer, fullgraph=True, dynamic=True)
        self._stance = "default"

    def stop_compiling(self) -> None:
        """Stops compiling: a case that is new from here on runs unfused, so that no token waits for
        the compiler."""
        self._stance = "eager_on_recompile"

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Swaps in the fused layers, for passes with a layout. The others keep the model's own
        code."""
        count = self._model.config.get_text_config().num_hidden_layers
        lists = (
            m for m in self._model.get_decoder().modules() if isinstance(m, torch.nn.ModuleList)
        )
        layers = next(each for each in lists if len(each) == count)
        for index, layer in enumerate(layers):
            layer.forward = partial(self._run, index, layer)
        try:
            # Sizes that happen to be equal while compiling must not be taken for one size.
            sizes = torch.fx.experimental._config.patch(use_duck_shape=False)  # type: ignore[attr-defined]
            limit = torch._dynamo.config.patch(recompile_limit=_MOST_GRAPHS)
            with sizes, limit, torch.compiler.set_stance(self._stance):
                yield
        finally:
            for layer in layers:
                del layer.forward

    def _run(self, index: int, layer: Any, *arguments: Any, **named: Any) -> Any:
        def own(value: Any) -> Any:
            if not isinstance(value, KvCache):
                return value
            if index >= len(value.layers) or isinstance(part := value.layers[index], DummyLayer):
                return None  # it reads an earlier layer's keys
            return _LayerCache(part.buffers, part.layout)

        named = {name: own(value) for name, value in named.items()}
        return self._compiled(layer, *map(own, arguments), **named)
