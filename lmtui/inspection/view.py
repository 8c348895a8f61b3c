"""One view of a model's insides, for every backend: hook points on its own forward pass.

Nothing here knows an architecture. Even the way from a hidden state to logits is the model's own
pass, with that state put in the place of the last layer's output.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmtui.errors import LmtuiError

Array = NDArray[np.float32]


class Site(Enum):
    """A kind of activation. Each is an array with a row for each token."""

    RESIDUAL = "residual stream"
    """(tokens, width), after a layer. Layer 0 is what the first layer reads."""
    HEADS = "head outputs"
    """(tokens, heads, head width), before the output projection mixes them."""
    WEIGHTS = "attention weights"
    """(queries, heads, keys). They can only be read."""
    FINAL = "final hidden state"
    """(tokens, width), after the last layer and the final norm. It can only be read."""


class Point(NamedTuple):
    site: Site
    layer: int
    """From 1."""


Hook = Callable[[Array], Array | None]
"""It gets a copy of an activation, and returns what takes its place, or None to leave it."""
Hooks = Mapping[Point, Hook]

_REPLACEABLE = (Site.RESIDUAL, Site.HEADS)


class _AllReadError(Exception):
    """Ends a pass that has nothing more to give."""


class View(ABC):
    def __init__(
        self,
        name: str,
        *,
        layers: int,
        attending: Sequence[int],
        points: set[Point],
        vocabulary: int,
        tolerance: float,
    ) -> None:
        self.name = name
        self.layers = layers
        self.attending = list(attending)
        """The layers that have attention. A hybrid's others are recurrent or convolutional."""
        self.vocabulary = vocabulary
        self._points = points
        self._trimmed: set[Point] = set()
        """The points where the backend computes only the rows that give logits."""
        self._tolerance = tolerance
        self._checked: set[Site] = set()

    def run(
        self, ids: Sequence[int], hooks: Hooks | None = None, positions: Sequence[int] = (-1,)
    ) -> Array:
        """The logits at `positions`, from one uncached pass with `hooks` in it.

        Late in the pass, llama.cpp drops the other positions. A hook finds NaN in their rows.
        """
        self.check_ids(ids)
        guarded: dict[Point, Hook] = {}
        for point, hook in (hooks or {}).items():
            self._require(point)
            guarded[point] = partial(_guarded, point, hook)
        return self._forward(list(ids), guarded, [range(len(ids))[at] for at in positions])

    def read(
        self, ids: Sequence[int], points: Sequence[Point], positions: Sequence[int] | None = None
    ) -> list[Array]:
        """The rows at `positions` of each point. The pass ends at the last of them."""
        rows = list(range(len(ids)) if positions is None else positions)
        found: dict[Point, Array] = {}

        def keep(point: Point, activation: Array) -> None:
            found[point] = activation[rows]
            if len(found) == len(set(points)):
                raise _AllReadError

        with suppress(_AllReadError):
            hooks = {point: partial(keep, point) for point in points}
            self.run(ids, hooks, rows if self._trimmed.intersection(points) else [-1])
        return [found[point] for point in points]

    def unembed(self, states: Array) -> Array:
        """Logits for rows of the residual stream, through all that follows the last layer."""
        self._require(Point(Site.RESIDUAL, self.layers))
        return self._unembed(states)

    def check_ids(self, ids: Sequence[int]) -> None:
        if not 0 <= min(ids) <= max(ids) < self.vocabulary:
            raise LmtuiError(f"A token id lies outside the vocabulary of {self.vocabulary:,}.")

    @abstractmethod
    def embeddings(self, start: int, end: int) -> Array:
        """Rows of the table of token embeddings, up to a scale that they share."""

    @abstractmethod
    def _forward(self, ids: list[int], hooks: Hooks, positions: list[int]) -> Array:
        """With no hooks, this is the model's plain pass."""

    def _unembed(self, states: Array) -> Array:
        hooks = {Point(Site.RESIDUAL, self.layers): lambda _: states}
        return self._forward([0] * len(states), hooks, list(range(len(states))))

    def _require(self, point: Point) -> None:
        first = 0 if point.site is Site.RESIDUAL else 1
        if not first <= point.layer <= self.layers:
            raise LmtuiError(
                f"{self.name} has layers from {first} to {self.layers}, not {point.layer}."
            )
        if point.site in (Site.HEADS, Site.WEIGHTS) and point.layer not in self.attending:
            raise LmtuiError(self._no_attention(point.layer))
        if point not in self._points:
            raise LmtuiError(
                f"{self.name} does not expose the {point.site.value} of layer {point.layer} on "
                "this backend."
            )
        if point.site not in self._checked:
            self._check(point.site)
            self._checked.add(point.site)

    def _no_attention(self, layer: int) -> str:
        if not self.attending:
            return f"{self.name} has no attention in any layer."
        others = ", ".join(map(str, self.attending))
        return f"Layer {layer} of {self.name} has no attention. The layers that attend: {others}."

    def _check(self, site: Site) -> None:
        """Hooks that change nothing must give the model's real logits, and so must `unembed`."""
        ids = probe_ids(self.vocabulary)
        positions = list(range(len(ids)))
        seen: dict[Point, Array] = {}

        def hand_on(point: Point, activation: Array) -> Array | None:
            seen[point] = activation
            return activation if site in _REPLACEABLE else None

        real = self._forward(ids, {}, positions)
        hooks = {point: partial(hand_on, point) for point in self._points if point.site is site}
        self._compare(site, self._forward(ids, hooks, positions), real)
        if site is Site.RESIDUAL:
            self._compare(site, self._unembed(seen[Point(site, self.layers)]), real)

    def _compare(self, site: Site, found: Array, real: Array) -> None:
        finite = np.isfinite(real)  # some models rule tokens out with -inf
        if not finite.any() or np.isnan(found).any():
            raise LmtuiError(f"{self.name} gives logits that are not numbers. Try another dtype.")
        error = float(np.abs(found[finite] - real[finite]).mean())
        if not error <= self._tolerance * real[finite].std():
            raise LmtuiError(
                f"The {site.value} of {self.name} cannot be shown: through its hooks, the logits "
                f"differ from the model's own by {error:.2g} on average."
            )


def probe_ids(vocabulary: int) -> list[int]:
    """A short input, on which a view finds its hook points and checks them."""
    return [token % vocabulary for token in (11, 257, 13, 262, 29, 40, 71)]


def _guarded(point: Point, hook: Hook, activation: Array) -> Array | None:
    replacement = hook(activation)
    if replacement is None:
        return None
    if point.site not in _REPLACEABLE:
        raise ValueError(f"The {point.site.value} can only be read.")
    if replacement.shape != activation.shape:
        raise ValueError(f"A hook changed the shape {activation.shape} to {replacement.shape}.")
    return replacement.astype(np.float32, copy=False)
