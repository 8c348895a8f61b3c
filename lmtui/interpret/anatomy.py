"""A model's shape, from its config alone. No weights are loaded."""

import inspect
import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from lmtui.jobs import StandaloneJob
from lmtui.models.options import ModelOptions
from lmtui.util.errors import LmtuiError, needing
from lmtui.util.progress import Report

# A weight belongs to the first part that its name matches.
_PARTS = {
    "vision and audio": r"vision|visual|audio|multi_modal|connector",
    "norms": r"norm|\.ln_",
    "output": r"lm_head|embed_out|^cls\.|classifier|pooler|^score\.|qa_outputs|project_out",
    "embeddings": r"embed|\.wte\.|\.wpe\.|project_in",
    "recurrent": r"linear_attn|mamba|\.conv\.|\.mixer\.(?![qkvo]_proj|up_|down_|gate|\w*experts)",
    "attention": r"attn|attention|\.[qkvo]_proj",
    "feed-forward": r"mlp|intermediate|\d\.output\.|ffn|feed_forward|\.fc\d|moe|\.mixer\.",
    "other": r"",
}


class Shape(Struct, frozen=True):
    model: str
    layers: int
    width: int
    heads: int
    parameters: int


class Anatomy(Shape, frozen=True, kw_only=True):
    vocabulary: int
    context: int
    parts: dict[str, int]
    """The number of parameters in each part of the model."""
    kv_bytes_per_token: int
    """At 16 bits. It is 0 for a model that keeps no cache."""


PUBLISHED = (
    Shape("GPT-1", 12, 768, 12, 117_000_000),
    Shape("GPT-2 XL", 48, 1600, 25, 1_500_000_000),
    Shape("GPT-3", 96, 12288, 96, 175_000_000_000),
)


class Summarize(StandaloneJob[Anatomy], frozen=True):
    """Counts a model's parameters by part, on a skeleton that has no weights."""

    options: ModelOptions

    def run(self, report: Report) -> Iterator[Anatomy]:
        with needing("torch"):
            import transformers

            from lmtui.backends.pytorch.loading import skeleton
            from lmtui.inspection.torch_subject import kind_of
        from lmtui.models.checkpoint import Checkpoint

        options = self.options
        if options.is_gguf:
            raise LmtuiError(
                f"{options.model} is a GGUF, which has no config.json to take the shape from. "
                "Name the model that it was made from."
            )
        checkpoint = Checkpoint.of(options, report)
        names = checkpoint.config.get("architectures") or ()
        is_bare = checkpoint.is_masked and any(str(name).endswith("Model") for name in names)
        kind = transformers.AutoModel if is_bare else kind_of(checkpoint, options)
        model = skeleton(kind, checkpoint, options)
        model.tie_weights()
        yield anatomy_of(checkpoint.name, model, checkpoint.is_masked)


def anatomy_of(name: str, model: Any, is_masked: bool) -> Anatomy:
    """Counts the parameters of a transformers model, whether or not it has its weights."""
    from lmtui.backends.pytorch.loading import cached_per_token
    from lmtui.inspection.torch_subject import usable_length

    config, parts = model.config.get_text_config(), dict.fromkeys(_PARTS, 0)
    for key, weight in model.named_parameters():
        part = next(part for part, sign in _PARTS.items() if re.search(sign, key, re.IGNORECASE))
        parts[part] += weight.numel()
    arguments = inspect.signature(model.forward).parameters.keys()
    has_cache = not is_masked and arguments & {"cache", "past_key_values"}
    return Anatomy(
        name,
        layers=config.num_hidden_layers,
        width=config.hidden_size,
        heads=getattr(config, "num_attention_heads", 0),
        parameters=sum(parts.values()),
        vocabulary=config.vocab_size,
        context=usable_length(model),
        parts=dict(sorted(((p, n) for p, n in parts.items() if n), key=lambda each: -each[1])),
        kv_bytes_per_token=2 * cached_per_token(model) if has_cache else 0,
    )
