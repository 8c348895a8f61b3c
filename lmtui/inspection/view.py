"""One view of a model's insides, for every backend: hook points on its own forward pass.

Nothing here knows an architecture. Even the way from a hidden state to logits is the model's own
pass, with that state put in the place of the last layer's output.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from enum import Enum
from functools import cached_property, partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmtui.backends.ablation import ablate
from lmtui.backends.control_vector import SteeringTarget
from lmtui.backends.intervention import AblatedHead, Head, check_heads
from lmtui.text.tokenizer import common_prefix
from lmtui.util.errors import LmtuiError, OutOfMemoryError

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


class Patch(NamedTuple):
    """A part of one activation, taken from another pass."""

    point: Point
    source: Array
    mask: NDArray[np.bool_]
    """Where `source` is taken. It has a row for each token, and broadcasts over the rest."""

    def apply(self, activation: Array) -> Array:
        """Patches an activation, which may hold only the last tokens."""
        tokens = len(activation)
        return np.where(self.mask[-tokens:], self.source[-tokens:], activation)


class Tap(ABC):
    """Reads the residual stream out of a backend's own, cached passes."""

    @abstractmethod
    def reading(self, back: int) -> AbstractContextManager[list[Array]]:
        """Wraps one pass. The list then holds each layer's output, `back` tokens from the end."""

    def close(self) -> None:  # noqa: B027
        """Leaves the backend as fast as it was."""


class ModelHandle(NamedTuple):
    """What a backend gives for inspection."""

    model: Any
    """The transformers model, or the GGUF model."""
    open_view: Callable[[], "HookedModel"]
    target: Callable[[], SteeringTarget]
    """What a steering vector has to fit."""
    engine: str
    context: int
    """0 if the model states none."""
    causal: bool = True
    predicts_tokens: bool = True
    """False for a model with a head for another task, or with none."""


class _AllReadError(Exception):
    """Ends a pass that has nothing more to give."""


class HookedModel(ABC):
    skips_layers = False
    """Whether `_branched` can leave out the first layers."""

    def __init__(
        self,
        name: str,
        *,
        layers: int,
        width: int,
        heads: Mapping[int, int],
        points: set[Point],
        vocabulary: int,
        tolerance: float,
    ) -> None:
        self.name = name
        self.layers = layers
        self.width = width
        self.heads = dict(heads)
        """How many heads each layer has that attends."""
        self.attending = list(heads)
        """The layers that have attention. A hybrid's others are recurrent or convolutional."""
        self.vocabulary = vocabulary
        self._points = points
        self._trimmed: set[Point] = set()
        """The points where the backend computes only the rows that give logits."""
        self.tolerance = tolerance
        """How far rounding may move the logits, as a share of their spread."""
        self._checked: set[Site] = set()
        self._standing: dict[Point, Hook] = {}

    def apply(self, offsets: Mapping[int, Array], ablated: Sequence[AblatedHead]) -> None:
        """Adds to the residual stream after these layers, and ablates these heads, from now on.

        It happens at every position, before a hook sees the activation.
        """
        check_heads(self.name, ablated, self.heads, self.layers)
        standing: dict[Point, Hook] = {}
        for layer, offset in offsets.items():
            standing[Point(Site.RESIDUAL, layer)] = partial(np.add, offset)
        for layer in {head.layer for head in ablated}:
            own = [head for head in ablated if head.layer == layer]
            standing[Point(Site.HEADS, layer)] = partial(ablate, own)
        for point in standing:
            self.require(point)
        self._standing = standing

    def run(
        self,
        ids: Sequence[int],
        hooks: Hooks | None = None,
        positions: Sequence[int] = (-1,),
        *,
        bare: bool = False,
    ) -> Array:
        """Returns the logits at `positions`, from one uncached pass with `hooks` in it.

        Late in the pass, llama.cpp drops the other positions. A hook finds NaN in their rows. A
        `bare` pass leaves out what `apply` was given.
        """
        self.check_ids(ids)
        guarded: dict[Point, Hook] = {}
        for point, hook in (hooks or {}).items():
            self.require(point)
            guarded[point] = partial(_guarded, point, hook)
        places = [range(len(ids))[at] for at in positions]
        return self._forward(list(ids), guarded if bare else self._with_standing(guarded), places)

    def patched(self, ids: list[int], patches: Sequence[Patch], start: int = 0) -> Iterator[Array]:
        """Returns the last position's logits under each patch alone, in blocks of rows.

        No patch may change a position before `start`.
        """
        for patch in patches:
            yield self.run(ids, {patch.point: patch.apply})

    def replaced(
        self,
        prompts: list[list[int]],
        heads: Sequence[AblatedHead],
        sources: list[list[int]] | None = None,
    ) -> Iterator[Array]:
        """Gives every prompt's last logits, with each head in turn ablated at every position.

        With `sources`, the head instead has its output on the source of each prompt, which has as
        many tokens. An opening that the prompts share is read once for each head.
        """
        for ids in (*prompts, *(sources or ())):
            self.check_ids(ids)
        for head in heads:
            self.require(Point(Site.HEADS, head.layer))
        return self._replaced(prompts, heads, sources, self._can_branch)

    def read(
        self, ids: Sequence[int], points: Sequence[Point], positions: Sequence[int] | None = None
    ) -> list[Array]:
        """Returns the rows at `positions` of each point. The pass ends at the last of them."""
        rows = list(range(len(ids)) if positions is None else positions)
        found: dict[Point, Array] = {}

        def keep(point: Point, activation: Array) -> None:
            found[point] = activation[rows]
            if len(found) == len(set(points)):
                raise _AllReadError

        with suppress(_AllReadError):
            hooks = {point: partial(keep, point) for point in points}
            self.run(ids, hooks, rows if self.is_trimmed(points) else [-1])
        return [found[point] for point in points]

    def is_trimmed(self, points: Iterable[Point]) -> bool:
        """Returns whether one of them holds only the rows whose logits are asked for."""
        return not self._trimmed.isdisjoint(points)

    def unembed(self, states: Array) -> Array:
        """Logits for rows of the residual stream, through all that follows the last layer."""
        self.require(Point(Site.RESIDUAL, self.layers))
        return self._unembed(states)

    def check_ids(self, ids: Sequence[int]) -> None:
        if not 0 <= min(ids) <= max(ids) < self.vocabulary:
            raise LmtuiError(f"A token id lies outside the vocabulary of {self.vocabulary:,}.")

    @abstractmethod
    def embeddings(self, start: int, end: int) -> Array:
        """Rows of the table of token embeddings, up to a scale that they share."""

    @abstractmethod
    def tap(self, backend: Any) -> Tap:
        """Returns a tap on a backend that runs this view's model."""

    @abstractmethod
    def _forward(self, ids: list[int], hooks: Hooks, positions: list[int]) -> Array:
        """Runs one pass. With no hooks, this is the model's plain pass."""

    def _unembed(self, states: Array) -> Array:
        hooks = {Point(Site.RESIDUAL, self.layers): lambda _: states}
        return self._forward([0] * len(states), hooks, list(range(len(states))))

    @abstractmethod
    def _branched(self, prompts: list[list[int]], hooks: Hooks, start: int, skipped: int) -> Array:
        """Returns each prompt's last logits. Their first `start` tokens are the same.

        A hook is called for those tokens, if there are any, and then for the rest of each prompt
        in turn, perhaps with padding. So many layers may be `skipped`: a hook gives their output.
        """

    def _replaced(
        self,
        prompts: list[list[int]],
        heads: Sequence[AblatedHead],
        sources: list[list[int]] | None,
        is_branched: bool,
    ) -> Iterator[Array]:
        start = min(_shared_length(prompts), _shared_length(sources or prompts))

        def run(texts: list[list[int]], hooks: Hooks, skipped: int = 0) -> Array:
            hooks = self._with_standing(hooks)
            if is_branched:
                return self._branched(texts, hooks, start, skipped)
            return np.concatenate([self._forward(ids, hooks, [len(ids) - 1]) for ids in texts])

        def record(texts: list[list[int]], point: Point) -> list[Array]:
            found: list[Array] = []
            run(texts, {point: found.append})
            return found

        for layer, own in groupby(heads, lambda head: head.layer):
            point, below = Point(Site.HEADS, layer), Point(Site.RESIDUAL, layer - 1)
            skipped = below.layer if is_branched and self.skips_layers else 0
            states = record(prompts, below) if skipped else []
            outputs = record(sources, point) if sources else []
            for head in own:
                hooks: dict[Point, Hook] = {point: partial(ablate, [head])}
                if sources:
                    hooks[point] = partial(_copied, head.head - 1, iter(outputs))
                if skipped:
                    hooks[below] = partial(_copied, slice(None), iter(states))
                yield run(prompts, hooks, skipped)

    @cached_property
    def _can_branch(self) -> bool:
        """Not where the cache holds more than keys and values, or layers share them."""
        ids, other = probe_ids(self.vocabulary), probe_ids(self.vocabulary)[::-1]
        prompts, sources = ([own[:5], own, own[:4] + own[:2]] for own in (ids, other))
        heads = [Head(layer, 1) for layer in (self.attending[0], self.attending[-1])]
        try:
            found, wanted = (
                np.concatenate(list(self._replaced(prompts, heads, sources, is_branched)))
                for is_branched in (True, False)
            )
            self.compare(Site.HEADS, found, wanted)
        except OutOfMemoryError:
            raise
        except Exception:  # model code can fail in any way
            return False
        return True

    def _with_standing(self, hooks: Hooks) -> Hooks:
        both = self._standing.keys() & hooks.keys()
        chained = {point: partial(_in_turn, self._standing[point], hooks[point]) for point in both}
        return {**self._standing, **hooks, **chained}

    def require(self, point: Point) -> None:
        """Raises an error with the reason, unless the point exists and passes its check."""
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
        self.compare(site, self._forward(ids, hooks, positions), real)
        if site is Site.RESIDUAL:
            self.compare(site, self._unembed(seen[Point(site, self.layers)]), real)

    def compare(self, site: Site, found: Array, real: Array) -> None:
        """Raises an error unless logits that came through hooks are the model's real ones."""
        finite = np.isfinite(real)  # some models rule tokens out with -inf
        if not finite.any() or np.isnan(found).any():
            raise LmtuiError(f"{self.name} gives logits that are not numbers. Try another dtype.")
        error = float(np.abs(found[finite] - real[finite]).mean())
        if not error <= self.tolerance * real[finite].std():
            raise LmtuiError(
                f"The {site.value} of {self.name} cannot be shown: through its hooks, the logits "
                f"differ from the model's own by {error:.2g} on average."
            )


def probe_ids(vocabulary: int) -> list[int]:
    """Returns a short input, on which a view finds its hook points and checks them."""
    return [token % vocabulary for token in (11, 257, 13, 262, 29, 40, 71)]


def _shared_length(prompts: list[list[int]]) -> int:
    """Returns how many tokens the prompts share, short of the last one of any."""
    return min(common_prefix(prompts[0], ids[:-1]) for ids in prompts)


def _copied(part: int | slice, sources: Iterator[Array], activation: Array) -> Array:
    activation[:, part] = next(sources)[:, part]
    return activation


def _in_turn(first: Hook, second: Hook, activation: Array) -> Array | None:
    changed = first(activation)
    assert changed is not None
    replacement = second(changed.copy())
    return changed if replacement is None else replacement


def _guarded(point: Point, hook: Hook, activation: Array) -> Array | None:
    replacement = hook(activation)
    if replacement is None:
        return None
    if point.site not in _REPLACEABLE:
        raise ValueError(f"The {point.site.value} can only be read.")
    if replacement.shape != activation.shape:
        raise ValueError(f"A hook changed the shape {activation.shape} to {replacement.shape}.")
    return replacement.astype(np.float32, copy=False)
