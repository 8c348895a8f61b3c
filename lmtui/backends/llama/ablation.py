"""Switching heads off in a llama.cpp context, by zeroing their part of a node as it is computed."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import llama_cpp

from lmtui.backends.intervention import Head, check_heads
from lmtui.backends.llama.ggml import Tensor
from lmtui.backends.llama.graph import Node, Traced, Visit, Watcher, head_outputs
from lmtui.backends.llama.native import GgufModel
from lmtui.util.errors import LmtuiError


class Ablation:
    """Its callback slows every pass, so a context has it only while a head is off."""

    def __init__(self, name: str, model: GgufModel) -> None:
        self.watcher = Watcher()
        self._name, self._model = name, model
        self._layers = llama_cpp.llama_model_n_layer(model.pointer)
        self._nodes: dict[int, Node] = {}
        self._counts: dict[int, int] = {}
        self._uses: Counter[str] = Counter()
        """How often one graph has each name."""
        self._off: dict[str, list[Head]] = {}  # by the name of their node
        self._trace: list[Traced] | None = None

    def find_heads(self, run_a_pass: Callable[[], object]) -> None:
        self._trace = []
        try:
            run_a_pass()
            outputs = head_outputs(self._trace, self._layers)
        finally:
            self._trace = None
        self._uses = self.watcher.seen
        # A model whose layers differ in their heads lists them, and the list cannot be read here.
        is_uniform = self._model.setting("attention.head_count").isdecimal()
        count = llama_cpp.llama_model_n_head(self._model.pointer) if is_uniform else 0
        for layer, (node, tensor) in outputs.items():
            is_named = f"-{layer - 1}" in node.name  # other names change with the batch
            if count and is_named and tensor.is_plain and tensor.shape[-1] % count == 0:
                self._nodes[layer], self._counts[layer] = node, count

    def set(self, heads: tuple[Head, ...]) -> None:
        """If it refuses, nothing has changed."""
        check_heads(self._name, heads, self._counts, self._layers)
        self._off = {}
        for head in heads:
            self._off.setdefault(self._nodes[head.layer].name, []).append(head)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Around one pass. It fails if the graph was not as expected, and so left a head on."""
        is_needed = self._off or self._trace is not None
        with self.watcher.watching(self._choose if is_needed else None):
            yield
        for name, heads in self._off.items():
            if not (seen := self.watcher.seen[name]) or seen % self._uses[name]:
                raise LmtuiError(
                    f"llama.cpp does not expose head {heads[0]} of {self._name} for this text. "
                    "Use --backend torch."
                )

    def _choose(self, node: Node, tensor: Tensor) -> Visit | None:
        if self._trace is not None:
            self._trace.append(Traced(node, tensor))
        if not (heads := self._off.get(node.name)):
            return None
        # A hybrid model splits a pass into several graphs, through which the count goes on.
        distance = node.occurrence - self._nodes[heads[0].layer].occurrence
        return None if distance % self._uses[node.name] else partial(self._zero, heads)

    def _zero(self, heads: list[Head], tensor: Tensor) -> None:
        count = self._counts[heads[0].layer]
        values = tensor.read().reshape(-1, count, tensor.shape[-1] // count)
        values[:, [head.head - 1 for head in heads]] = 0
        tensor.write(values)
