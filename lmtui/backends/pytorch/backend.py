"""A transformers model behind the backend contract."""

import inspect
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache, PreTrainedModel
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from lmtui.backends.base import Backend, Logits
from lmtui.backends.branches import PREFIX, Branches
from lmtui.errors import LmtuiError

_PRECISION = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}
_UNSTATED_CONTEXT = 8192
_SPARE_CELLS = 2048


class TorchBackend(Backend):
    def __init__(self, model: PreTrainedModel, context: int | None = None) -> None:
        self.model = model.eval()
        config = model.config.get_text_config()
        arguments = inspect.signature(model.forward).parameters
        self._has_cache = "cache" in arguments
        self._can_trim_logits = "logits_to_keep" in arguments
        self._cache: Any = None
        layers = {type(layer) for layer in DynamicCache(config=model.config).layers}
        self._attention_only = layers <= {DynamicLayer, DynamicSlidingWindowLayer}
        self._attention_only &= self._has_cache and not getattr(model, "_is_stateful", False)
        # Branches lie side by side in the cache, kept apart by a mask and their own positions.
        # That would undo a sliding window, and ALiBi, which takes positions from the mask.
        can_branch = (
            self._attention_only
            and layers == {DynamicLayer}
            and {"position_ids", "logits_to_keep"} <= arguments.keys()
            and model.config._attn_implementation == "sdpa"
            and not getattr(config, "alibi", False)
        )

        trained = getattr(config, "max_position_embeddings", None)
        limits = [limit for limit in (context, trained) if limit and limit > 0]
        context = min(limits, default=_UNSTATED_CONTEXT)
        chunk = 128 if model.device.type == "cpu" else 1024
        super().__init__(
            device=str(model.device),
            precision=_PRECISION[model.dtype],
            context=context,
            vocabulary=config.vocab_size,
            chunk=chunk if self._attention_only else context,
            cells=context + _SPARE_CELLS if can_branch else 0,
        )

    def close(self) -> None:
        self.reset()
        self.model = None

    def _forward(self, tokens: list[int], keep: int) -> Logits:
        # Recurrent layers carry their state through a pass of one token, but not always of several.
        if not self._attention_only and not (self._cache is not None and len(tokens) == 1):
            self._cache, tokens = None, self._ids + tokens
        options = {"logits_to_keep": keep} if self._can_trim_logits else {}
        return self._run(tokens, keep, options)

    def _forward_branches(self, branches: Branches) -> Logits:
        start, cached, device = len(self._ids), len(branches.reused), self.model.device
        if branches.reused != list(range(len(self._branches))):
            kept = [*range(start), *(start + at for at in branches.reused)]
            index = torch.tensor(kept, dtype=torch.long, device=device)
            for layer in self._cache.layers:  # (batch, heads, positions, width)
                layer.keys, layer.values = layer.keys[:, :, index], layer.values[:, :, index]
        fresh = branches.cells[cached:]
        sees = np.zeros((len(fresh), len(branches.cells)), bool)
        for row, cell in enumerate(fresh):
            if cell.parent >= cached:
                sees[row] = sees[cell.parent - cached]
            elif cell.parent != PREFIX:
                sees[row, list(branches.lineage(cell.parent))] = True
            sees[row, cached + row] = True
        mask = np.pad(sees, ((0, 0), (start, 0)), constant_values=True)
        options = {
            "attention_mask": torch.from_numpy(mask)[None, None].to(device),
            "position_ids": torch.tensor([[start + cell.depth for cell in fresh]], device=device),
            "logits_to_keep": torch.tensor([end - cached for end in branches.ends], device=device),
        }
        return self._run([cell.token for cell in fresh], len(branches.ends), options)

    def _run(self, tokens: list[int], keep: int, options: dict[str, Any]) -> Logits:
        if self._has_cache:
            if self._cache is None and self._attention_only:
                # Made without the config, it keeps what leaves a sliding window, so it can rewind.
                self._cache = DynamicCache()
            options = options | {"cache": self._cache, "use_cache": True}
        try:
            with torch.inference_mode():
                output = self.model(torch.tensor([tokens], device=self.model.device), **options)
                self._cache = getattr(output, "cache", None)
                rows = output.logits[0, -keep:].to("cpu", torch.float32, copy=True)
                return np.asarray(rows.numpy())
        except torch.OutOfMemoryError:
            pass  # raising in here would keep the pass's tensors alive, through the traceback
        raise LmtuiError(
            f"{self.device} ran out of memory. Shorten the text, or use llama.cpp on the CPU."
        )

    def _truncate(self, length: int) -> bool:
        if self._attention_only:
            self._cache.crop(length - len(self._ids) - len(self._branches))
        return self._attention_only

    def _clear(self) -> None:
        self._cache = None
