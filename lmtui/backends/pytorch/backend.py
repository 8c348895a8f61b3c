"""A transformers model behind the backend contract."""

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache, PreTrainedModel
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from lmtui.backends.base import Backend
from lmtui.backends.branches import PREFIX, Branches
from lmtui.backends.pytorch.cache import KvCache
from lmtui.backends.pytorch.capture import CapturedStep, Recorder
from lmtui.backends.pytorch.rows import TensorRows
from lmtui.backends.rows import Rows
from lmtui.errors import OutOfMemoryError

_PRECISION = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}
_UNSTATED_CONTEXT = 8192
_SPARE_CELLS = 2048


class TorchBackend(Backend):
    def __init__(self, model: PreTrainedModel, context: int | None = None) -> None:
        self.model = model.eval()
        config = model.config.get_text_config()
        arguments = inspect.signature(model.forward).parameters
        self._cache_argument = next((n for n in ("cache", "past_key_values") if n in arguments), "")
        self._can_trim_logits = "logits_to_keep" in arguments
        self._cache: Any = None
        self._step: CapturedStep | None = None
        layers = [type(layer) for layer in DynamicCache(config=model.config).layers]
        self._layers = len(layers)
        attention_only = (
            set(layers) <= {DynamicLayer, DynamicSlidingWindowLayer}
            and bool(self._cache_argument)
            and not getattr(model, "_is_stateful", False)
        )
        # Branches lie side by side in the cache, kept apart by a mask and their own positions.
        # That would undo a sliding window, and ALiBi, which takes positions from the mask.
        can_branch = (
            attention_only
            and set(layers) == {DynamicLayer}
            and {"position_ids", "logits_to_keep"} <= arguments.keys()
            and model.config._attn_implementation == "sdpa"
            and not getattr(config, "alibi", False)
        )
        trained = getattr(config, "max_position_embeddings", None)
        limits = [limit for limit in (context, trained) if limit and limit > 0]
        context = min(limits, default=_UNSTATED_CONTEXT)
        on_cpu = model.device.type == "cpu"
        devices = sorted({str(weight.device) for weight in model.parameters()})
        super().__init__(
            device="+".join(devices),
            precision=_PRECISION[model.dtype],
            context=context,
            vocabulary=config.vocab_size,
            chunk=(256 if on_cpu else 1024) if attention_only else context,
            cells=context + _SPARE_CELLS if can_branch else 0,
        )
        self.can_rewind = attention_only
        self.parameters = model.num_parameters()
        self.weight_bytes = model.get_memory_footprint(return_buffers=False)
        self.pass_cost = (1.2, 0.05) if on_cpu else (1.0, 0.01)

    def capture(self, recorder: Recorder) -> None:
        """Replay single steps from now on, if that gives the logits that eager steps give."""
        if not self.cells or "+" in self.device:
            why = "it spans several cards" if self.cells else "its attention is not the plain kind"
            self.note = f"eager: {why}"
            return
        ids = [token % self.vocabulary for token in (11, 257, 13, 262, 29)][: self.context]

        def first_steps() -> Any:
            self.reset()
            rows = [self.logits(ids[:length]) for length in range(1, len(ids) + 1)]
            rows += [self.logits([*ids[:1], token]) for token in ids[2:]]  # these rewind
            return Rows(np.stack(rows))

        eager = first_steps().log_softmax()
        self._step = CapturedStep(self.model, self._cache_argument, recorder)
        try:
            # Half precision rounds differently under another attention kernel.
            tolerance = 1e-4 if self.precision == "fp32" else 0.02
            replayed = first_steps()
            is_sound = np.isfinite(replayed.numpy()).all()
            if not is_sound or max(replayed.divergence_from(eager)) > tolerance:
                self._step, self.note = None, "eager: the captured step gave other logits"
            else:
                self.pass_cost = (3.0, 0.01)  # a pass of several tokens is not captured
        except Exception as error:  # model code can fail to record in any way
            cause = str(error).strip().partition("\n")[0][:80]
            self._step, self.note = None, f"eager: capture failed ({cause})"
        self.reset()

    def close(self) -> None:
        self.reset()
        self.model = self._cache = self._step = None
        torch.cuda.empty_cache()

    def _forward(self, tokens: list[int], keep: int) -> Rows:
        if (step := self._step) and len(tokens) == 1 and self._ids:
            return self._guarded(lambda: step.run(self._cache, tokens[0], len(self._ids)).clone())
        # Recurrent layers carry their state through a pass of one token, but not always of several.
        if not self.can_rewind and not (self._cache is not None and len(tokens) == 1):
            self._cache, tokens = None, self._ids + tokens
        options = {"logits_to_keep": keep} if self._can_trim_logits else {}
        return self._guarded(lambda: self._run(tokens, options)[-keep:])

    def _forward_branches(self, branches: Branches) -> Rows:
        start, cached, device = len(self._ids), len(branches.reused), self.model.device
        fresh = branches.cells[cached:]
        sees = np.zeros((len(fresh), len(branches.cells)), bool)
        for row, cell in enumerate(fresh):
            if cell.parent >= cached:
                sees[row] = sees[cell.parent - cached]
            elif cell.parent != PREFIX:
                sees[row, list(branches.lineage(cell.parent))] = True
            sees[row, cached + row] = True
        mask = np.pad(sees, ((0, 0), (start, 0)), constant_values=True)

        def run() -> torch.Tensor:
            if branches.reused != list(range(len(self._branches))):
                self._cache.gather(start, [start + at for at in branches.reused])
            options = {
                "attention_mask": torch.from_numpy(mask)[None, None],
                "position_ids": torch.tensor([[start + cell.depth for cell in fresh]]),
                "logits_to_keep": torch.tensor([end - cached for end in branches.ends]),
            }
            options = {name: value.to(device) for name, value in options.items()}
            return self._run([cell.token for cell in fresh], options)

        return self._guarded(run)

    def _run(self, tokens: list[int], options: dict[str, Any]) -> torch.Tensor:
        if self._cache is None and self.can_rewind:
            self._cache = KvCache(self._layers)
        if self._cache_argument:
            options = options | {self._cache_argument: self._cache, "use_cache": True}
        output = self.model(torch.tensor([tokens], device=self.model.device), **options)
        if not self.can_rewind:
            self._cache = getattr(output, self._cache_argument, None)
        logits: torch.Tensor = output.logits[0]
        return logits

    def _guarded(self, run: Callable[[], torch.Tensor]) -> Rows:
        device = self.model.device
        current = torch.cuda.device(device) if device.type == "cuda" else nullcontext()
        try:
            with torch.inference_mode(), current:
                return TensorRows(run())
        except torch.OutOfMemoryError:
            pass  # raising in here would keep the pass's tensors alive, through the traceback
        self._cache = None
        if self._step:
            self._step.forget()
        torch.cuda.empty_cache()
        raise OutOfMemoryError(
            f"{self.device} ran out of memory. Use a shorter --context, or llama.cpp on the CPU."
        )

    def _truncate(self, length: int) -> bool:
        if self.can_rewind:
            self._cache.set_length(length)
        return self.can_rewind

    def _clear(self) -> None:
        if self.can_rewind and self._cache is not None:
            self._cache.set_length(0)
        else:
            self._cache = None
