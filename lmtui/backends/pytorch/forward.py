"""One forward pass of a transformers model, whatever its signature."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from lmtui.backends.pytorch.attention import AttentionLayout, ModelAttention
from lmtui.backends.pytorch.cache import KvCache

_CACHE_ARGUMENTS = ("cache", "past_key_values")


class Forward:
    def __init__(self, model: Any, context: int, on_pass: Callable[[int], None]) -> None:
        self.model, self.context = model, context
        self.on_pass = on_pass
        """Told how many tokens each pass has read."""
        self.device: torch.device = model.device
        self.arguments = inspect.signature(model.forward).parameters.keys()
        self.cache_argument = cache_argument(model)
        self.attention = ModelAttention(model)
        self.long_rope = False
        """Whether LongRoPE's long factors apply even to early positions."""
        self.short_rope_limit = _short_rope_limit(model.config.get_text_config())
        self.position_shift = 0
        """Under M-RoPE an image takes fewer positions than tokens, which moves all after it."""
        self._rotaries = [m for m in model.modules() if "RotaryEmbedding" in type(m).__name__]

    def __call__(
        self, ids: torch.Tensor, cache: Any, keep: int | torch.Tensor, **options: Any
    ) -> tuple[torch.Tensor, Any]:
        """Returns the logits, (batch, kept, vocabulary), and the cache after the pass.

        `keep` is how many of the last rows to compute, or their places.
        """
        result = self._run(ids, cache, keep, **options)
        self.on_pass(ids.numel())
        return result

    def _run(
        self, ids: torch.Tensor, cache: Any, keep: int | torch.Tensor, **options: Any
    ) -> tuple[torch.Tensor, Any]:
        if self.cache_argument:
            options |= {self.cache_argument: cache, "use_cache": True}
        if self.position_shift:
            if (positions := options.get("position_ids")) is None:
                places = torch.arange(ids.shape[1], device=ids.device).expand_as(ids)
                positions = places + cache.get_seq_length()
            options["position_ids"] = positions + self.position_shift
        if isinstance(keep, int) and "logits_to_keep" in self.arguments:
            options["logits_to_keep"] = keep
        with self._rope(), self._picking(keep, ids.shape) as picked:
            output = self.model(ids, **options)
        logits = output.logits
        if not picked:
            logits = logits[:, -keep:] if isinstance(keep, int) else logits[:, keep]
        return logits, getattr(output, self.cache_argument or "cache", None)

    @contextmanager
    def _picking(self, keep: int | torch.Tensor, shape: torch.Size) -> Iterator[list[object]]:
        """Lets only these places through the output layer. The list tells whether that happened.

        As `logits_to_keep` they would be moved to the first card, and the last layer's states may
        be on another.
        """
        picked: list[object] = []

        def pick(module: object, inputs: Any) -> Any:
            if not inputs or inputs[0].shape[:-1] != shape:
                return None
            picked.append(module)
            return (inputs[0][:, keep], *inputs[1:])

        with ExitStack() as hooks:
            if not isinstance(keep, int) and (head := self.model.get_output_embeddings()):
                hooks.enter_context(head.register_forward_pre_hook(pick))
            yield picked

    def in_layout(
        self,
        tokens: torch.Tensor,
        cache: KvCache,
        layout: AttentionLayout,
        keep: int | torch.Tensor,
    ) -> torch.Tensor:
        """Returns the logits, (kept, vocabulary), of tokens that lie in the cache as `layout`
        says."""
        no_padding = torch.ones_like(layout.key_positions, dtype=torch.bool)[None]
        cache.arrange(layout)
        try:
            with self.attention.using(layout):
                logits, _ = self._run(
                    tokens[None],
                    cache,
                    keep,
                    position_ids=layout.positions[None],
                    attention_mask=no_padding,
                )
        finally:
            cache.arrange(None)
        return logits[0]

    @contextmanager
    def _rope(self) -> Iterator[None]:
        """Selects the long RoPE factors. transformers picks by a pass's largest position, so we add
        a far one."""

        def add_position(module: Any, inputs: Any, named: dict[str, Any]) -> Any:
            def longer(positions: torch.Tensor) -> torch.Tensor:
                return torch.nn.functional.pad(positions, (0, 1), value=self.short_rope_limit)

            if "position_ids" in named:
                return inputs, named | {"position_ids": longer(named["position_ids"])}
            return (inputs[0], longer(inputs[1]), *inputs[2:]), named

        def drop_position(module: Any, inputs: Any, waves: Any) -> Any:
            return tuple(wave[:, :-1] for wave in waves)  # each (batch, positions, width)

        with ExitStack() as hooks:
            for rotary in self._rotaries if self.long_rope else ():
                hooks.enter_context(
                    rotary.register_forward_pre_hook(add_position, with_kwargs=True)
                )
                hooks.enter_context(rotary.register_forward_hook(drop_position))
            yield


def cache_argument(model: Any) -> str | None:
    arguments = inspect.signature(model.forward).parameters
    return next((name for name in _CACHE_ARGUMENTS if name in arguments), None)


def _short_rope_limit(config: Any) -> int | None:
    rope = getattr(config, "rope_parameters", None) or {}
    for parameters in (rope, *rope.values()):  # one table, or one for each type of layer
        if isinstance(parameters, dict) and parameters.get("rope_type") == "longrope":
            return int(parameters["original_max_position_embeddings"])
    return None
