"""Direct logit attribution: what each head adds to a logit difference through no later layer.

It needs each head's share of the residual stream, and the final norm as a linear map at its real
scale. Both are measured through the model's own pass, and so is whether they exist.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from lmtui.inspection.view import Array, Hook, HookedModel, Point, Site
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Progress, Report

_LOUD = 256.0
"""Far above a bias, and with room to double and to be projected in half precision."""
_ROUNDING = 0.03
"""Quantized products round their inputs to 8 bits."""


class NotLinearError(LmtuiError):
    """The logits are no sum over heads in this architecture."""


def direct_effects(
    view: HookedModel, ids: list[int], read_off: Callable[[Array], Array], report: Report
) -> list[list[float]]:
    """Returns each head's effect, by layer. A layer with no attention has an empty row.

    `read_off` turns rows of logits into a number each, linearly: a logit difference, say.
    """
    points = [Point(Site.HEADS, layer) for layer in view.attending]
    *outputs, final = view.read(ids, [*points, Point(Site.RESIDUAL, view.layers)], [len(ids) - 1])
    shares = _shares(view, dict(zip(view.attending, (each[0] for each in outputs), strict=True)))
    to_logits = _frozen_unembedding(view, final[0])
    effects: list[list[float]] = [[] for _ in range(view.layers)]
    for done, (layer, vectors) in enumerate(shares.items()):
        report(Progress("Measuring direct effects", done, len(shares), "layers"))
        effects[layer - 1] = read_off(to_logits(vectors)).tolist()
    return effects


def _shares(view: HookedModel, outputs: dict[int, Array]) -> dict[int, Array]:
    """Returns each head's output as it enters the residual stream: (heads, width), by layer.

    All else in a layer reads the stream through a norm, and so gives the same for a loud signal as
    for one twice as loud. The difference of the two is the part that is linear in it.
    """
    peaks = {
        layer: np.maximum(np.abs(heads).max(axis=1, keepdims=True), 1e-20)
        for layer, heads in outputs.items()
    }
    units = {layer: heads / peaks[layer] for layer, heads in outputs.items()}
    signal = np.random.default_rng(0).uniform(-1, 1, view.width).astype(np.float32)
    loud, louder = (_responses(view, units, signal, gain) for gain in (_LOUD, 2 * _LOUD))
    shares = {}
    for layer in range(1, view.layers + 1):
        linear = (louder[layer] - loud[layer]) / _LOUD
        if not np.isfinite(linear).all():
            raise NotLinearError(
                f"{view.name} overflows while they are measured. Try --dtype float32."
            )
        if np.linalg.norm(linear[-1] - signal) > 0.1 * np.linalg.norm(signal):
            raise NotLinearError(
                f"Layer {layer} of {view.name} normalizes or rescales the residual stream itself, "
                "so what a head adds does not reach the logits as it is."
            )
        if layer not in outputs:
            continue
        heads = len(outputs[layer])
        is_silent = not outputs[layer].any()
        grown, whole = np.linalg.norm(linear[:heads]), np.linalg.norm(loud[layer][:heads]) / _LOUD
        if not is_silent and grown < 0.1 * whole:
            raise NotLinearError(
                f"{view.name} puts a norm between its heads and the residual stream, so one "
                "head's share depends on the others."
            )
        shares[layer] = linear[:heads] * peaks[layer]
    return shares


def _responses(
    view: HookedModel, outputs: dict[int, Array], signal: Array, gain: float
) -> dict[int, Array]:
    """Returns each layer's output, from one pass in which every layer gets an input of ours.

    Row n has head n's output and nothing else. The last row has `signal` in the residual stream.
    """
    rows = max(map(len, outputs.values())) + 1
    inputs = np.zeros((rows, view.width), np.float32)
    inputs[-1] = gain * signal
    found: dict[int, Array] = {}

    def swap(layer: int, states: Array) -> Array:
        found[layer] = states
        return inputs

    def one_each(layer: int, heads: Array) -> Array:
        alone, places = np.zeros_like(heads), range(len(outputs[layer]))
        alone[places, places] = gain * outputs[layer]
        return alone

    hooks: dict[Point, Hook] = {}
    for layer in range(view.layers + 1):
        hooks[Point(Site.RESIDUAL, layer)] = partial(swap, layer)
    for layer in outputs:
        hooks[Point(Site.HEADS, layer)] = partial(one_each, layer)
    view.run([0] * rows, hooks, range(rows), bare=True)
    return found


def _frozen_unembedding(view: HookedModel, final: Array) -> Callable[[Array], Array]:
    """Returns the linear map from parts of `final` to their parts of its logits.

    A norm divides by a state's size, so a part that is scaled to the size of the whole is divided
    by the same. Whether that size is taken about the mean is found by trying both.
    """
    plus, minus = view.unembed(np.stack([final, -final]))
    bias = (plus + minus) / 2

    def to_logits(size: Callable[[Array], Array], parts: Array) -> Array:
        ratios = size(parts) / size(final)  # zero for a head that is off
        logits: Array = (view.unembed(parts / np.maximum(ratios, 1e-20)) - bias) * ratios
        return logits

    part = np.random.default_rng(0).normal(1, 0.5, view.width).astype(np.float32) * final.std()
    parts, whole = np.stack([part, final - part]), plus - bias
    errors = {
        size: np.abs(to_logits(size, parts).sum(axis=0) - whole).max()
        for size in (_root_mean_square, _deviation)
    }
    best = min(errors, key=errors.__getitem__)
    if not errors[best] <= 3 * min(view.tolerance, _ROUNDING) * np.abs(whole).max():
        raise NotLinearError(
            f"The logits of {view.name} are not linear in its last hidden state, as under a soft "
            "cap, so they are no sum over heads."
        )
    return partial(to_logits, best)


def _root_mean_square(states: Array) -> Array:
    size: Array = np.sqrt(np.square(states).mean(axis=-1, keepdims=True))
    return size


def _deviation(states: Array) -> Array:
    size: Array = states.std(axis=-1, keepdims=True)
    return size
