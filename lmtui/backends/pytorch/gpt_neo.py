"""GPT-Neo over a token tree. Its own attention masks by places in the cache, not by positions."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.gpt_neo.modeling_gpt_neo import GPTNeoBlock, GPTNeoSelfAttention


class _RegisteredAttention(GPTNeoSelfAttention):  # type: ignore[misc]
    """Attends with the function that the config names, as newer models do."""

    def _attn(self, query: Any, key: Any, value: Any, attention_mask: Any = None) -> Any:
        attend = ALL_ATTENTION_FUNCTIONS[self.config._attn_implementation]
        output, weights = attend(self, query, key, value, attention_mask, scaling=1.0)
        return output.transpose(1, 2), weights


@contextmanager
def using_positions(
    model: Any, positions: torch.Tensor, key_positions: torch.Tensor
) -> Iterator[None]:
    """Has the model follow its mask alone, to which the local layers add their window."""
    is_far = positions[:, None] - key_positions >= model.config.window_size

    def add_window(block: Any, inputs: Any, named: dict[str, Any]) -> Any:
        mask = named["attention_mask"]
        windowed = mask.masked_fill(is_far.to(mask.device), torch.finfo(mask.dtype).min)
        return inputs, named | {"attention_mask": windowed}

    with ExitStack() as undo:
        for block in (each for each in model.modules() if isinstance(each, GPTNeoBlock)):
            attention = block.attn.attention
            undo.callback(setattr, attention, "__class__", type(attention))
            attention.__class__ = _RegisteredAttention
            if attention.attention_type == "local":
                undo.enter_context(block.register_forward_pre_hook(add_window, with_kwargs=True))
        yield
