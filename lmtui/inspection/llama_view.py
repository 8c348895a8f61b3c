"""The view of a GGUF model, by the names that llama.cpp gives the nodes of its graph."""

from functools import partial

import llama_cpp
import numpy as np

from lmtui.backends.llama.ggml import Tensor
from lmtui.backends.llama.graph import Node, Traced, Visit, head_outputs
from lmtui.backends.llama.native import GgufModel
from lmtui.errors import LmtuiError
from lmtui.inspection.llama_context import WatchedContext
from lmtui.inspection.view import Array, Hook, Hooks, Point, Site, View, probe_ids

_CONTEXT_STEP = 256
_EMBEDDINGS = "token_embd.weight"
_RESIDUAL_NAMES = ("l_out", "layer_out", "post_moe", "post_ffn")
"""The first that a layer has is the one. llama.cpp counts layers from 0."""


class LlamaView(View):
    def __init__(self, name: str, model: GgufModel, threads: int) -> None:
        self._model, self._threads = model, threads
        self._context = WatchedContext(model, _CONTEXT_STEP, threads)
        vocabulary = llama_cpp.llama_vocab_n_tokens(model.vocab)
        layers = llama_cpp.llama_model_n_layer(model.pointer)
        ids = probe_ids(vocabulary)
        shapes_for_one = {each.node: each.tensor.shape for each in self._trace(ids, [len(ids) - 1])}
        graph = self._trace(ids, list(range(len(ids))))
        self._nodes = _find_points(graph, layers, len(ids))
        # Weights belong to the model, so they outlive the graph.
        self._tables = {
            source.name: source
            for each in graph
            if each.tensor.operation == "GET_ROWS"
            for source in each.tensor.sources
            if source.name.startswith(_EMBEDDINGS)
        }
        shapes = {each.node.name: each.tensor.shape for each in graph}
        self._heads = {
            layer + 1: shapes[name][1]
            for layer in range(layers)
            if (name := f"kq_soft_max-{layer}") in shapes
        }
        super().__init__(
            name,
            layers=layers,
            attending=list(self._heads),
            points=set(self._nodes),
            vocabulary=vocabulary,
            tolerance=0.01,
        )
        same = {each.node for each in graph if each.tensor.shape == shapes_for_one.get(each.node)}
        self._trimmed = {point for point, node in self._nodes.items() if node not in same}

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
            self._nodes[point]: partial(self._visit, point, hook, len(ids), outputs)
            for point, hook in hooks.items()
        }
        logits = self._context.run(ids, outputs, lambda node, _: visits.pop(node, None))
        if visits:
            raise LmtuiError(f"{self.name} does not expose {min(visits).name} for this text.")
        return logits[np.searchsorted(outputs, positions)]

    def _trace(self, ids: list[int], outputs: list[int]) -> list[Traced]:
        graph: list[Traced] = []
        self._context.run(ids, outputs, lambda node, tensor: graph.append(Traced(node, tensor)))
        return graph

    def _visit(
        self, point: Point, hook: Hook, tokens: int, outputs: list[int], tensor: Tensor
    ) -> None:
        stored = tensor.read()[0]
        if point.site is Site.WEIGHTS:  # (heads, rows, cache slots)
            values = stored[:, :, :tokens].transpose(1, 0, 2)
        elif point.site is Site.HEADS:  # (1, rows, the heads side by side)
            values = stored.reshape(stored.shape[1], self._heads[point.layer], -1)
        else:
            values = stored[0]
        rows = outputs if len(values) < tokens else list(range(tokens))
        activation = np.full((tokens, *values.shape[1:]), np.nan, np.float32)
        activation[rows] = values
        if (replacement := hook(activation)) is not None:
            tensor.write(replacement[rows])


def _find_points(graph: list[Traced], layers: int, tokens: int) -> dict[Point, Node]:
    last = {each.node.name: each for each in graph}
    found: dict[Point, Traced | None] = {Point(Site.FINAL, layers): last.get("result_norm")}
    heads = head_outputs(graph, layers)
    for layer in range(layers):
        named = (last.get(f"{name}-{layer}") for name in _RESIDUAL_NAMES)
        found[Point(Site.RESIDUAL, layer + 1)] = next(filter(None, named), None)
        if weights := last.get(f"kq_soft_max-{layer}"):
            found[Point(Site.WEIGHTS, layer + 1)] = weights
            found[Point(Site.HEADS, layer + 1)] = heads.get(layer + 1)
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
    if site is Site.WEIGHTS:
        return tensor.shape[0] == 1 and tensor.shape[2] == tokens
    return tensor.shape[:3] == (1, 1, tokens)


def _first_input(graph: list[Traced], first_output: Traced) -> Traced | None:
    """It has no one name. It is what the first layer's skip connection brings from before it."""
    end = [each.node for each in graph].index(first_output.node)
    start = next((at for at, each in enumerate(graph) if _reads_first_layer(each.tensor)), end)
    earlier = {each.tensor.address: each for each in graph[:start]}
    for each in reversed(graph[start : end + 1]):
        for source in each.tensor.sources:
            is_skip = each.tensor.operation == "ADD" and source.shape == first_output.tensor.shape
            if is_skip and source.address in earlier:
                return earlier[source.address]
    return None


def _reads_first_layer(tensor: Tensor) -> bool:
    return any(source.name.startswith("blk.0.") for source in tensor.sources)
