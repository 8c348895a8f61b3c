"""What features ask of a model, whether it runs here or behind a server."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec import structs

from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.backends.loading import Loaded
from lmtui.decoding import batching, generation, queries
from lmtui.decoding.events import BeamStep, Done, Origin, Prediction, Token
from lmtui.decoding.request import Request
from lmtui.decoding.sequence import SequenceState
from lmtui.models.options import ModelInfo
from lmtui.progress import Report
from lmtui.text.tokenizer import Tokenizer, common_prefix

Continuation = tuple[list[int], int]
"""Ids, and how many of them are given. The rest are scored."""


class Likelihood(NamedTuple):
    logprob: float
    """Summed over a continuation's scored tokens."""
    is_greedy: bool
    """Whether each of them is the likeliest at its place."""


class Runner(ABC):
    info: ModelInfo
    tokenizer: Tokenizer

    @abstractmethod
    def generate(self, requests: Sequence[Request]) -> Iterator[BeamStep | Token | Done]:
        """Write every request's answer. An event's `sample` is its request's index.

        The events of different requests interleave. A beam search also reports each step.
        """

    @abstractmethod
    def predict(self, request: Request, also: int | None = None) -> Prediction:
        """The distribution of the next token. It lists the token `also`, whatever its rank."""

    @abstractmethod
    def teacher_force(self, request: Request, tokens: list[int], origin: Origin) -> Iterator[Token]:
        """Go on with given tokens, each with the distribution at its place."""

    @abstractmethod
    def logprobs(
        self, continuations: Sequence[Continuation], intervention: Intervention = UNCHANGED
    ) -> list[float]:
        """The log-probability of each, summed over its scored tokens."""

    @abstractmethod
    def close(self) -> None: ...

    def teacher_force_many(
        self, request: Request, continuations: Sequence[list[int]], origin: Origin
    ) -> Iterator[Token]:
        """Each continuation of one request in turn. A token's `sample` says which."""
        for sample, tokens in enumerate(continuations):
            for token in self.teacher_force(request, tokens, origin):
                yield structs.replace(token, sample=sample)

    def likelihoods(self, continuations: Sequence[Continuation]) -> list[Likelihood]:
        found = []
        for ids, given in continuations:
            request = Request.after(ids[:given], top=2)
            tokens = list(self.teacher_force(request, ids[given:], "prompt"))
            logprob = sum(token.logprob for token in tokens)
            found.append(Likelihood(logprob, all(token.rank == 1 for token in tokens)))
        return found

    def use_idle_time(self) -> bool:
        """Do work that makes later requests quicker. Returns whether any is left."""
        return False

    def complete(self, requests: Sequence[Request]) -> list[Done]:
        """The end of each request's answer, in the order of the requests."""
        events = self.generate([structs.replace(request, top=1) for request in requests])
        endings = {event.sample: event for event in events if isinstance(event, Done)}
        return [endings[sample] for sample in range(len(requests))]


class LocalRunner(Runner):
    def __init__(self, model: Loaded, report: Report) -> None:
        self.model, self.info, self.tokenizer = model, model.info, model.tokenizer
        self._report = report

    def generate(self, requests: Sequence[Request]) -> Iterator[BeamStep | Token | Done]:
        return batching.generate(self.model, requests, self._report)

    def predict(self, request: Request, also: int | None = None) -> Prediction:
        distribution = queries.next_distribution(self.model, request, self._report)
        return distribution.predict(request.top, also)

    def teacher_force(self, request: Request, tokens: list[int], origin: Origin) -> Iterator[Token]:
        sequence = SequenceState(self.tokenizer, self.info.context, request)
        return generation.teacher_force(self.model, sequence, tokens, origin, self._report)

    def teacher_force_many(
        self, request: Request, continuations: Sequence[list[int]], origin: Origin
    ) -> Iterator[Token]:
        return batching.teacher_force(self.model, request, continuations, origin, self._report)

    def logprobs(
        self, continuations: Sequence[Continuation], intervention: Intervention = UNCHANGED
    ) -> list[float]:
        return [each.logprob for each in self.likelihoods(continuations, intervention)]

    def likelihoods(
        self, continuations: Sequence[Continuation], intervention: Intervention = UNCHANGED
    ) -> list[Likelihood]:
        groups: dict[Intervention, list[int]] = {}
        for number, (ids, _) in enumerate(continuations):
            under = self.model.backend.resolve(intervention, len(ids) - 1)
            groups.setdefault(under, []).append(number)
        totals: dict[int, Likelihood] = {}
        for under, numbers in groups.items():
            values = self._score([continuations[number] for number in numbers], under)
            totals.update(zip(numbers, values, strict=True))
        return [totals[number] for number in range(len(continuations))]

    def _score(
        self, continuations: Sequence[Continuation], under: Intervention
    ) -> list[Likelihood]:
        """What they all share is read once, and the rest is packed into few passes."""
        first = continuations[0][0]
        shared = min(min(common_prefix(first, ids), given - 1) for ids, given in continuations)
        picks = [
            (ids[shared:at], ids[at])
            for ids, given in continuations
            for at in range(given, len(ids))
        ]
        values = iter(self.model.backend.logprobs_after(first[:shared], picks, self._report, under))
        scored = [list(islice(values, len(ids) - given)) for ids, given in continuations]
        return [
            Likelihood(sum(value for value, _ in own), all(is_top for _, is_top in own))
            for own in scored
        ]

    def use_idle_time(self) -> bool:
        return self.model.backend.use_idle_time()

    def close(self) -> None:
        self.model.backend.close()
        if self.model.drafter:
            self.model.drafter.close()
