"""What a request applies to the model."""

from msgspec import Struct


class Intervention(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All that changes the logits besides the ids belongs here, since caches are keyed on it."""

    adapter: bool = True
    """Whether the model's LoRA adapter applies, if it was loaded with one."""
    long_rope: bool = False
    """Whether a model with LongRoPE uses its long factors. `Backend.resolve` sets it."""


UNCHANGED = Intervention()
"""The model as it was loaded."""
