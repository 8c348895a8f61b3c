"""The language model's weights inside a multimodal checkpoint.

Their prefix differs by family and by the release of transformers that saved them.
"""

import re

_LANGUAGE_MODEL = re.compile(r"(?:model\.)?(?:language_model|text_model)\.(?:model\.)?(.+)")
_PLAIN = ("lm_head.", "model.layers.", "model.embed_tokens.", "model.norm.")


def text_weight_name(name: str, multimodal: bool) -> str | None:
    """The name that a text-only model gives a weight, or None for one that text never reaches."""
    if not multimodal or name.startswith(_PLAIN):
        return name
    if inner := _LANGUAGE_MODEL.fullmatch(name):
        return inner[1] if inner[1].startswith("lm_head.") else f"model.{inner[1]}"
    return None
