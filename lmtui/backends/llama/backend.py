"""A llama.cpp context behind the backend contract."""

import weakref

import llama_cpp
import numpy as np

from lmtui.backends.base import Backend, Logits
from lmtui.backends.llama.native import GgufModel, take_error
from lmtui.errors import LmtuiError
from lmtui.machine import default_threads

_CHUNK = 128
_DEFAULT_CONTEXT = 8192
"""llama.cpp takes the memory for the whole context at once, so it is not the trained length."""


class LlamaBackend(Backend):
    def __init__(
        self, model: GgufModel, context: int | None = None, threads: int | None = None
    ) -> None:
        self._model: GgufModel | None = model
        causal = model.metadata(f"{model.metadata('general.architecture')}.attention.causal")
        if causal == "false" or llama_cpp.llama_model_has_encoder(model.pointer):
            raise LmtuiError("This GGUF is not a causal language model, so it cannot continue text.")
        context = min(context or _DEFAULT_CONTEXT, llama_cpp.llama_model_n_ctx_train(model.pointer))

        params = llama_cpp.llama_context_default_params()
        params.n_ctx = context
        params.n_batch = params.n_ubatch = _CHUNK
        params.n_threads = params.n_threads_batch = threads or default_threads()
        params.offload_kqv = params.op_offload = False
        self._context = llama_cpp.llama_init_from_model(model.pointer, params)
        if not self._context:
            raise LmtuiError(
                f"llama.cpp could not make a context of {context:,} tokens: {take_error()}. "
                "Try a smaller --context."
            )
        self._memory = llama_cpp.llama_get_memory(self._context)
        self._batch = llama_cpp.llama_batch_init(_CHUNK, 0, 1)
        self._free = weakref.finalize(self, _free, self._context, self._batch)
        self._free.atexit = False
        super().__init__(
            device="cpu",
            precision=model.quant,
            context=context,
            vocabulary=llama_cpp.llama_vocab_n_tokens(model.vocab),
            chunk=llama_cpp.llama_n_batch(self._context),  # a larger batch aborts the process
        )

    def close(self) -> None:
        self._free()
        self._model = None

    def _forward(self, tokens: list[int]) -> Logits:
        batch = self._batch
        batch.n_tokens = len(tokens)
        for index, token in enumerate(tokens):
            batch.token[index] = token
            batch.pos[index] = len(self._ids) + index
            batch.n_seq_id[index] = 1
            batch.seq_id[index][0] = 0
            batch.logits[index] = index == len(tokens) - 1
        if status := llama_cpp.llama_decode(self._context, batch):
            raise LmtuiError(f"llama.cpp failed to read the text (status {status}): {take_error()}.")
        row = llama_cpp.llama_get_logits_ith(self._context, -1)
        return np.ctypeslib.as_array(row, (self.vocabulary,)).copy()  # the buffer is reused

    def _truncate(self, length: int) -> bool:
        return bool(llama_cpp.llama_memory_seq_rm(self._memory, 0, length, -1))

    def _clear(self) -> None:
        llama_cpp.llama_memory_clear(self._memory, False)


def _free(context: int, batch: llama_cpp.llama_batch) -> None:
    llama_cpp.llama_batch_free(batch)
    llama_cpp.llama_free(context)
