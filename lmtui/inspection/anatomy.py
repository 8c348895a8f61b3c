"""A model's shape, from its config alone. No weights are loaded."""

import inspect
import re

from lmtui.backends.loading import NEEDS_INSIDES
from lmtui.backends.pytorch.loading import cached_per_token, skeleton, trained_length
from lmtui.errors import LmtuiError
from lmtui.inspection.network import kind_of
from lmtui.inspection.results import Anatomy
from lmtui.models.checkpoint import Checkpoint
from lmtui.models.options import ModelOptions
from lmtui.progress import Report

_PARTS = {
    "norms": r"norm|\.ln_",
    "embeddings": r"embed|\.wte\.|\.wpe\.",
    "attention": r"attn|attention",
    "feed-forward": r"mlp|intermediate|\d\.output\.|ffn|feed_forward|\.fc\d",
    "output": r"",
}


def anatomy(options: ModelOptions, report: Report) -> Anatomy:
    if options.is_gguf:
        raise LmtuiError(NEEDS_INSIDES)
    checkpoint = Checkpoint(options.model, report)
    model = skeleton(kind_of(checkpoint, options), checkpoint, options)
    model.tie_weights()
    config, parts = model.config.get_text_config(), dict.fromkeys(_PARTS, 0)
    for name, weight in model.named_parameters():
        part = next(part for part, sign in _PARTS.items() if re.search(sign, name, re.IGNORECASE))
        parts[part] += weight.numel()
    arguments = inspect.signature(model.forward).parameters.keys()
    has_cache = not checkpoint.is_masked and arguments & {"cache", "past_key_values"}
    return Anatomy(
        checkpoint.name,
        layers=config.num_hidden_layers,
        width=config.hidden_size,
        heads=getattr(config, "num_attention_heads", 0),
        parameters=sum(parts.values()),
        vocabulary=config.vocab_size,
        context=trained_length(model),
        parts=dict(sorted(((p, n) for p, n in parts.items() if n), key=lambda each: -each[1])),
        kv_bytes_per_token=2 * cached_per_token(model) if has_cache else 0,
    )
