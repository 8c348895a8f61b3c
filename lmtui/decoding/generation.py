"""Decoding one sequence, with speculative decoding where it pays, and teacher forcing."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import chain
from time import perf_counter

from msgspec import structs

from lmtui.backends.base import Backend
from lmtui.backends.intervention import Intervention
from lmtui.backends.loading import LocalModel
from lmtui.backends.rows import Rows
from lmtui.decoding.events import Done, Origin, Token
from lmtui.decoding.request import Request
from lmtui.decoding.sequence import SequenceState
from lmtui.decoding.tokens import add_token, draw_tokens
from lmtui.util.progress import Report, ignore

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
        """Notes that `ids` has just gained a token, in whose place `draft` was verified, if any
        was."""

    @abstractmethod
    def _propose(self, sequence: SequenceState, length: int) -> list[int]: ...

    def _record(self, hit: bool | None) -> None:
        self._hits = self._hits * _MEMORY + (hit is True)
        self._misses = self._misses * _MEMORY + (hit is False)

    def _acceptance_rate(self) -> float:
        """Returns the estimated probability that the next draft token is accepted."""
        hits, misses = self._hits + self._prior[0], self._misses + self._prior[1]
        return hits / (hits + misses)

    def _best_length(self) -> int:
        """Returns the length that promises the most tokens for the time, if any beats a plain
        step."""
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
        """Estimates the acceptance rate. A long match is evidence, as are the hits of earlier
        matches."""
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


def start(model: LocalModel, request: Request) -> tuple[SequenceState, Intervention]:
    """Returns a request's sequence, and what all of it runs under, given the length that it may
    reach."""
    model.backend.check_length(len(request.ids))
    sequence = SequenceState(model.tokenizer, model.info, request.seeded())
    longest = len(request.ids) + sequence.room - 1  # the last token is never read
    return sequence, model.backend.resolve(request.intervention, longest)


def generate(
    model: LocalModel, request: Request, report: Report = ignore
) -> Iterator[Token | Done]:
    """Samples until the answer ends. The caller may stop anywhere."""
    backend = model.backend
    sequence, intervention = start(model, request)
    proposer = proposer_for(model, sequence)
    times: list[float] = []
    cached = None
    while not sequence.reason:
        started = perf_counter()
        if not times:
            cached = backend.recall(sequence.ids, intervention)
        tokens = step(backend, sequence, intervention, proposer, report)
        times += [(perf_counter() - started) / len(tokens)] * len(tokens)
        for token in tokens:
            yield structs.replace(token, seconds=times[-1])
    done = sequence.finish(times)
    if times:
        done = structs.replace(done, cached_tokens=cached, prompt_seconds=times[0])
    if proposer:
        done = structs.replace(done, guessed=proposer.proposed, accepted=proposer.accepted)
    yield done


def step(
    backend: Backend,
    sequence: SequenceState,
    intervention: Intervention,
    proposer: Proposer | None,
    report: Report = ignore,
) -> list[Token]:
    """Runs one pass, and returns the tokens that it adds: more than one if drafts were right."""
    request = sequence.request
    # Nothing is proposed past the first token, so that stepping costs one remembered row.
    drafts = proposer.propose(sequence) if proposer and len(sequence.ids) > len(request.ids) else []
    if drafts:
        rows = backend.draft_rows(sequence.ids, drafts, report, intervention)
    else:
        rows = backend.last_row(sequence.ids, report, intervention, request.answer_start)
    return _verify(sequence, rows, drafts, proposer)


def teacher_force(
    model: LocalModel,
    sequence: SequenceState,
    tokens: Sequence[int],
    origin: Origin,
    report: Report = ignore,
    intervention: Intervention | None = None,
) -> Iterator[Token]:
    """Adds given tokens to a sequence, each with the distribution at its place."""
    backend, given = model.backend, len(sequence.ids)
    intervention = intervention or sequence.request.intervention
    backend.check_length(given + len(tokens))
    if not tokens:
        return
    if len(tokens) > 1:
        blocks = backend.rows([*sequence.ids, *tokens[:-1]], given, report, intervention)
        rows = chain.from_iterable(block.numpy() for block in blocks)
    else:
        answer_start = sequence.request.answer_start
        rows = chain(backend.last_row(sequence.ids, report, intervention, answer_start).numpy())
    for token, row in zip(tokens, rows, strict=True):
        yield add_token(sequence, row, origin, token)


def _verify(
    sequence: SequenceState, rows: Rows, drafts: list[int], proposer: Proposer | None
) -> list[Token]:
    """Draws from each row for as long as the draft token before it was the one drawn."""
    tokens = []
    for place, draft in enumerate([*drafts, None][: len(rows)]):
        (token,) = draw_tokens([sequence], rows.row(place))
        tokens.append(token if draft is None else structs.replace(token, guessed=token.id == draft))
        if proposer:
            proposer.observe(sequence.ids, draft)
        if sequence.reason or token.id != draft:
            break
    return tokens


def proposer_for(model: LocalModel, sequence: SequenceState) -> Proposer | None:
    if not model.speculates or not model.backend.can_rewind or model.backend.chunk == 1:
        return None
    # A draft model could not see images, and would call a script's processors out of turn.
    if model.drafter and not (sequence.request.intervention.images or sequence.request.processors):
        return DraftModel(model.backend, model.drafter)
    return PromptLookup(model.backend, sequence.ids)
