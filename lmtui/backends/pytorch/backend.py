"""A transformers model behind the backend contract."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from transformers import PreTrainedModel

from lmtui.backends.base import MAX_SEQUENCES, Backend
from lmtui.backends.control_vector import Array, SteeringTarget
from lmtui.backends.intervention import UNCHANGED, AblatedHead, Intervention
from lmtui.backends.prefix_files import CacheSnapshot
from lmtui.backends.pytorch.capture import CapturedSteps, Recorder, failure, obstacle
from lmtui.backends.pytorch.compilation import Compilation, mark_compiled
from lmtui.backends.pytorch.forward import Forward
from lmtui.backends.pytorch.fusion import Compiler, FusedLayers
from lmtui.backends.pytorch.hooks import InterventionHooks
from lmtui.backends.pytorch.kernels import on_card
from lmtui.backends.pytorch.memory import free_bytes, is_out_of_memory, release_unused
from lmtui.backends.pytorch.packed import PackedPasses, can_pack
from lmtui.backends.pytorch.quantized import precision_of
from lmtui.backends.pytorch.rows import TensorRows
from lmtui.backends.pytorch.snapshots import to_bytes
from lmtui.backends.pytorch.stateful import StatefulPasses
from lmtui.backends.pytorch.vision import TorchVision
from lmtui.backends.rows import Logits, Rows
from lmtui.backends.token_tree import AnyTail, Tail
from lmtui.util.errors import LmtuiError, OutOfMemoryError, warn
from lmtui.util.progress import PULSE, Progress, Report

Result = TypeVar("Result")

WRONG_LOGITS = "gave other logits"
"""How a note says that a fast path failed its check."""

_UNSTATED_CONTEXT = 8192
_BATCH_SLOTS = 16_384
"""A batch may fill this many slots even where one text may not."""
_BYTES_A_LOGIT = 16
"""A block in fp32, the one before it, and the two copies that a soft cap makes."""
_HALF_PRECISION_KL = 0.02
_FP32_ERROR = 2e-3
"""In a log-probability, for logits of up to 100. Rounding grows with them, and Pythia's pass
1,000."""
# The self-checks read these, as a prefix and its tails.
_PROBE_PREFIX = (11, 257, 13, 262)
_PROBE_TAILS = ((29, 407, 373), (290, 13), (29, 318))
_LONGEST_TAIL = max(map(len, _PROBE_TAILS))
_LONG_PROBE_PREFIX = _PROBE_PREFIX * 3
"""It reaches from one split of the keys into the next."""


class TorchBackend(Backend):
    """Runs a transformers model. Each fast path is checked against plain passes before it is
    used."""

    vision: TorchVision | None = None

    def __init__(self, model: PreTrainedModel, context: int | None = None) -> None:
        self.model = model.eval()
        config = model.config.get_text_config()
        trained = getattr(config, "max_position_embeddings", None)
        limits = [limit for limit in (context, trained) if limit and limit > 0]
        context = min(limits, default=_UNSTATED_CONTEXT)
        on_cpu = model.device.type == "cpu"
        super().__init__(
            device="+".join(sorted({str(weight.device) for weight in model.parameters()})),
            precision=precision_of(model),
            context=context,
            vocabulary=config.vocab_size,
            chunk=256 if on_cpu else 1024,
            slots=max(context, _BATCH_SLOTS),
        )
        self.trained_context = max(trained or 0, context)
        self.max_sequences = MAX_SEQUENCES
        self.parameters = model.num_parameters()
        self.weight_bytes = model.get_memory_footprint(return_buffers=False)
        self.pass_cost = (1.2, 0.05) if on_cpu else (1.0, 0.01)
        self._run = Forward(model, context, self._count_pass)
        self.short_rope_limit = self._run.short_rope_limit
        self.compilation: Compilation | None = None
        """Of the fused step, if that is to be made in idle time."""
        self._hooks: InterventionHooks | None = None
        self._are_tails_checked = False
        self._plain_rows: dict[Tail, Logits] = {}  # by the probe's prefix
        self._passes: PackedPasses | StatefulPasses
        if can_pack(self._run):
            self._passes, self.can_rewind = PackedPasses(self._run), True
        else:
            self._use_states()

    @property
    def captured(self) -> CapturedSteps | None:
        return self._passes.captured if isinstance(self._passes, PackedPasses) else None

    def capture(self, recorder: Recorder) -> None:
        """Replays small passes from now on, if that gives the logits that eager ones give."""
        self._prepare_for_tails()
        if "+" in self.device:
            self.note = "eager: it spans several cards"
        elif not isinstance(self._passes, PackedPasses):
            self.note = "eager: its cache is not the plain kind"
        elif reason := obstacle(self.model):
            self.note = f"eager: {reason}"
        elif split_fault := self._try_capture(CapturedSteps(self._run, recorder, is_split=True)):
            self.note = f"slow on long texts: split attention {split_fault}"
            if fault := self._try_capture(CapturedSteps(self._run, recorder, is_split=False)):
                self.note = f"eager: the captured step {fault}"

    @contextmanager
    def eagerly(self) -> Iterator[None]:
        """Runs passes eagerly, so that they call the model's hooks, which a replay does not."""
        passes, captured = self._passes, self.captured
        if not isinstance(passes, PackedPasses):
            yield
            return
        passes.captured = None
        try:
            yield
        finally:
            passes.captured = captured

    def fuse(self, compiler: Compiler | None = None) -> None:
        """Compiles the layers of the captured step, under the same check."""
        self.compilation = None
        if (before := self.captured) is None:
            return
        fused = FusedLayers(self.model, compiler or torch.compile)
        steps = CapturedSteps(self._run, before.recorder, before.is_split, fused)
        if fault := self._try_capture(steps):
            self.note = f"not fused: the compiled step {fault}"
        elif self._forked:  # the next one gets the fused step
            self._forked.close()
            self._forked = None
        if compiler is None:
            mark_compiled(self.model, not fault)
        fused.stop_compiling()

    def use_idle_time(self) -> bool:
        if self.compilation is None or self.captured is None:
            return False
        if self.compilation.is_running():
            return True
        self.prepare_to_decode()
        self.compilation = None
        return False

    def prepare_to_decode(self) -> None:
        if self.compilation and self.compilation.is_cached:
            self.fuse()

    def _try_capture(self, steps: CapturedSteps) -> str | None:
        """Replays `steps` from now on, or else returns what is wrong with them."""
        before, prefix = self.captured, _LONG_PROBE_PREFIX[: self.trained_context - _LONGEST_TAIL]
        self._use_steps(steps)
        try:
            fault = self._fault_in(self._probe_steps, prefix) or steps.fault
            fault = fault or self._fault_in(self._probe_tails, prefix) or steps.fault
        finally:
            self._use_steps(before)
        if not fault:
            steps.on_failure = _warn_of_eager_step
            self._use_steps(steps)
            self.pass_cost = (1.1, 0.01)
        return fault

    def _use_steps(self, steps: CapturedSteps | None) -> None:
        assert isinstance(self._passes, PackedPasses)
        self._passes.captured = steps
        self._key_recordings()

    def apply(self, intervention: Intervention) -> None:
        super().apply(intervention)
        self._run.long_rope = intervention.long_rope
        self._key_recordings()

    @property
    def target(self) -> SteeringTarget:
        return self._intervention_hooks().target

    def _intervention_hooks(self) -> InterventionHooks:
        self._hooks = self._hooks or InterventionHooks(self.name, self.model)
        return self._hooks

    def _intervene(self, added: dict[int, Array], heads: tuple[AblatedHead, ...]) -> None:
        self._intervention_hooks().set(added, heads)

    def _key_recordings(self) -> None:
        """Keys the recordings on which layers have hooks, but not on the values that those read."""
        if self.captured:
            now, hooks = self.intervention, self._hooks
            steered, ablated = (hooks.steered, hooks.ablated) if hooks else ((), ())
            shift = self._run.position_shift
            self.captured.hooks_key = (now.adapter, now.long_rope, steered, ablated, shift)
            self.captured.may_fuse = not ablated

    def _fork(self) -> Backend:
        fork = TorchBackend(self.model, self.context)
        fork.name, fork.vision = self.name, self.vision
        if steps := self.captured:
            fork._prepare_for_tails()
            fork._try_capture(CapturedSteps(fork._run, steps.recorder, steps.is_split, steps.fused))
        return fork

    def close(self) -> None:
        if self.compilation:
            self.compilation.cancel()
        self.reset()
        if self._forked:
            self._forked.close()
        device = self._run.device if self._run else None
        self._hooks = self.vision = self.compilation = self._forked = self._switch_adapter = None
        self.model = self._run = self._passes = None  # type: ignore[assignment]
        if device and device.type != "cpu":
            gc.collect()  # hooks and compiled code leave cycles, which would hold the card's memory
            release_unused(device)

    def _forward(self, tokens: list[int], keep: int) -> Rows:
        return self._guarded(lambda: self._passes.extend(self._ids, tokens, keep))

    def _forward_tails(self, tails: list[Tail]) -> Rows:
        return self._guarded(lambda: self._passes.branch(self._ids, tails))

    def _grow_tails(self, tails: list[AnyTail]) -> Rows:
        if not isinstance(passes := self._passes, PackedPasses):
            return super()._grow_tails(tails)
        return self._guarded(lambda: passes.branch(self._ids, tails))

    def _pass_over_images(self, ids: list[int], report: Report) -> Callable[[], Rows]:
        vision, intervention = self.vision, self.intervention
        assert vision is not None
        self._prepare_for_tails()  # later, it would cost the cache that this pass fills
        if not vision.is_checked:
            self._check_vision(vision, report)
        with vision.pulsing(report):
            encode = partial(
                vision.arguments, ids, intervention.images, intervention.adapter, report
            )
            arguments = self._within_memory(encode)

        def read() -> Rows:
            report(Progress("Reading the image"))
            try:
                with vision.pulsing(report):
                    return self._guarded(lambda: self._passes.extend([], ids, 1, **arguments))
            finally:
                self._run.position_shift = vision.take_position_shift()
                self._key_recordings()

        return read

    def _check_vision(self, vision: TorchVision, report: Report) -> None:
        """Checks that stored features and a cache give what one plain pass over the pixels
        gives."""
        report(Progress("Checking the vision encoder"))
        fault: str | None = WRONG_LOGITS
        try:
            with self._checking():
                vision.is_checked = True  # or the probe would check itself
                ids, image, plain = vision.probe(report)
                self.context, intervention = len(ids), Intervention(images=(image,))
                rows = self.rows(
                    ids, len(ids) - len(plain) + 1, lambda _: report(PULSE), intervention
                )
                found = Rows(np.concatenate([each.numpy() for each in rows]))
                if self._agrees(found, TensorRows(plain).log_softmax()):
                    fault = None
        except (RuntimeError, ValueError, TypeError, LookupError, AttributeError) as error:
            fault = f"failed ({' '.join(str(error).split())[:200]})"
        finally:
            vision.is_checked = fault is None
        if fault:
            raise LmtuiError(
                f"{self.name} reads images in a way that lmtui cannot follow: a check against "
                f"transformers {fault}. It still takes text."
            )

    def _truncate(self, length: int) -> int:
        with torch.inference_mode():
            return self._passes.truncate(self._ids, length)

    def _shorten(self, length: int) -> None:
        assert isinstance(self._passes, PackedPasses)
        self._passes.tree.prepend(tuple(self._ids[length:]))

    def _adopt(self, tail: Tail) -> bool:
        assert isinstance(self._passes, PackedPasses)
        with torch.inference_mode():
            return self._passes.adopt(len(self._ids), tail)

    @property
    def _has_tree(self) -> bool:
        return isinstance(self._passes, PackedPasses)

    def _clear(self) -> None:
        if self._passes:
            self._truncate(0)
            self._run.position_shift = 0
            self._key_recordings()

    def _checkpoint_lengths(self) -> list[int]:
        return self._passes.checkpoints.lengths if isinstance(self._passes, StatefulPasses) else []

    def _cache_format(self) -> object:
        return type(self._passes).__name__, self.can_rewind, str(self.model.dtype), self.device

    def _snapshot_size(self) -> int | None:
        try:
            return sum(tensor.nbytes for tensor in self._passes.contents(len(self._ids))[0])
        except TypeError:
            return None

    def _snapshot(self) -> CacheSnapshot:
        tensors, layout, stops = self._passes.contents(len(self._ids))
        with torch.inference_mode():
            return CacheSnapshot(
                list(map(to_bytes, tensors)), [layout, self._run.position_shift], stops
            )

    def _restore(self, snapshot: CacheSnapshot, ids: list[int]) -> bool:
        layout, shift = snapshot.layout
        counts = self.passes, self.tokens_read
        self._within_memory(lambda: self._passes.restore(snapshot._replace(layout=layout), ids))
        self.passes, self.tokens_read = counts
        self._run.position_shift = shift
        self._key_recordings()
        return True

    def _rows_that_fit(self) -> int:
        head = self.model.get_output_embeddings()
        free = free_bytes(next(head.parameters()).device if head else self._run.device)
        if free is None:
            return super()._rows_that_fit()
        return min(free // (self.vocabulary * _BYTES_A_LOGIT), super()._rows_that_fit())

    def _guarded(self, run: Callable[[], torch.Tensor]) -> Rows:
        return TensorRows(self._within_memory(run))

    def _within_memory(self, run: Callable[[], Result]) -> Result:
        device = self._run.device
        current = on_card(device) if device.type == "cuda" else nullcontext()
        hooks = self._hooks.in_use() if self._hooks else nullcontext()
        try:
            with torch.inference_mode(), current, hooks:
                return run()
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        # Raising in the handler would keep the pass's tensors alive, through the traceback.
        self._passes.free()
        release_unused(device)
        raise OutOfMemoryError(
            f"{self.device} ran out of memory. Use a shorter --context, or llama.cpp on the CPU."
        )

    def _use_states(self) -> None:
        passes = self._passes = StatefulPasses(self._run)
        self.can_rewind = passes.can_rewind
        with self._checking(), torch.inference_mode():
            passes.can_continue = passes.can_continue and not passes.ignores_its_state()
        if self._fault_in(self._probe_steps):
            passes.can_continue = passes.can_rewind = self.can_rewind = False
        if not passes.can_continue:
            self.chunk = self.context  # or each chunk would read all the earlier ones again

    def _prepare_for_tails(self) -> None:
        if self._are_tails_checked:
            return
        self._are_tails_checked = True  # or the probe would check itself
        try:
            self._check_tails()
        except BaseException:  # a check that ran out of memory, or was cut off, has shown nothing
            self._are_tails_checked = False
            raise

    def _check_tails(self) -> None:
        if isinstance(self._passes, PackedPasses):
            if not self._fault_in(self._probe_tails):
                return
            self._use_states()
        assert isinstance(self._passes, StatefulPasses)
        if self._passes.can_batch and self._fault_in(self._probe_tails):
            self._passes.can_batch = False

    def _probe_steps(self, prefix: list[int], tails: list[list[int]]) -> Logits:
        """Passes of one token and of several, with rewinds between them."""
        rows = []
        for tail in tails:
            self.logits(prefix + tail[:1])
            rows.append(self.logits(prefix + tail))
        return np.stack(rows)

    def _probe_tails(self, prefix: list[int], tails: list[list[int]]) -> Logits:
        """Tails of unequal lengths, which then each grow by a token."""
        self.logits_after(prefix, [tail[:-1] for tail in tails])
        return self.logits_after(prefix, tails)

    def _fault_in(
        self, probe: Callable[[list[int], list[list[int]]], Logits], text: Tail = _PROBE_PREFIX
    ) -> str | None:
        """Returns what is wrong with a fast path, if anything."""
        prefix = [token % self.vocabulary for token in text]
        tails = [[token % self.vocabulary for token in tail] for tail in _PROBE_TAILS]
        with self._checking():
            try:
                found = Rows(probe(prefix, tails))
            except OutOfMemoryError:
                raise
            except Exception as error:  # model code can fail in any way
                return failure(error)
            if text not in self._plain_rows:
                self._plain_rows[text] = self._plain([prefix + tail for tail in tails])
        return None if self._agrees(found, self._plain_rows[text]) else WRONG_LOGITS

    def _agrees(self, found: Rows, logprobs: Logits) -> bool:
        if np.isnan(found.numpy()).any():
            return False
        if self.precision == "fp32":
            scale = max(float(np.abs(found.numpy().max(axis=1)).max()) / 100, 1)
            return bool(np.allclose(found.log_softmax(), logprobs, atol=_FP32_ERROR * scale))
        # Half precision rounds differently under another kernel.
        return max(found.divergence_from(logprobs)) < _HALF_PRECISION_KL

    def _plain(self, texts: list[list[int]]) -> Logits:
        """Returns each text's last log-probabilities, from one uncached batch padded on the
        right."""
        width = max(map(len, texts))
        batch = [text + [0] * (width - len(text)) for text in texts]
        with torch.inference_mode():
            logits = self.model(
                torch.tensor(batch, device=self._run.device), use_cache=False
            ).logits
            rows = logits[range(len(texts)), [len(text) - 1 for text in texts]]
        return TensorRows(rows).log_softmax()

    @contextmanager
    def _checking(self) -> Iterator[None]:
        """Runs a check so that it leaves no trace, and a short --context does not stop it."""
        before = (self.context, self.tokens_read, self.passes, self.intervention)
        self.context = max(self.context, len(_LONG_PROBE_PREFIX) + _LONGEST_TAIL)
        observer, self.observer = self.observer, None
        self.apply(UNCHANGED)
        self._vacate()
        try:
            yield
        finally:
            self.context, self.tokens_read, self.passes, intervention = before
            self.observer = observer
            self.apply(intervention)
            self._vacate()


def _warn_of_eager_step(fault: str) -> None:
    warn(f"Recording a decode step {fault}, so some steps run eagerly, which is slower.")
