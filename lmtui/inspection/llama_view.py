"""The view of a GGUF model, by the names that llama.cpp gives the nodes of its graph."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import llama_cpp
import numpy as np

from lmtui.backends.llama.ggml import COMPUTE, Tensor
from lmtui.backends.llama.graph import Chooser, Node, Traced, Visit, Watcher, head_outputs
from lmtui.backends.llama.interventions import target_of
from lmtui.backends.llama.native import GgufModel, take_error
from lmtui.backends.loading import LocalModel
from lmtui.inspection.view import (
    Array,
    Hook,
    HookedModel,
    Hooks,
    ModelHandle,
    Point,
    Site,
    Tap,
    probe_ids,
)
from lmtui.util.errors import LmtuiError

_CONTEXT_STEP = 256
_EMBEDDINGS = "token_embd.weight"
_RESIDUAL_NAMES = ("l_out", "layer_out", "post_moe", "post_ffn")
"""The first that a layer has is the one. llama.cpp counts layers from 0."""


def handle_of(loaded: LocalModel) -> ModelHandle:
    """Returns the handle of a model that the llama.cpp backend has loaded."""
    backend: Any = loaded.backend
    model, threads = backend.model, llama_cpp.llama_n_threads(backend.pointer)
    return ModelHandle(
        model,
        partial(HookedLlamaModel, loaded.info.name, model, threads),
        partial(target_of, loaded.info.name, model),
        engine=loaded.info.engine,
        context=llama_cpp.llama_model_n_ctx_train(model.pointer),
    )


class HookedLlamaModel(HookedModel):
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
        heads = {
            layer + 1: shapes[node][1]
            for layer in range(layers)
            if (node := f"kq_soft_max-{layer}") in shapes
        }
        super().__init__(
            name,
            layers=layers,
            width=llama_cpp.llama_model_n_embd(model.pointer),
            heads=heads,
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

    def tap(self, backend: Any) -> Tap:
        points = (Point(Site.RESIDUAL, layer) for layer in range(1, self.layers + 1))
        return _LlamaTap(backend, [self._nodes[p].name for p in points if p in self._nodes])

    def _forward(self, ids: list[int], hooks: Hooks, positions: list[int]) -> Array:
        self._make_room(len(ids))
        return self._pass(ids, hooks, positions)

    def _branched(self, prompts: list[list[int]], hooks: Hooks, start: int, skipped: int) -> Array:
        self._make_room(max(map(len, prompts)))
        if start:
            self._pass(prompts[0][:start], hooks, [start - 1])
        tails = (ids[start:] for ids in prompts)
        return np.concatenate([self._pass(ids, hooks, [len(ids) - 1], start) for ids in tails])

    def _pass(self, ids: list[int], hooks: Hooks, positions: list[int], kept: int = 0) -> Array:
        outputs = sorted(set(positions))
        visits: dict[Node, Visit] = {
            self._nodes[point]: partial(self._visit, point, hook, len(ids), outputs)
            for point, hook in hooks.items()
        }
        logits = self._context.run(ids, outputs, lambda node, _: visits.pop(node, None), kept)
        if visits:
            raise LmtuiError(f"{self.name} does not expose {min(visits).name} for this text.")
        return logits[np.searchsorted(outputs, positions)]

    def _unembed(self, states: Array) -> Array:
        """Turns states into logits.

        The nodes up to the last layer's output are passed over, which is most of the work.
        """
        self._make_room(len(states))
        last = self._nodes[Point(Site.RESIDUAL, self.layers)]
        skipped: list[Tensor] = []
        is_past = False

        def choose(node: Node, tensor: Tensor) -> Visit | None:
            nonlocal is_past
            if is_past:
                return None
            if tensor.flags & COMPUTE:
                tensor.flags &= ~COMPUTE
                skipped.append(tensor)
            is_past = node == last
            return (lambda output: output.write(states)) if is_past else None

        try:
            logits = self._context.run([0] * len(states), list(range(len(states))), choose)
        finally:
            for tensor in skipped:  # the next pass may reuse the graph
                tensor.flags |= COMPUTE
        if not is_past:
            raise LmtuiError(f"{self.name} does not expose {last.name} for this text.")
        return logits

    def _make_room(self, tokens: int) -> None:
        if tokens > self._context.size:
            size = -(-tokens // _CONTEXT_STEP) * _CONTEXT_STEP
            self._context = WatchedContext(self._model, size, self._threads)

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
            values = stored.reshape(stored.shape[1], self.heads[point.layer], -1)
        else:
            values = stored[0]
        rows = outputs if len(values) < tokens else list(range(tokens))
        activation = np.full((tokens, *values.shape[1:]), np.nan, np.float32)
        activation[rows] = values
        if (replacement := hook(activation)) is not None:
            tensor.write(replacement[rows])


class _LlamaTap(Tap):
    def __init__(self, backend: Any, names: list[str]) -> None:
        self._backend, self._names = backend, dict.fromkeys(names)
        backend.keep_watcher(True)

    def close(self) -> None:
        self._backend.keep_watcher(False)

    @contextmanager
    def reading(self, back: int) -> Iterator[list[Array]]:
        found: list[Array] = []
        rows: dict[str, Array] = {}  # the last node of a name stays

        def keep(name: str, tensor: Tensor) -> None:
            if tensor.is_plain and tensor.shape[2] >= back:
                rows[name] = tensor.read()[0, 0, -back]

        def choose(node: Node, tensor: Tensor) -> Visit | None:
            return partial(keep, node.name) if node.name in self._names else None

        with self._backend.watcher.also_watching(choose):
            yield found
        found += (rows[name] for name in self._names if name in rows)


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
    """Finds the first layer's input.

    It has no one name. It is what the first layer's skip connection brings from before it.
    """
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


class WatchedContext:
    """A llama.cpp context whose graph can be watched and changed, node by node.

    A Python callback slows every pass, so the context that writes text has none.
    """

    def __init__(self, model: GgufModel, size: int, threads: int) -> None:
        self.size = size
        self._model = model
        self._watcher = Watcher()
        params = model.context_params()
        params.n_ctx = params.n_batch = params.n_ubatch = size  # a text is one graph
        params.n_threads = params.n_threads_batch = threads
        params.offload_kqv = params.op_offload = False
        # Flash attention never forms the weights.
        params.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED
        params.cb_eval = self._watcher.callback
        self._context = llama_cpp.llama_init_from_model(model.pointer, params)
        if not self._context:
            raise LmtuiError(
                f"llama.cpp could not make a context of {size:,} tokens: {take_error()}. "
                "Use a shorter text."
            )
        model.apply_adapter(self._context)
        self._batch = llama_cpp.llama_batch_init(size, 0, 1)
        weakref.finalize(self, _free, self._context, self._batch, model).atexit = False

    def run(
        self, ids: list[int], outputs: list[int], choose: Chooser | None, kept: int = 0
    ) -> Array:
        """Returns the logits at `outputs`, which are places in `ids`, in order.

        The ids follow the first `kept` tokens that the cache holds.
        """
        batch, wanted = self._batch, set(outputs)
        batch.n_tokens = len(ids)
        for position, token in enumerate(ids):
            batch.token[position] = token
            batch.pos[position] = kept + position
            batch.logits[position] = position in wanted
            batch.n_seq_id[position] = 1
            batch.seq_id[position][0] = 0
        memory = llama_cpp.llama_get_memory(self._context)
        if not kept:
            llama_cpp.llama_memory_clear(memory, True)
        elif not llama_cpp.llama_memory_seq_rm(memory, 0, kept, -1):
            raise LmtuiError("llama.cpp cannot go back to an earlier token in this model.")
        with self._watcher.watching(choose):
            status = llama_cpp.llama_decode(self._context, batch)
        if status:
            raise LmtuiError(
                f"llama.cpp could not read the text (status {status}): {take_error()}."
            )
        shape = (len(outputs), llama_cpp.llama_vocab_n_tokens(self._model.vocab))
        logits: Array = np.ctypeslib.as_array(llama_cpp.llama_get_logits(self._context), shape)
        return logits.copy()  # the buffer is reused


def _free(context: int, batch: llama_cpp.llama_batch, model: GgufModel) -> None:
    """Frees a context. It is given the model so that the model outlives the context."""
    llama_cpp.llama_batch_free(batch)
    llama_cpp.llama_free(context)
