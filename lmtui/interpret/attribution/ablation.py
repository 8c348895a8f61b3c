"""How much each source adds to a score, found by taking sources out.

A source is anything that can be kept or removed: a sentence, a word, a region of an image. This
module sees only masks, and the numbers that a `Measure` gives for them.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmtui.interpret.attribution.attribute import FEW_SOURCES, MAX_MASKS, MIN_MASKS, Method
from lmtui.util.errors import LmtuiError

Masks = NDArray[np.bool_]
"""(masks, sources). True keeps a source."""
Floats = NDArray[np.float64]
Measure = Callable[[Masks], Iterable[float]]
"""The score under each mask, in order. A mask mostly begins as the one before it does, which a
prefix cache can use. If the scores come lazily, so do the estimates."""

_ROUND = 16
"""How many random masks are measured between two fits."""
_FOLDS = 4
_PENALTIES = np.geomspace(1, 0.01, 12)
"""As shares of the smallest penalty under which the Lasso keeps no source."""
_STEPS = 200


class SourceScores(NamedTuple):
    method: Method
    scores: list[float | None]
    """What the score loses without each source. None until it is known."""
    whole: float
    """The score with every source."""
    bare: float | None
    """The score with only the pinned ones."""
    r2: float | None
    """For random masks, the share of the variance that the fit predicts on masks held out."""
    done: int
    total: int
    """Masks. The estimate is final when all are done."""


def masks_for(sources: int) -> int:
    """Returns how many masks a sparse fit needs, which grows with the log of the sources."""
    rounds = math.ceil(8 * math.log2(max(sources, 2)) / _ROUND)
    return _ROUND * min(max(rounds, 2), 4)


def estimate(
    sources: int,
    measure: Measure,
    *,
    pinned: Sequence[int] = (),
    method: Method | None = None,
    masks: int | None = None,
    seed: int = 0,
) -> Iterator[SourceScores]:
    """Gives ever better estimates: by leave-one-out for few sources, by random masks for many.

    A `pinned` source is in every mask but the one that leaves it out alone.
    """
    if masks is not None and not MIN_MASKS <= masks <= MAX_MASKS:
        raise LmtuiError(f"masks must be from {MIN_MASKS} to {MAX_MASKS:,}, not {masks:,}.")
    free = sorted(set(range(sources)) - set(pinned))
    method = method or ("leave-one-out" if len(free) <= FEW_SOURCES else "random masks")
    if method == "leave-one-out" or len(free) < 2:
        return _leave_out(sources, range(sources), free, measure, later=0)
    return _random_masks(sources, free, measure, masks or masks_for(len(free)), seed)


def _leave_out(
    sources: int, singles: Iterable[int], free: list[int], measure: Measure, later: int
) -> Iterator[SourceScores]:
    """Scores all the sources, then all but each of `singles` from the last, then no `free`."""
    singles = sorted(singles, reverse=True)
    has_bare_mask = len(free) > 1
    masks = np.ones((1 + len(singles) + has_bare_mask, sources), bool)
    masks[range(1, len(singles) + 1), singles] = False
    if has_bare_mask:
        masks[-1, free] = False
    scores: list[float | None] = [None] * sources
    whole, bare = 0.0, None
    for done, value in enumerate(_finite(measure(masks))):
        if done == 0:
            whole = value
        elif done <= len(singles):
            scores[singles[done - 1]] = whole - value
        if not masks[done, free].any() and masks[done].sum() == sources - len(free):
            bare = value
        yield SourceScores(
            "leave-one-out", list(scores), whole, bare, None, done + 1, len(masks) + later
        )


def _random_masks(
    sources: int, free: list[int], measure: Measure, count: int, seed: int
) -> Iterator[SourceScores]:
    """Fits a sparse linear model on random masks, as ContextCite does (Cohen-Wang et al. 2024)."""
    for latest in _leave_out(sources, set(range(sources)) - set(free), free, measure, count):
        latest = latest._replace(method="random masks")
        yield latest
    random = np.random.default_rng(seed)
    seen, values = np.zeros((0, len(free)), bool), []
    while len(seen) < count:
        drawn = _draw(random, min(_ROUND, count - len(seen)), len(free))
        masks = np.ones((len(drawn), sources), bool)
        masks[:, free] = drawn
        seen = np.concatenate([seen, drawn])
        for value in _finite(measure(masks)):
            values.append(value)
            latest = latest._replace(done=latest.done + 1)
            if len(values) == len(seen):
                weights, r2 = sparse_fit(seen, np.array(values))
                fitted = dict(zip(free, weights.tolist(), strict=True))
                scores = [fitted.get(at, score) for at, score in enumerate(latest.scores)]
                latest = latest._replace(scores=scores, r2=r2)
            yield latest


def _draw(random: np.random.Generator, count: int, sources: int) -> Masks:
    """Draws the masks.

    Each source is in half of them. They are sorted, so that neighbours begin alike.
    """
    halves = np.tile(np.arange(count)[:, None] % 2 == 0, sources)
    masks = random.permuted(halves, axis=0)
    return masks[np.lexsort(~masks.T[::-1])]


def _finite(values: Iterable[float]) -> Iterator[float]:
    for value in values:
        if not math.isfinite(value):
            raise LmtuiError(
                f"The model scored the answer as {value}, so no source can be weighed. "
                "Try --dtype float32, or weaker steering."
            )
        yield value


def sparse_fit(masks: Masks, values: Floats) -> tuple[Floats, float]:
    """Returns the Lasso's weights, under the penalty that cross-validation picks, and their held-
    out R².
    """
    spread = float(np.square(values - values.mean()).sum())
    kept = masks.astype(np.float64)
    strongest = np.abs(kept.T @ (values - values.mean())).max() / len(values)
    if spread < 1e-12:
        return np.zeros(masks.shape[1]), 1.0
    penalties, errors = strongest * _PENALTIES, np.zeros(len(_PENALTIES))
    for fold in range(_FOLDS):
        is_held = np.arange(len(values)) % _FOLDS == fold
        weights, intercepts = _lasso(kept[~is_held], values[~is_held], penalties)
        misses = kept[is_held] @ weights + intercepts - values[is_held, None]
        errors += np.square(misses).sum(axis=0)
    best = int(errors.argmin())
    weights, _ = _lasso(kept, values, penalties[best : best + 1])
    return weights[:, 0] + 0.0, max(0.0, 1 - float(errors[best]) / spread)  # + 0.0 undoes -0.0


def _lasso(inputs: Floats, values: Floats, penalties: Floats) -> tuple[Floats, Floats]:
    """Weights (sources, penalties) and intercepts, by FISTA (Beck and Teboulle 2009)."""
    means = inputs.mean(axis=0)
    centred, targets = inputs - means, (values - values.mean())[:, None]
    step = 1 / max(float(np.linalg.norm(centred, 2)) ** 2, 1e-12)
    shrinkage = step * len(values) * penalties
    weights = ahead = np.zeros((inputs.shape[1], len(penalties)))
    for number in range(_STEPS):
        moved = ahead - step * (centred.T @ (centred @ ahead - targets))
        fresh = np.sign(moved) * np.maximum(np.abs(moved) - shrinkage, 0)
        weights, ahead = fresh, fresh + number / (number + 3) * (fresh - weights)
    return weights, values.mean() - means @ weights
