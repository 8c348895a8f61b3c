"""A llama.cpp context whose graph can be watched and changed, node by node.

A Python callback slows every pass, so the context that writes text has none.
"""

import weakref
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import llama_cpp
import numpy as np

from lmtui.backends.llama.native import GgufModel, take_error
from lmtui.errors import LmtuiError
from lmtui.inspection.ggml import Tensor
from lmtui.inspection.view import Array


class Node(NamedTuple):
    name: str
    occurrence: int
    """From 1. A graph may use a name several times."""


Visit = Callable[[Tensor], None]
Chooser = Callable[[Node, Tensor], Visit | None]
"""Asked before each node is computed. What it returns is called with the node's result."""


class _Pass:
    """The state of the callback, through which no exception can travel."""

    def __init__(self) -> None:
        self.choose: Chooser | None = None
        self.seen: Counter[str] = Counter()
        self.visit: Visit | None = None
        self.error: BaseException | None = None

    def __call__(self, address: int, is_asking: bool, _: object) -> bool:
        """To a question, True stops at the node. After a visit, False ends the pass."""
        if self.error:
            return is_asking
        try:
            tensor = Tensor.from_address(address)
            if is_asking and self.choose:
                name = tensor.name
                self.seen[name] += 1
                self.visit = self.choose(Node(name, self.seen[name]), tensor)
                return self.visit is not None
            if not is_asking and self.visit:
                self.visit(tensor)
            return not is_asking
        except BaseException as error:
            self.error = error
            return is_asking


class WatchedContext:
    def __init__(self, model: GgufModel, size: int, threads: int) -> None:
        self.size = size
        self._model = model
        self._pass = _Pass()
        self._callback = llama_cpp.ggml_backend_sched_eval_callback(self._pass)
        params = model.context_params()
        params.n_ctx = params.n_batch = params.n_ubatch = size  # a text is one graph
        params.n_threads = params.n_threads_batch = threads
        params.offload_kqv = params.op_offload = False
        # Flash attention never forms the weights.
        params.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED
        params.cb_eval = self._callback
        self._context = llama_cpp.llama_init_from_model(model.pointer, params)
        if not self._context:
            raise LmtuiError(
                f"llama.cpp could not make a context of {size:,} tokens: {take_error()}. "
                "Use a shorter text."
            )
        model.apply_adapter(self._context)
        self._batch = llama_cpp.llama_batch_init(size, 0, 1)
        weakref.finalize(self, _free, self._context, self._batch, model).atexit = False

    def run(self, ids: list[int], outputs: list[int], choose: Chooser | None) -> Array:
        """The logits at the positions `outputs`, which are in order, from an empty cache."""
        batch, wanted = self._batch, set(outputs)
        batch.n_tokens = len(ids)
        for position, token in enumerate(ids):
            batch.token[position] = token
            batch.pos[position] = position
            batch.logits[position] = position in wanted
            batch.n_seq_id[position] = 1
            batch.seq_id[position][0] = 0
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self._context), True)
        state = self._pass
        state.choose, state.seen = choose, Counter()
        status = llama_cpp.llama_decode(self._context, batch)
        error, state.error, state.choose, state.visit = state.error, None, None, None
        if error:
            raise error
        if status:
            raise LmtuiError(
                f"llama.cpp could not read the text (status {status}): {take_error()}."
            )
        shape = (len(outputs), llama_cpp.llama_vocab_n_tokens(self._model.vocab))
        logits: Array = np.ctypeslib.as_array(llama_cpp.llama_get_logits(self._context), shape)
        return logits.copy()  # the buffer is reused


def _free(context: int, batch: llama_cpp.llama_batch, model: GgufModel) -> None:
    """It is given the model so that the model outlives the context."""
    llama_cpp.llama_batch_free(batch)
    llama_cpp.llama_free(context)
