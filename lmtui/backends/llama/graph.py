"""Watching and changing llama.cpp's compute graph as it runs, node by node."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import llama_cpp

from lmtui.backends.llama.ggml import Tensor


class Node(NamedTuple):
    name: str
    occurrence: int
    """From 1. A graph may use a name several times."""


Visit = Callable[[Tensor], None]
Chooser = Callable[[Node, Tensor], Visit | None]
"""Asked before each node is computed. What it returns is called with the node's result."""


class Watcher:
    """A context's `cb_eval`. No exception can travel through it, so `watching` raises them."""

    def __init__(self) -> None:
        self.choose: Chooser | None = None
        self.choose_too: Chooser | None = None
        self.seen: Counter[str] = Counter()
        self.visit: Visit | None = None
        self.error: BaseException | None = None
        self.callback = llama_cpp.ggml_backend_sched_eval_callback(self)

    @contextmanager
    def watching(self, choose: Chooser | None) -> Iterator[None]:
        """Watches the nodes of one graph's pass."""
        self.choose, self.seen = choose, Counter()
        try:
            yield
        finally:
            error, self.error, self.choose, self.visit = self.error, None, None, None
        if error:
            raise error

    @contextmanager
    def also_watching(self, choose: Chooser) -> Iterator[None]:
        """Adds a chooser around passes that have their own. This one gets the nodes that theirs
        leaves."""
        self.choose_too = choose
        try:
            yield
        finally:
            self.choose_too = None

    def __call__(self, address: int, is_asking: bool, _: object) -> bool:
        """Answers llama.cpp's callback. To a question, True stops at the node. After a visit, False
        ends the pass."""
        if not (self.choose or self.choose_too):
            return not is_asking
        if self.error:
            return is_asking
        try:
            tensor = Tensor.from_address(address)
            if is_asking:
                name = tensor.name
                self.seen[name] += 1
                node = Node(name, self.seen[name])
                self.visit = self.choose(node, tensor) if self.choose else None
                if self.choose_too and not self.visit:
                    self.visit = self.choose_too(node, tensor)
                return self.visit is not None
            if self.visit:
                self.visit(tensor)
            return True
        except BaseException as error:
            self.error = error
            return is_asking


class Traced(NamedTuple):
    node: Node
    tensor: Tensor
    """Valid until the context builds another graph."""


def head_outputs(graph: list[Traced], layers: int) -> dict[int, Traced]:
    """Returns by layer, from 1, the node that the output projection reads: the heads side by
    side."""
    by_address = {each.tensor.address: each for each in graph}
    products = (each.tensor.sources for each in graph if each.tensor.operation == "MUL_MAT")
    inputs = {weights.name: by_address.get(rows.address) for weights, rows in products}
    return {
        layer + 1: traced
        for layer in range(layers)
        if (traced := inputs.get(f"blk.{layer}.attn_output.weight"))
    }
