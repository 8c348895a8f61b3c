"""The view of a GGUF model, by the names that llama.cpp gives the nodes of its graph."""

from functools import partial
from typing import NamedTuple

import llama_cpp
import numpy as np

from lmtui.backends.llama.native import GgufModel
from lmtui.errors import LmtuiError
from lmtui.inspection.ggml import Tensor
from lmtui.inspection.llama_context import Node, Visit, WatchedContext
from lmtui.inspection.view import Array, Hook, Hooks, Point, Site, View, probe_ids

_CONTEXT_STEP = 256
_EMBEDDINGS = "token_embd.weight"
# The first name that a layer has is the one. llama.cpp counts layers from 0.
_NAMES = {
    Site.RESIDUAL: ("l_out", "layer_out", "post_moe", "post_ffn"),
    Site.HEADS: ("kqv_mla", "kqv"),
    Site.WEIGHTS: ("kq_soft_max",),
}


class _Traced(NamedTuple):
    node: Node
    tensor: Tensor
    """Valid until the context builds another graph."""


class LlamaView(View):
    def __init__(self, name: str, model: GgufModel, threads: int) -> None:
        self._model, self._threads = model, threads
        self._context = WatchedContext(model, _CONTEXT_STEP, threads)
        vocabulary = llama_cpp.llama_vocab_n_tokens(model.vocab)
        layers = llama_cpp.llama_model_n_layer(model.pointer)
        ids, graph = probe_ids(vocabulary), list[_Traced]()
        self._context.run(
            ids, list(range(len(ids))), lambda node, tensor: graph.append(_Traced(node, tensor))
        )
        self._nodes = _find_points(graph, layers, len(ids))
        # Weights belong to the model, so they outlive the graph.
        self._tables = {
            source.name: source
            for each in graph
            if each.tensor.operation == "GET_ROWS"
            for source in each.tensor.sources
            if source.name.startswith(_EMBEDDINGS)
        }
        names = {each.node.name for each in graph}
        super().__init__(
            name,
            layers=layers,
            attending=[at + 1 for at in range(layers) if f"kq_soft_max-{at}" in names],
            points=set(self._nodes),
            vocabulary=vocabulary,
            tolerance=0.01,
        )

    def embeddings(self, start: int, end: int) -> Array:
        if list(self._tables) != [_EMBEDDINGS]:  # an adapter adds tables of its own
            raise LmtuiError(f"{self.name} does not expose its embeddings on this backend.")
        return self._tables[_EMBEDDINGS].rows(start, end)

    def _forward(self, ids: list[int], hooks: Hooks, positions: list[int]) -> Array:
        if len(ids) > self._context.size:
            size = -(-len(ids) // _CONTEXT_STEP) * _CONTEXT_STEP
            self._context = WatchedContext(self._model, size, self._threads)
        outputs = sorted(set(positions))
        visits: dict[Node, Visit] = {
            self._nodes[point]: partial(_visit, point.site, hook, len(ids), outputs)
            for point, hook in hooks.items()
        }
        logits = self._context.run(ids, outputs, lambda node, _: visits.pop(node, None))
        if visits:
            raise LmtuiError(f"{self.name} does not expose {min(visits).name} for this text.")
        return logits[np.searchsorted(outputs, positions)]


def _find_points(graph: list[_Traced], layers: int, tokens: int) -> dict[Point, Node]:
    last = {each.node.name: each for each in graph}
    found: dict[Point, _Traced | None] = {Point(Site.FINAL, layers): last.get("result_norm")}
    for site, names in _NAMES.items():
        for layer in range(layers):
            named = (last.get(f"{name}-{layer}") for name in names)
            found[Point(site, layer + 1)] = next(filter(None, named), None)
    if first_output := found[Point(Site.RESIDUAL, 1)]:
        found[Point(Site.RESIDUAL, 0)] = _first_input(graph, first_output)
    nodes = {}
    for point, traced in found.items():
        if traced and traced.tensor.is_plain and _has_shape(point.site, traced.tensor, tokens):
            nodes[point] = traced.node
    if Point(Site.RESIDUAL, layers) not in nodes:  # the others could not be checked
        return {point: node for point, node in nodes.items() if point.site is not Site.RESIDUAL}
    return nodes


def _has_shape(site: Site, tensor: Tensor, tokens: int) -> bool:
    if site in (Site.HEADS, Site.WEIGHTS):
        return tensor.shape[0] == 1 and tensor.shape[2] == tokens
    return tensor.shape[:3] == (1, 1, tokens)


def _first_input(graph: list[_Traced], first_output: _Traced) -> _Traced | None:
    """It has no one name. It is what the first layer's skip connection brings from before it."""
    start = next(at for at, each in enumerate(graph) if each.node.name.endswith("-0"))
    end = [each.node for each in graph].index(first_output.node)
    earlier = {each.tensor.address: each for each in graph[:start]}
    for each in reversed(graph[start : end + 1]):
        for source in each.tensor.sources:
            is_skip = each.tensor.operation == "ADD" and source.shape == first_output.tensor.shape
            if is_skip and source.address in earlier:
                return earlier[source.address]
    return None


def _visit(site: Site, hook: Hook, tokens: int, outputs: list[int], tensor: Tensor) -> None:
    values = tensor.read()[0]
    if site is Site.WEIGHTS:  # (heads, queries, cache slots)
        hook(values[:, :, :tokens].transpose(1, 0, 2))
    elif site is Site.HEADS:  # (heads, tokens, head width)
        if (heads := hook(values.transpose(1, 0, 2))) is not None:
            tensor.write(heads.transpose(1, 0, 2))
    else:  # (1, rows, width). After the last attention, the rows are only those that give logits.
        rows = outputs if values.shape[1] < tokens else list(range(tokens))
        states = np.full((tokens, values.shape[2]), np.nan, np.float32)
        states[rows] = values[0]
        if (replacement := hook(states)) is not None:
            tensor.write(replacement[rows])
