"""The attention weights of one layer. The pass ends there, and no other layer's are kept."""

import math

import numpy as np

from lmtui.inspection.network import InspectedModel
from lmtui.inspection.view import Array, Point, Site
from lmtui.interpret.results import Attention
from lmtui.util.errors import LmtuiError

_THUMBNAIL = 8


def attention(
    network: InspectedModel, text: str | list[int], layer: int | None, head: int
) -> Attention:
    ids, view = network.ids_of(text), network.view
    if layer is None:
        layer = min(view.attending, default=1)
    (by_query,) = view.read(ids, [Point(Site.WEIGHTS, layer)])
    weights = by_query.transpose(1, 0, 2)  # (heads, queries, keys)
    if not 1 <= head <= len(weights):
        raise LmtuiError(f"{network.name} has heads from 1 to {len(weights)}, not {head}.")
    if not np.isfinite(weights).all():
        raise LmtuiError(f"{network.name} gives weights that are not numbers. Try another dtype.")
    return Attention(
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
    )


def _max_pool(weights: Array, axis: int) -> Array:
    """Shrinks an axis to the thumbnail's size. Blocks overlap where the size does not divide."""
    length = weights.shape[axis]
    size = min(length, _THUMBNAIL)
    blocks = (range(at * length // size, math.ceil((at + 1) * length / size)) for at in range(size))
    return np.stack([weights.take(block, axis).max(axis) for block in blocks], axis)
