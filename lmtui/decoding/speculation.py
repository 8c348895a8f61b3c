"""Speculative decoding: propose a few draft tokens, and verify them all in one pass.

A draft never decides a token. Each is still drawn from its own row with its own noise,
and the drafts only say which rows are worth computing together.
"""

from abc import ABC, abstractmethod

from lmtui.backends.base import Backend
from lmtui.decoding.sequence import SequenceState

_LONGEST = 31
_WORTHWHILE = 1.1
_MEMORY = 0.98
"""How much of the record of hits and misses each token keeps."""


class Proposer(ABC):
    """Tracks its acceptance rate, and sets the number of draft tokens by it."""

    def __init__(self, backend: Backend, hits: float, misses: float, cost: float = 0.0) -> None:
        self.proposed = self.accepted = 0
        self._base, self._per_token = backend.pass_cost[0], backend.pass_cost[1] + cost
        self._prior = hits, misses
        self._hits = self._misses = 0.0

    def propose(self, sequence: SequenceState) -> list[int]:
        length = min(self._best_length(), sequence.room - 1)
        tokens = self._propose(sequence, length) if length > 0 else []
        self.proposed += len(tokens)
        return tokens

    @abstractmethod
    def observe(self, ids: list[int], draft: int | None) -> None:
        """`ids` has just gained a token, in whose place `draft` was verified, if any was."""

    @abstractmethod
    def _propose(self, sequence: SequenceState, length: int) -> list[int]: ...

    def _record(self, hit: bool | None) -> None:
        self._hits = self._hits * _MEMORY + (hit is True)
        self._misses = self._misses * _MEMORY + (hit is False)

    def _acceptance_rate(self) -> float:
        """The estimated probability that the next draft token is accepted."""
        hits, misses = self._hits + self._prior[0], self._misses + self._prior[1]
        return hits / (hits + misses)

    def _best_length(self) -> int:
        """The length that promises the most tokens for the time, if any beats a plain step."""
        rate, best, best_speed = self._acceptance_rate(), 0, _WORTHWHILE
        # Engines multiply rows in groups of four, so other lengths pay for rows they do not use.
        for length in range(3, _LONGEST + 1, 4):
            tokens = (1 - rate ** (length + 1)) / (1 - rate)
            if (speed := tokens / (self._base + self._per_token * length)) > best_speed:
                best, best_speed = length, speed
        return best


class PromptLookup(Proposer):
    """Proposes what followed the last earlier match of the text's final n-gram."""

    _MATCH = 3

    def __init__(self, backend: Backend, ids: list[int]) -> None:
        super().__init__(backend, hits=0.0, misses=1.5)
        grams = zip(*(ids[at:-1] for at in range(self._MATCH)), strict=False)
        self._ends = {gram: end for end, gram in enumerate(grams, self._MATCH)}
        self._source: int | None = None  # where the text that is being repeated goes on
        self._run = 0  # how many tokens it has matched
        self._find(ids)

    def observe(self, ids: list[int], draft: int | None) -> None:
        self.accepted += draft == ids[-1]
        # Following a match costs nothing, so it is scored even while no draft is verified.
        hit = None if self._source is None else ids[self._source] == ids[-1]
        self._record(hit)
        self._ends[tuple(ids[-self._MATCH - 1 : -1])] = len(ids) - 1
        if hit and self._source is not None:
            self._source, self._run = self._source + 1, self._run + 1
        else:
            self._find(ids)

    def _find(self, ids: list[int]) -> None:
        self._source, self._run = self._ends.get(tuple(ids[-self._MATCH :])), 0
        while self._source and self._run < min(self._source, 2 * _LONGEST):
            if ids[self._source - self._run - 1] != ids[-self._run - 1]:
                break
            self._run += 1

    def _acceptance_rate(self) -> float:
        """A long match is evidence, as are the hits of earlier matches."""
        if self._source is None:
            return 0.0
        hits = self._hits + self._run - self._MATCH
        return hits / (hits + self._misses + self._prior[1])

    def _propose(self, sequence: SequenceState, length: int) -> list[int]:
        assert self._source is not None
        repeated = sequence.ids[self._source : self._source + length]
        return (repeated * length)[:length]  # a loop goes on into its own draft


class DraftModel(Proposer):
    """Runs a small model through the same sampler, with the same noise."""

    def __init__(self, backend: Backend, small: Backend) -> None:
        super().__init__(backend, 3.0, 0.5, cost=small.weight_bytes / backend.weight_bytes)
        self._small = small

    def observe(self, ids: list[int], draft: int | None) -> None:
        self.accepted += draft == ids[-1]
        self._record(None if draft is None else draft == ids[-1])

    def _propose(self, sequence: SequenceState, length: int) -> list[int]:
        copied = sequence.copy()
        for _ in range(min(length, self._small.context - len(copied.ids))):
            distribution = copied.apply_samplers(self._small.logits(copied.ids))
            token = distribution.draw()
            copied.add(token, distribution.candidates([token], [0])[0].p_sampled)
            if copied.reason:
                break
        return copied.ids[len(sequence.ids) :]
