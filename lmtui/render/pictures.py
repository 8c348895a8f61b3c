"""An image as coloured half blocks, with the regions that an answer depends on lit."""

import io
from collections.abc import Sequence
from functools import lru_cache

from lmtui.render.lines import Line
from lmtui.text.images import Box, ImageFile

Lights = Sequence[tuple[Box, float]]
"""Each with a strength from -1 to 1."""

_COLUMNS, _ROWS = 24, 8
_UNLIT = 0.2
"""The brightness of what does not matter, beside regions that do."""


def size_of(image: ImageFile) -> tuple[int, int]:
    """Columns and rows. A cell holds two square pixels, one above the other."""
    scale = min(_COLUMNS / image.width, 2 * _ROWS / image.height)
    return max(round(image.width * scale), 1), max(round(image.height * scale / 2), 1)


def thumbnail(image: ImageFile, lights: Lights = ()) -> list[Line]:
    return _drawn(image.preview, size_of(image), tuple(lights))


@lru_cache(maxsize=32)
def _drawn(preview: bytes, size: tuple[int, int], lights: Lights) -> list[Line]:
    from PIL import Image

    columns, rows = size
    pixels = Image.open(io.BytesIO(preview)).resize((columns, 2 * rows), Image.Resampling.BOX)
    data = pixels.tobytes()

    def colour(x: int, y: int) -> str:
        start = 3 * (y * columns + x)
        shares = _brightness(lights, (x + 0.5) / columns, (y + 0.5) / (2 * rows))
        lit = (round(value * share) for value, share in zip(data[start:], shares, strict=False))
        return "#" + bytes(lit).hex()

    return [
        [("▀", f"{colour(x, 2 * row)}/{colour(x, 2 * row + 1)}") for x in range(columns)]
        for row in range(rows)
    ]


def _brightness(lights: Lights, x: float, y: float) -> tuple[float, float, float]:
    """Returns the brightness of red, green and blue. A region that speaks against the answer is lit
    in red."""
    if not lights:
        return 1.0, 1.0, 1.0
    inside = (s for box, s in lights if box.left <= x < box.right and box.top <= y < box.bottom)
    strength = next(inside, 0.0)
    lit = _UNLIT + (1 - _UNLIT) * abs(strength) ** 0.5
    return (lit, _UNLIT, _UNLIT) if strength < 0 else (lit, lit, lit)
