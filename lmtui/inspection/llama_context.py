"""A llama.cpp context whose graph can be watched and changed, node by node.

A Python callback slows every pass, so the context that writes text has none.
"""

import weakref

import llama_cpp
import numpy as np

from lmtui.backends.llama.graph import Chooser, Watcher
from lmtui.backends.llama.native import GgufModel, take_error
from lmtui.inspection.view import Array
from lmtui.util.errors import LmtuiError


class WatchedContext:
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
    """It is given the model so that the model outlives the context."""
    llama_cpp.llama_batch_free(batch)
    llama_cpp.llama_free(context)
