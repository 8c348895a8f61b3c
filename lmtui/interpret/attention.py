"""The attention weights of one layer. The pass ends there, and no other layer's are kept."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

from lmtui.inspection.job import InspectionJob, Text
from lmtui.result import Result
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Report

if TYPE_CHECKING:
    from lmtui.inspection.network import InspectedModel
    from lmtui.inspection.view import Array


_THUMBNAIL = 8


class Attention(Result, frozen=True, kw_only=True):
    model: str
    causal: bool
    tokens: list[str]
    layer: int
    layers: int
    """How many layers the model has."""
    head: int
    heads: int
    """Layers and heads count from 1."""
    weights: list[list[float]]
    """A row for each token: how much it attends to each."""
    overview: list[list[list[float]]]
    """Every head of the layer, shrunk to at most 8 by 8 by taking each block's largest weight."""
    attending: list[int] = []
    """The layers that have attention. In a hybrid model, the others have none."""
    wordpiece: bool = False
    """Whether the tokens have no spaces, and mark the rest of a word with ##."""
    engine: str = ""

    def place_of(self, opening: Sequence[str]) -> int:
        """Returns where another model's first tokens end among a masked model's, counting
        characters.
        """
        own = accumulate(len(token.strip().removeprefix("##")) for token in self.tokens[1:-1])
        wanted = sum(len(token.strip()) for token in opening)
        return min(1 + bisect_left(list(own), wanted), len(self.tokens) - 1)


class Attend(InspectionJob[Attention], frozen=True):
    """Reads one head's attention weights, and a thumbnail of each head in its layer."""

    text: Text
    layer: int | None
    """None for the first layer that attends."""
    head: int

    def inspect(self, network: InspectedModel, report: Report) -> Iterator[Attention]:
        import numpy as np

        from lmtui.inspection.view import Point, Site

        layer, head = self.layer, self.head
        ids, view = network.ids_of(self.text), network.view
        if layer is None:
            layer = min(view.attending, default=1)
        (by_query,) = view.read(ids, [Point(Site.WEIGHTS, layer)])
        weights = by_query.transpose(1, 0, 2)  # (heads, queries, keys)
        if not 1 <= head <= len(weights):
            raise LmtuiError(f"{network.name} has heads from 1 to {len(weights)}, not {head}.")
        if not np.isfinite(weights).all():
            raise LmtuiError(
                f"{network.name} gives weights that are not numbers. Try another dtype."
            )
        yield Attention(
            model=network.name,
            causal=network.causal,
            tokens=list(map(network.name_of, ids)),
            layer=layer,
            layers=view.layers,
            head=head,
            heads=len(weights),
            weights=weights[head - 1].tolist(),
            overview=_max_pool(_max_pool(weights, axis=1), axis=2).tolist(),
            attending=view.attending,
            wordpiece=network.wordpiece,
            engine=network.engine,
            provenance=network.provenance(self.text),
        )


def _max_pool(weights: Array, axis: int) -> Array:
    """Shrinks an axis to the thumbnail's size. Blocks overlap where the size does not divide."""
    import numpy as np

    length = weights.shape[axis]
    size = min(length, _THUMBNAIL)
    blocks = (range(at * length // size, math.ceil((at + 1) * length / size)) for at in range(size))
    return np.stack([weights.take(block, axis).max(axis) for block in blocks], axis)
