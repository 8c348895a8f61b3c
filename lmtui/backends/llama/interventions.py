"""Steering and ablation in a llama.cpp context.

Steering uses its own control vector. A head is ablated by overwriting its part of a node as that is
computed.
"""

import ctypes
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import llama_cpp
import numpy as np

from lmtui.backends.ablation import ablate, output_of
from lmtui.backends.control_vector import (
    FINGERPRINT_TOKENS,
    FINGERPRINT_WIDTH,
    FIRST_LAYER,
    Array,
    SteeringTarget,
)
from lmtui.backends.intervention import AblatedHead, check_heads
from lmtui.backends.llama.ggml import Tensor
from lmtui.backends.llama.graph import Node, Traced, Visit, Watcher, head_outputs
from lmtui.backends.llama.header import read_header
from lmtui.backends.llama.native import GgufModel, take_error
from lmtui.util.errors import LmtuiError


def target_of(name: str, model: GgufModel) -> SteeringTarget:
    return SteeringTarget(
        name,
        layers=llama_cpp.llama_model_n_layer(model.pointer),
        width=llama_cpp.llama_model_n_embd(model.pointer),
        family=model.architecture,
        fingerprint=_fingerprint(model),
    )


def set_control_vector(context: Any, model: GgufModel, offsets: dict[int, Array]) -> None:
    """Sets the context's control vector. With no offsets, the graph is as it was before there were
    any."""
    width = llama_cpp.llama_model_n_embd(model.pointer)
    rows = np.zeros((llama_cpp.llama_model_n_layer(model.pointer), width), np.float32)
    for layer, offset in offsets.items():
        rows[layer - FIRST_LAYER] = offset
    data = rows.ctypes.data_as(ctypes.POINTER(ctypes.c_float)) if offsets else None
    first, last = min(offsets, default=0) - 1, max(offsets, default=0) - 1
    if llama_cpp.llama_set_adapter_cvec(context, data, rows.size, width, first, last):
        raise LmtuiError(f"llama.cpp could not apply the steering vector: {take_error()}.")


def _fingerprint(model: GgufModel) -> tuple[float, ...]:
    """Returns a few of the embeddings, or none if they are in another part of a split file."""
    from gguf import GGMLQuantizationType, dequantize  # slow to import

    header = read_header(model.path)
    tables = [each for each in header.tensors if each.name == "token_embd.weight"] if header else []
    if not tables:
        return ()
    table, tokens = tables[0], llama_cpp.llama_vocab_n_tokens(model.vocab)
    shape = (tokens, table.size // tokens)
    packed = np.memmap(model.path, np.uint8, "r", table.end - table.size, shape)
    picked = np.array(packed[[token % tokens for token in FINGERPRINT_TOKENS]])
    try:
        rows = dequantize(picked, GGMLQuantizationType(table.kind))
    except (NotImplementedError, ValueError):  # a type that is newer than the gguf package
        return ()
    return tuple(rows[:, :FINGERPRINT_WIDTH].flatten().tolist())


class Ablation:
    """Ablates heads. Its callback slows every pass, so a context has it only while a head is
    off."""

    def __init__(self, name: str, model: GgufModel) -> None:
        self.watcher = Watcher()
        self._name, self._model = name, model
        self._layers = llama_cpp.llama_model_n_layer(model.pointer)
        self._nodes: dict[int, Node] = {}
        self._counts: dict[int, int] = {}
        self._widths: dict[int, int] = {}
        self._uses: Counter[str] = Counter()
        """How often one graph has each name."""
        self._off: dict[str, list[AblatedHead]] = {}  # by the name of their node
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
                self._widths[layer] = tensor.shape[-1] // count

    def set(self, heads: tuple[AblatedHead, ...]) -> None:
        """Sets the heads to ablate. If it refuses, nothing has changed."""
        check_heads(self._name, heads, self._counts, self._layers)
        for head in heads:
            output_of(head, self._widths[head.layer])
        self._off = {}
        for head in heads:
            self._off.setdefault(self._nodes[head.layer].name, []).append(head)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Ablates during one pass. It fails if the graph was not as expected, and so left a head
        on."""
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
        return None if distance % self._uses[node.name] else partial(self._overwrite, heads)

    def _overwrite(self, heads: list[AblatedHead], tensor: Tensor) -> None:
        count = self._counts[heads[0].layer]
        values = tensor.read().reshape(-1, count, tensor.shape[-1] // count)
        tensor.write(ablate(heads, values))
