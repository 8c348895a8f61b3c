"""Prefix sharing for recurrent and hybrid models, whose state can be copied but never cut."""

from collections.abc import Callable, Collection, Sequence
from itertools import pairwise
from typing import Generic, TypeVar

import numpy as np

from lmtui.backends.rows import Logits
from lmtui.backends.token_tree import Tail, shared_length

State = TypeVar("State")
_MOST_CHECKPOINTS = 6


class Checkpoints(Generic[State]):
    """Copies of the state at some lengths of the cached text, to go back to."""

    def __init__(self) -> None:
        self._states: dict[int, State] = {}  # shortest first

    @property
    def lengths(self) -> list[int]:
        return list(self._states)

    @property
    def latest(self) -> dict[int, State]:
        """The one that is set aside with a prefix, if there is any: a chat template rewrites the
        last answer at most."""
        return dict(list(self._states.items())[-1:])

    def add(self, length: int, save: Callable[[], State]) -> None:
        if length in self._states:
            return
        self._states[length] = save()
        if len(self._states) > _MOST_CHECKPOINTS:
            # The one that is cheapest to compute again from the one before it, but not the newest.
            gaps = pairwise([0, *list(self._states)[:-1]])
            del self._states[min(gaps, key=lambda gap: gap[1] - gap[0])[1]]

    def go_back(self, length: int) -> tuple[int, State | None]:
        """Returns the latest state within `length` tokens, and its length. Later ones are
        forgotten."""
        self._states = {at: state for at, state in self._states.items() if at <= length}
        latest = max(self._states, default=0)
        return latest, self._states.get(latest)


class Forks(Generic[State]):
    """A state for each continuation of the prefix. It is copied wherever two of them part."""

    def __init__(
        self,
        root: State,
        extend: Callable[[list[tuple[State, Tail]]], tuple[list[State], Logits]],
        release: Callable[[State], None] = lambda state: None,
    ) -> None:
        """Starts from the prefix's state. `extend` runs tokens on a copy of each state, and gives
        the copies and their last rows."""
        self._states: dict[Tail, State] = {(): root}
        self._extend, self._release = extend, release

    def grow(self, tails: Sequence[Tail]) -> Logits:
        """Returns the row after each tail."""
        sources = self._plan(tails)
        rows: dict[Tail, Logits] = {}
        while sources:
            self.keep_only({*sources.values(), *rows.keys() & set(tails)} - sources.keys())
            ready = [point for point, source in sources.items() if source not in sources]
            jobs = [(self._states[sources[point]], point[len(sources[point]) :]) for point in ready]
            states, logits = self._extend(jobs)
            for point, state, row in zip(ready, states, logits, strict=True):
                self._states[point], rows[point] = state, row
                del sources[point]
        self.keep_only(set(tails))
        return np.stack([rows[tail] for tail in tails])

    def state_of(self, tail: Tail) -> State:
        """Returns the state after one of the last call's tails."""
        return self._states[tail]

    def keep_only(self, tails: set[Tail]) -> None:
        for tail in self._states.keys() - tails - {()}:
            self._release(self._states.pop(tail))

    def _plan(self, tails: Sequence[Tail]) -> dict[Tail, Tail]:
        """Returns each point at which a state must be computed, with the point that it goes on
        from."""
        starts = {tail: self._longest_before(tail, self._states.keys()) for tail in tails}
        points = set(tails)
        for first, second in pairwise(sorted(points)):
            if starts[first] == starts[second]:
                fork = first[: shared_length(first, second)]
                if len(fork) > len(starts[first]):
                    points.add(fork)
        known = points | self._states.keys()
        return {point: self._longest_before(point, known) for point in sorted(points)}

    @staticmethod
    def _longest_before(tail: Tail, known: Collection[Tail]) -> Tail:
        if tail[:-1] in known:  # as in every step of decoding
            return tail[:-1]
        return max((each for each in known if tail[:-1][: len(each)] == each), key=len)
