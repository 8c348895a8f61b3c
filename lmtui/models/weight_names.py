"""The language model's weights inside a multimodal checkpoint.

Their prefix differs by family and by the release of transformers that saved them.
"""

import re

_LANGUAGE_MODEL = re.compile(r"(?:model\.)?(?:language_model|text_model)\.(?:model\.)?(.+)")
_OTHER_SENSES = re.compile(
    r"(?:model\.)?(?:vision_|visual|audio_|embed_vision|embed_audio|multi_modal_|connector)"
)


def text_weight_name(name: str) -> str | None:
    """The name that a text-only model gives a weight, or None for one that text never reaches."""
    if inner := _LANGUAGE_MODEL.fullmatch(name):
        return inner[1] if inner[1].startswith("lm_head.") else f"model.{inner[1]}"
    return None if _OTHER_SENSES.match(name) else name
