"""The regions of a prompt's images, as sources. One is taken out by covering it in grey."""

from collections.abc import Iterable, Sequence

import numpy as np
from msgspec import structs

from lmtui.backends.intervention import Intervention
from lmtui.interpret.attribution.attribute import Source
from lmtui.interpret.attribution.sources import Located
from lmtui.text.images import WHOLE, Box, ImageFile
from lmtui.util.errors import LmtuiError

_GRID, _INNER_GRID = 4, 2
_SMALLEST = 1 / 16
"""Of an image's side."""


def split(images: Sequence[ImageFile]) -> list[Located]:
    return [each for at in range(len(images)) for each in _grid(images, at, WHOLE, _GRID)]


def refine(images: Sequence[ImageFile], source: Source) -> list[Located]:
    assert source.image is not None and source.box is not None
    if source.box.right - source.box.left <= _SMALLEST:
        raise LmtuiError("This is the smallest region that is weighed.")
    return _grid(images, source.image, source.box, _INNER_GRID)


def covering(intervention: Intervention, sources: Iterable[Source]) -> Intervention:
    """Returns the intervention with the regions among `sources` covered."""
    boxes = [(each.image, each.box) for each in sources if each.box]
    return intervention.with_images(
        structs.replace(image, covered=tuple(box for own, box in boxes if own == at))
        for at, image in enumerate(intervention.images)
    )


def _grid(images: Sequence[ImageFile], at: int, whole: Box, cells: int) -> list[Located]:
    xs = np.linspace(whole.left, whole.right, cells + 1).tolist()
    ys = np.linspace(whole.top, whole.bottom, cells + 1).tolist()
    sources = (
        Source(
            text=f"row {row + 1}, column {column + 1}",
            start=0,
            end=0,
            score=None,
            where=images[at].name,
            kind="image",
            unit="region",
            part=-1,
            image=at,
            box=Box(xs[column], ys[row], xs[column + 1], ys[row + 1]),
        )
        for row in range(cells)
        for column in range(cells)
    )
    return [Located(each, np.zeros(0, np.intp)) for each in sources]
