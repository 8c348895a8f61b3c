"""A llama.cpp context behind the backend contract."""

import ctypes
import weakref
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import llama_cpp
import numpy as np

from lmtui.backends.base import MAX_SEQUENCES, Backend
from lmtui.backends.control_vector import Array, SteeringTarget
from lmtui.backends.intervention import UNCHANGED, AblatedHead
from lmtui.backends.llama.graph import Watcher
from lmtui.backends.llama.header import layer_matrix_types
from lmtui.backends.llama.interventions import Ablation, set_control_vector, target_of
from lmtui.backends.llama.native import GgufModel, take_error
from lmtui.backends.prefix_files import CacheSnapshot
from lmtui.backends.rows import Logits, Rows
from lmtui.backends.states import Checkpoints, Forks
from lmtui.backends.token_tree import Tail, TokenTree
from lmtui.models.source import fingerprint
from lmtui.util.errors import LmtuiError
from lmtui.util.machine import default_threads

_CHUNK = 128
DEFAULT_CONTEXT = 8192
"""llama.cpp takes the memory for the whole context at once, so it is not the trained length."""
_SPARE_SLOTS = 512
"""For tails. A long context has room of its own, so it gets none."""
_RECURRENT_SEQUENCES = 4
"""Each takes a whole recurrent state, whose memory llama.cpp sets aside at the start."""
_Q8_0, _BF16 = 8, 30
"""ggml's numbers for those types."""
_PREFIX = 0
"""The sequence that holds the prefix."""

_Fork = tuple[int, int]
"""A sequence, and its length."""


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
        trained = llama_cpp.llama_model_n_ctx_train(model.pointer)
        context = min(context or DEFAULT_CONTEXT, trained)
        short_rope = model.short_rope_limit
        self.can_rewind = not model.is_recurrent
        self.max_sequences = MAX_SEQUENCES if self.can_rewind else _RECURRENT_SEQUENCES
        slots = context + _SPARE_SLOTS if context < DEFAULT_CONTEXT else context
        if short_rope and context <= short_rope:
            slots = min(slots, short_rope)  # llama.cpp takes the long factors for a larger cache

        params = model.context_params()
        params.n_ctx = slots
        params.n_batch = params.n_ubatch = _CHUNK
        # New tails are copied from the old, so both exist for a moment.
        params.n_seq_max = 1 + 2 * self.max_sequences
        self._keeper: int | None = None
        if self.can_rewind and llama_cpp.llama_model_n_swa(model.pointer):
            self._keeper = params.n_seq_max
            params.n_seq_max += 1
        params.kv_unified = True
        params.n_threads = params.n_threads_batch = threads or default_threads()
        params.offload_kqv = params.op_offload = False
        self._params = params
        self._file = fingerprint([model.path.resolve()])
        self._ablation: Ablation | None = None
        self._keeps_watcher = False
        self._added: dict[int, Array] = {}
        self._steerable: set[int] = set()
        self._retired: int | None = None  # the sequence that holds the slots of ended tails
        self._slots_taken = 0  # by tails, ended or not
        self._open_context(context)
        self._tree = TokenTree()
        self._forks: Forks[_Fork] | None = None
        self._tails: dict[int, Tail] = {}  # by sequence
        self._checkpoints: Checkpoints[bytearray] = Checkpoints()
        super().__init__(
            device="cpu",
            precision=model.quant,
            context=context,
            vocabulary=llama_cpp.llama_vocab_n_tokens(model.vocab),
            chunk=llama_cpp.llama_n_batch(self.pointer),  # a larger batch aborts the process
            slots=slots,
        )
        self.parameters = llama_cpp.llama_model_n_params(model.pointer)
        self.weight_bytes = llama_cpp.llama_model_size(model.pointer)
        self.pass_cost = (1.0, 0.25)
        self.trained_context = trained

    @cached_property
    def target(self) -> SteeringTarget:
        return target_of(self.name, self._weights)

    def close(self) -> None:
        if self._forked:
            self._forked.close()
        self.prefixes.clear()
        self._free()
        self.model = self._ablation = None

    def make_repeatable(self) -> None:
        """Makes rounding repeatable. At Q8_0 a pass of any size can give the same bits, so batches
        and speculation stay.

        Attention has kernels of its own for large passes and for single tokens, but not with bf16
        keys. Products with other types of matrix, such as an adapter's, depend on the pass's size.
        Those at Q8_0 and the output layer's may, by the CPU and their shape, so they are tried.
        """
        params = self._params
        has_flash_attention = params.flash_attn_type != llama_cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED
        is_q8_0 = not self._switch_adapter and layer_matrix_types(self._weights.path) == {_Q8_0}
        if is_q8_0 and self.can_rewind and has_flash_attention:
            params.type_k = _BF16
            if self._weights.setting("attention.key_length_mla"):  # its values are its keys
                params.type_v = _BF16
            self._retired = params.n_seq_max
            params.n_seq_max += 1
            self.apply(UNCHANGED)
            self.reset()
            self._reopen_context()
            self.is_batch_invariant = self._passes_agree()
        if not self.is_batch_invariant:
            super().make_repeatable()

    def keep_watcher(self, wanted: bool) -> None:
        """Sets whether the context has `watcher` even with no head off. A change empties the
        cache."""
        self._keeps_watcher = wanted
        if not self.intervention.ablated:
            self._vacate()
            self._intervene(self._added, ())

    @property
    def watcher(self) -> Watcher:
        assert self._ablation is not None
        return self._ablation.watcher

    def switch_adapter(self, on: bool) -> None:
        self._weights.apply_adapter(self.pointer, on)

    @property
    def _weights(self) -> GgufModel:
        assert self.model is not None
        return self.model

    @property
    def _branched(self) -> list[int]:
        """The sequences that hold slots past the prefix."""
        return [*self._tails, self._retired] if self._retired else [*self._tails]

    def _open_context(self, context: int) -> None:
        pointer = llama_cpp.llama_init_from_model(self._weights.pointer, self._params)
        if not pointer:
            raise LmtuiError(
                f"llama.cpp could not make a context of {context:,} tokens: {take_error()}. "
                "Try a smaller --context."
            )
        self.pointer = pointer
        self._memory = llama_cpp.llama_get_memory(pointer)
        self._batch = llama_cpp.llama_batch_init(_CHUNK, 0, MAX_SEQUENCES)
        self._free = weakref.finalize(self, _free, pointer, self._batch)
        self._free.atexit = False

    def _reopen_context(self) -> None:
        free_the_old = self._free
        self._open_context(self.context)
        free_the_old()
        self.switch_adapter(self.intervention.adapter)

    def _passes_agree(self) -> bool:
        """Returns whether some tokens get the same logits one by one, in a small pass and in a full
        one."""
        length = min(self.chunk, self.slots, self.vocabulary)
        entries = [_Entry(at, at, (_PREFIX,), wanted=at < 6) for at in range(length)]
        ways = [[each] for each in entries[:6]], [entries[:2], entries[2:6]], [entries]
        first, *others = (self._probe(passes) for passes in ways)
        return all(np.array_equal(first, other) for other in others)

    def _fork(self) -> Backend:
        fork = LlamaBackend(self._weights, self.context, self._params.n_threads)
        if self._switch_adapter:
            fork.attach_adapter(fork.switch_adapter)
        return fork

    def _intervene(self, added: dict[int, Array], heads: tuple[AblatedHead, ...]) -> None:
        had_ablation = self._ablation is not None
        try:
            self._check_steerable(added)
            self._watch(bool(heads) or self._keeps_watcher)
            if self._ablation:
                self._ablation.set(heads)
            self._added = added
        except LmtuiError:
            self._watch(had_ablation)
            raise
        finally:
            set_control_vector(self.pointer, self._weights, self._added)

    def _watch(self, wanted: bool) -> None:
        """Makes the context anew with or without its callback, which cannot be changed
        otherwise."""
        if wanted == (self._ablation is not None):
            return
        ablation = Ablation(self.name, self._weights) if wanted else None
        none = llama_cpp.ggml_backend_sched_eval_callback()
        self._params.cb_eval = ablation.watcher.callback if ablation else none
        self._reopen_context()
        self._ablation = ablation
        if ablation:
            ablation.find_heads(self._probe)

    def _check_steerable(self, added: dict[int, Array]) -> None:
        """Checks that steering has its effect. Each of llama.cpp's architectures adds the control
        vector itself, and some leave out a layer, or all of them."""
        if not (layers := sorted(added.keys() - self._steerable)):
            return
        push = np.resize(np.array([100, -100, 0], np.float32), self.target.width)
        set_control_vector(self.pointer, self._weights, {layers[0]: 0 * push})
        plain = self._probe()
        for layer in layers:
            set_control_vector(self.pointer, self._weights, {layer: push})
            if np.array_equal(self._probe(), plain):
                raise LmtuiError(
                    f"{self.name} cannot be steered here: llama.cpp ignores control vectors in "
                    f"layer {layer} of the architecture {self._weights.architecture}. "
                    "Use --backend torch."
                )
            self._steerable.add(layer)

    def _probe(self, passes: Sequence[list[_Entry]] = ()) -> Logits:
        """Passes through an empty cache, which leave no trace. By default, one of one token."""
        counts = self.passes, self.tokens_read
        try:
            passes = passes or [[_Entry(1, 0, (_PREFIX,), wanted=True)]]
            return np.concatenate([self._decode_chunk(entries) for entries in passes])
        finally:
            self.passes, self.tokens_read = counts
            self._clear()

    def _forward(self, tokens: list[int], keep: int) -> Rows:
        if not self.can_rewind and len(tokens) > 1:
            self._save_checkpoint()
        start, first = len(self._ids), len(tokens) - keep
        entries = [
            _Entry(token, start + at, (_PREFIX,), at >= first) for at, token in enumerate(tokens)
        ]
        return Rows(self._decode(entries))

    def _forward_tails(self, tails: list[Tail]) -> Rows:
        if self.can_rewind:
            return self._forward_tree(tails)
        if self._forks is None:
            self._save_checkpoint()
            self._forks = Forks((_PREFIX, len(self._ids)), self._extend, self._release)
        return Rows(self._forks.grow(tails))

    def _forward_tree(self, tails: list[Tail]) -> Rows:
        """Runs the tails as a tree. Each leaf is one of llama.cpp's sequences, and a slot is in
        those of all its leaves."""
        step, start = self._tree.grow(tails), len(self._ids)
        if self._retired and start + self._slots_taken + len(step.fresh) > self.slots:
            self._truncate(start)  # which frees the slots of ended tails
            step = self._tree.grow(tails)
        self._slots_taken += len(step.fresh)
        first = len(step.depths) - len(step.fresh)
        parents = {slot.parent - first for slot in step.fresh}
        leaves = {
            end: tail for end, tail in zip(step.ends, tails, strict=True) if end not in parents
        }
        members: list[list[int]] = [[] for _ in step.fresh]
        before, self._tails = self._tails, {}
        for end, tail in leaves.items():
            lineage = np.flatnonzero(step.sees[end, first:]).tolist()
            sequence = self._sequence_for(tail[: len(tail) - len(lineage)], before)
            self._tails[sequence] = tail
            for at in lineage:
                members[at].append(sequence)
        for sequence in before.keys() - self._tails.keys():
            self._retire(sequence)

        ends = set(step.ends)
        entries = [
            _Entry(slot.token, start + slot.depth, members[at], at in ends)
            for at, slot in enumerate(step.fresh)
        ]
        rows, order = self._decode(entries), sorted(ends)
        return Rows(rows if order == step.ends else rows[np.searchsorted(order, step.ends)])

    def _sequence_for(self, cached: Tail, before: dict[int, Tail]) -> int:
        """Returns a sequence that holds the prefix and `cached`: an old one that nobody has taken,
        or a copy."""
        holders = [each for each, tail in before.items() if tail[: len(cached)] == cached]
        for sequence in holders:
            if before[sequence] == cached and sequence not in self._tails:
                return sequence
        sequence = self._unused(before.keys() | self._tails.keys())
        source, length = holders[0] if cached else _PREFIX, len(self._ids) + len(cached)
        llama_cpp.llama_memory_seq_cp(self._memory, source, sequence, 0, length)
        return sequence

    def _extend(self, jobs: list[tuple[_Fork, Tail]]) -> tuple[list[_Fork], Logits]:
        forks, entries = [], []
        for (source, start), tokens in jobs:
            sequence = self._unused(self._tails)
            self._tails[sequence] = tokens
            llama_cpp.llama_memory_seq_cp(self._memory, source, sequence, -1, -1)
            forks.append((sequence, start + len(tokens)))
            entries += [
                _Entry(token, start + at, (sequence,), at == len(tokens) - 1)
                for at, token in enumerate(tokens)
            ]
        return forks, self._decode(entries)

    def _release(self, fork: _Fork) -> None:
        self._remove(fork[0])
        del self._tails[fork[0]]

    def _unused(self, taken: Collection[int]) -> int:
        return next(each for each in count(_PREFIX + 1) if each not in taken)

    def _retire(self, sequence: int) -> None:
        """Ends a sequence. Attention sums in the order of the slots. If a later token took a slot
        that an ended tail had freed, that order would change, so a repeatable backend holds on to
        them."""
        if self._retired:
            llama_cpp.llama_memory_seq_cp(self._memory, sequence, self._retired, -1, -1)
        self._remove(sequence)

    def _remove(self, sequence: int) -> None:
        llama_cpp.llama_memory_seq_rm(self._memory, sequence, -1, -1)

    def _decode(self, entries: list[_Entry]) -> Logits:
        """Returns the rows of the entries that are wanted."""
        chunks = [entries[at : at + self.chunk] for at in range(0, len(entries), self.chunk)]
        if len(chunks) == 1:
            return self._decode_chunk(entries)
        return np.concatenate([self._decode_chunk(chunk) for chunk in chunks])

    def _decode_chunk(self, entries: list[_Entry]) -> Logits:
        batch = self._batch
        batch.n_tokens = len(entries)
        for index, entry in enumerate(entries):
            batch.token[index] = entry.token
            batch.pos[index] = entry.position
            batch.logits[index] = entry.wanted
            batch.n_seq_id[index] = len(entry.sequences)
            for slot, sequence in enumerate(entry.sequences):
                batch.seq_id[index][slot] = sequence
        ablating = self._ablation.in_use() if self._ablation else nullcontext()
        with self._keeping_all_slots(), ablating:
            status = llama_cpp.llama_decode(self.pointer, batch)
        if status:
            raise LmtuiError(
                f"llama.cpp could not read the text (status {status}): {take_error()}."
            )
        self._count_pass(len(entries))
        shape = (sum(entry.wanted for entry in entries), self.vocabulary)
        if not shape[0]:
            return np.empty(shape, np.float32)
        rows = llama_cpp.llama_get_logits(self.pointer)
        return np.ctypeslib.as_array(rows, shape).copy()  # the buffer is reused

    @contextmanager
    def _keeping_all_slots(self) -> Iterator[None]:
        """Keeps every slot during a pass. llama.cpp writes over a slot that has left its sliding
        window, unless two sequences hold it. A rewind may need that slot, so one more sequence
        holds them all during a pass."""
        if self._keeper is None:
            yield
            return
        for sequence in (_PREFIX, *self._branched):
            llama_cpp.llama_memory_seq_cp(self._memory, sequence, self._keeper, -1, -1)
        try:
            yield
        finally:
            self._remove(self._keeper)

    def _save_checkpoint(self) -> None:
        if self._ids:
            self._checkpoints.add(len(self._ids), self._state)

    def _state(self) -> bytearray:
        """Copies the cache, which has no tails. The state of one sequence would leave out what has
        left a sliding window, and could then not be rewound."""
        state = bytearray(llama_cpp.llama_state_get_size(self.pointer))
        llama_cpp.llama_state_get_data(self.pointer, _pointer_to(state), len(state))
        return state

    def _set_state(self, state: bytearray) -> bool:
        llama_cpp.llama_memory_clear(self._memory, False)
        return bool(llama_cpp.llama_state_set_data(self.pointer, _pointer_to(state), len(state)))

    def _checkpoint_lengths(self) -> list[int]:
        return self._checkpoints.lengths

    def _cache_format(self) -> object:
        names = ("n_ctx", "n_seq_max", "type_k", "type_v", "flash_attn_type")
        settings = [getattr(self._params, name) for name in names]
        return self._file, settings, llama_cpp.llama_print_system_info()

    def _snapshot_size(self) -> int:
        size: int = llama_cpp.llama_state_get_size(self.pointer)
        return size + sum(map(len, self._checkpoints.latest.values()))

    def _snapshot(self) -> CacheSnapshot:
        states = self._checkpoints.latest | {len(self._ids): self._state()}
        return CacheSnapshot(list(states.values()), stops=() if self.can_rewind else tuple(states))

    def _restore(self, snapshot: CacheSnapshot, ids: list[int]) -> bool:
        if len(snapshot.stops) > 1:
            self._checkpoints.add(snapshot.stops[0], lambda: snapshot.parts[0])
        return self._set_state(snapshot.parts[-1])

    def _truncate(self, length: int) -> int:
        for sequence in self._branched:
            self._remove(sequence)
        self._forget_tails()
        if length == len(self._ids):
            return length
        if self.can_rewind:
            return length if llama_cpp.llama_memory_seq_rm(self._memory, _PREFIX, length, -1) else 0
        length, state = self._checkpoints.go_back(length)
        return length if state and self._set_state(state) else 0

    def _shorten(self, length: int) -> None:
        cut = tuple(self._ids[length:])
        if not self._tails:
            sequence = self._unused(())
            llama_cpp.llama_memory_seq_cp(self._memory, _PREFIX, sequence, -1, -1)
            self._tails[sequence] = ()
        llama_cpp.llama_memory_seq_rm(self._memory, _PREFIX, length, -1)
        self._tails = {sequence: cut + tail for sequence, tail in self._tails.items()}
        self._tree.prepend(cut)
        self._slots_taken += len(cut)

    def _adopt(self, tail: Tail) -> bool:
        start = len(self._ids)
        for sequence, held in self._tails.items():
            if held[: len(tail)] == tail:
                end = start + len(tail)
                llama_cpp.llama_memory_seq_cp(self._memory, sequence, _PREFIX, start, end)
                self._truncate(start)  # which only drops the tails, as `_ids` has not grown yet
                return True
        return False

    def _clear(self) -> None:
        self._forget_tails()
        self._checkpoints = Checkpoints()
        llama_cpp.llama_memory_clear(self._memory, False)

    def _forget_tails(self) -> None:
        self._tree = TokenTree()
        self._forks = None
        self._tails = {}
        self._slots_taken = 0


def _pointer_to(data: bytearray) -> Any:
    return ctypes.byref(ctypes.c_uint8.from_buffer(data))


def _free(context: int, batch: llama_cpp.llama_batch) -> None:
    llama_cpp.llama_batch_free(batch)
    llama_cpp.llama_free(context)
