"""The smooth scale of heat maps, as roles. `ui/scale.py` gives them their colours."""

import math

from lmtui.render.lines import Span

LEVELS = 24
_BLOCKS = "▁▂▃▄▅▆▇█"


def level(share: float) -> int:
    """By the square root, since most weights are small. Only zero is at level 0."""
    return math.ceil(math.sqrt(min(share, 1)) * LEVELS) if share > 0 else 0


def shade(share: float, is_negative: bool = False) -> str:
    """The role of text on the colour of a share from 0 to 1."""
    return f"{'minus' if is_negative else 'scale'}{level(share)}"


def swatch(share: float, width: int) -> Span:
    """Flat colour where the theme has a scale. Without one, the blocks' heights show the share."""
    step = level(share)
    block = _BLOCKS[(step - 1) * len(_BLOCKS) // LEVELS] if step else " "
    return block * width, f"solid{step}"
