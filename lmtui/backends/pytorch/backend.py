"""A transformers model behind the backend contract."""

import inspect
from typing import Any

import torch
from transformers import DynamicCache, PreTrainedModel
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from lmtui.backends.base import Backend, Logits
from lmtui.errors import LmtuiError

_PRECISION = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}
_UNSTATED_CONTEXT = 8192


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
        )

    def close(self) -> None:
        self.reset()
        self.model = None

    def _forward(self, tokens: list[int]) -> Logits:
        # Recurrent layers carry their state through a pass of one token, but not always of several.
        if not self._attention_only and not (self._cache is not None and len(tokens) == 1):
            self._cache, tokens = None, self._ids + tokens
        options: dict[str, Any] = {"logits_to_keep": 1} if self._can_trim_logits else {}
        if self._has_cache:
            if self._cache is None and self._attention_only:
                # Made without the config, it keeps what leaves a sliding window, so it can rewind.
                self._cache = DynamicCache()
            options |= {"cache": self._cache, "use_cache": True}
        try:
            with torch.inference_mode():
                output = self.model(torch.tensor([tokens], device=self.model.device), **options)
                self._cache = getattr(output, "cache", None)
                return output.logits[0, -1].float().cpu().numpy().copy()  # type: ignore[no-any-return]
        except torch.OutOfMemoryError:
            pass  # raising in here would keep the pass's tensors alive, through the traceback
        raise LmtuiError(
            f"{self.device} ran out of memory. Shorten the text, or use llama.cpp on the CPU."
        )

    def _truncate(self, length: int) -> bool:
        if self._attention_only:
            self._cache.crop(length - len(self._ids))
        return self._attention_only

    def _clear(self) -> None:
        self._cache = None
