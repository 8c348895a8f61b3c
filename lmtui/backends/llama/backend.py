"""A llama.cpp context behind the backend contract."""

import weakref
from collections.abc import Sequence
from typing import NamedTuple

import llama_cpp
import numpy as np

from lmtui.backends.base import Backend
from lmtui.backends.branches import MAX_BRANCHES, Branches
from lmtui.backends.llama.native import GgufModel, take_error
from lmtui.backends.rows import Logits, Rows
from lmtui.errors import LmtuiError
from lmtui.machine import default_threads

_CHUNK = 128
_DEFAULT_CONTEXT = 8192
"""llama.cpp takes the memory for the whole context at once, so it is not the trained length."""
_SPARE_CELLS = 512
"""For branches. A long context has room of its own, so it gets none."""
_SEQUENCES = 1 + 2 * MAX_BRANCHES
"""Sequence 0 is the prefix. New branches are copied from the old, so both exist for a moment."""


class _Entry(NamedTuple):
    token: int
    position: int
    sequences: Sequence[int]
    wanted: bool


class LlamaBackend(Backend):
    def __init__(
        self, model: GgufModel, context: int | None = None, threads: int | None = None
    ) -> None:
        self.model: GgufModel | None = model
        causal = model.metadata(f"{model.metadata('general.architecture')}.attention.causal")
        if causal == "false" or llama_cpp.llama_model_has_encoder(model.pointer):
            raise LmtuiError("This GGUF is not a causal language model, so it cannot write text.")
        context = min(context or _DEFAULT_CONTEXT, llama_cpp.llama_model_n_ctx_train(model.pointer))
        can_branch = not model.is_recurrent  # each sequence would need a whole state of its own
        cells = context + _SPARE_CELLS * (context < _DEFAULT_CONTEXT)

        params = llama_cpp.llama_context_default_params()
        params.n_ctx = cells
        params.n_batch = params.n_ubatch = _CHUNK
        params.n_seq_max = _SEQUENCES if can_branch else 1
        params.kv_unified = True
        params.n_threads = params.n_threads_batch = threads or default_threads()
        params.offload_kqv = params.op_offload = False
        self.pointer = llama_cpp.llama_init_from_model(model.pointer, params)
        if not self.pointer:
            raise LmtuiError(
                f"llama.cpp could not make a context of {context:,} tokens: {take_error()}. "
                "Try a smaller --context."
            )
        self._memory = llama_cpp.llama_get_memory(self.pointer)
        self._batch = llama_cpp.llama_batch_init(_CHUNK, 0, MAX_BRANCHES)
        self._members: list[list[int]] = []  # the sequences that each cell of a branch is in
        self._free = weakref.finalize(self, _free, self.pointer, self._batch)
        self._free.atexit = False
        super().__init__(
            device="cpu",
            precision=model.quant,
            context=context,
            vocabulary=llama_cpp.llama_vocab_n_tokens(model.vocab),
            chunk=llama_cpp.llama_n_batch(self.pointer),  # a larger batch aborts the process
            cells=cells if can_branch else 0,
        )
        self.can_rewind = can_branch
        self.parameters = llama_cpp.llama_model_n_params(model.pointer)
        self.weight_bytes = llama_cpp.llama_model_size(model.pointer)
        self.pass_cost = (1.0, 0.25)

    def close(self) -> None:
        self._free()
        self.model = None

    def _forward(self, tokens: list[int], keep: int) -> Rows:
        start, first = len(self._ids), len(tokens) - keep
        entries = [_Entry(token, start + at, (0,), at >= first) for at, token in enumerate(tokens)]
        return Rows(self._decode(entries))

    def _forward_branches(self, branches: Branches) -> Rows:
        start, cached = len(self._ids), len(branches.reused)
        taken = self._branch_sequences()
        unused = (sequence for sequence in range(1, _SEQUENCES) if sequence not in taken)
        members: list[list[int]] = [[] for _ in branches.cells]
        for leaf in branches.leaves():
            sequence, source, length = next(unused), 0, 0
            for at in branches.lineage(leaf):
                members[at].append(sequence)
                if at < cached and not length:
                    source = self._members[branches.reused[at]][0]
                    length = branches.cells[at].depth + 1
            llama_cpp.llama_memory_seq_cp(self._memory, source, sequence, 0, start + length)
        self._drop_branches()
        self._members = members

        ends = sorted(set(branches.ends))
        entries = [
            _Entry(cell.token, start + cell.depth, members[at], at in ends)
            for at, cell in enumerate(branches.cells[cached:], cached)
        ]
        passes = (entries[at : at + self.chunk] for at in range(0, len(entries), self.chunk))
        rows = np.concatenate([self._decode(each) for each in passes])
        return Rows(rows[np.searchsorted(ends, branches.ends)])

    def _decode(self, entries: list[_Entry]) -> Logits:
        batch = self._batch
        batch.n_tokens = len(entries)
        for index, entry in enumerate(entries):
            batch.token[index] = entry.token
            batch.pos[index] = entry.position
            batch.logits[index] = entry.wanted
            batch.n_seq_id[index] = len(entry.sequences)
            for slot, sequence in enumerate(entry.sequences):
                batch.seq_id[index][slot] = sequence
        if status := llama_cpp.llama_decode(self.pointer, batch):
            raise LmtuiError(
                f"llama.cpp could not read the text (status {status}): {take_error()}."
            )
        shape = (sum(entry.wanted for entry in entries), self.vocabulary)
        if not shape[0]:
            return np.empty(shape, np.float32)
        rows = llama_cpp.llama_get_logits(self.pointer)
        return np.ctypeslib.as_array(rows, shape).copy()  # the buffer is reused

    def _branch_sequences(self) -> set[int]:
        return set().union(*self._members)

    def _drop_branches(self) -> None:
        for sequence in self._branch_sequences():
            llama_cpp.llama_memory_seq_rm(self._memory, sequence, -1, -1)
        self._members = []

    def _truncate(self, length: int) -> bool:
        self._drop_branches()
        return bool(llama_cpp.llama_memory_seq_rm(self._memory, 0, length, -1))

    def _clear(self) -> None:
        self._members = []
        llama_cpp.llama_memory_clear(self._memory, False)


def _free(context: int, batch: llama_cpp.llama_batch) -> None:
    llama_cpp.llama_batch_free(batch)
    llama_cpp.llama_free(context)
