"""What features ask of a model, whether it runs here or behind a server."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.backends.loading import LocalModel
from lmtui.decoding import baseline, batching, generation, queries
from lmtui.decoding.events import BeamStep, Done, Origin, Prediction, Token
from lmtui.decoding.request import Request
from lmtui.decoding.sequence import SequenceState
from lmtui.models.options import ModelInfo
from lmtui.text.tokenizer import Tokenizer, common_prefix
from lmtui.util.progress import Report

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
        """Writes every request's answer. An event's `sample` is its request's index.

        The events of different requests interleave. A beam search also reports each step.
        """

    @abstractmethod
    def predict(self, request: Request, also: int | None = None) -> Prediction:
        """Returns the distribution of the next token. It lists the token `also`, whatever its
        rank."""

    @abstractmethod
    def teacher_force(self, request: Request, tokens: list[int], origin: Origin) -> Iterator[Token]:
        """Goes on with given tokens, each with the distribution at its place."""

    @abstractmethod
    def logprobs(
        self, continuations: Sequence[Continuation], intervention: Intervention = UNCHANGED
    ) -> list[float]:
        """Returns the log-probability of each, summed over its scored tokens."""

    @abstractmethod
    def close(self) -> None: ...

    def teacher_force_many(
        self, request: Request, continuations: Sequence[list[int]], origin: Origin
    ) -> Iterator[Token]:
        """Forces each continuation of one request in turn. A token's `sample` says which."""
        for sample, tokens in enumerate(continuations):
            for token in self.teacher_force(request, tokens, origin):
                yield structs.replace(token, sample=sample)

    def likelihoods(
        self, continuations: Sequence[Continuation], intervention: Intervention = UNCHANGED
    ) -> list[Likelihood]:
        found = []
        for ids, given in continuations:
            request = Request.after(ids[:given], top=2, intervention=intervention)
            tokens = list(self.teacher_force(request, ids[given:], "prompt"))
            logprob = sum(token.logprob or 0.0 for token in tokens)
            found.append(Likelihood(logprob, all(token.rank == 1 for token in tokens)))
        return found

    def read_afresh(
        self, ids: list[int], first: int, intervention: Intervention = UNCHANGED
    ) -> None:
        """Leaves only the `first` of `ids` in the cache, so that the rest is read in other passes
        than before, which round otherwise."""
        if first < len(ids):
            self.logprobs([(ids[: first + 1], first)], intervention)

    def use_idle_time(self) -> bool:
        """Does work that makes later requests quicker. Returns whether any is left."""
        return False

    def catch_up(self) -> bool:
        """Takes over what a script has changed in its model object. Returns whether there was
        anything."""
        return False

    def start_job(self) -> None:  # noqa: B027
        """Marks what the cache holds as worth keeping, should the next text displace it."""

    def assign_cache(self, session: Path, prompt: list[int]) -> None:  # noqa: B027
        """Has the cache of an answer to `prompt` saved for a session's file, in idle time or on
        closing."""

    def save_cache(self) -> None:  # noqa: B027
        """Saves what was assigned to sessions now."""

    def complete(self, requests: Sequence[Request]) -> list[Done]:
        """Returns the end of each request's answer, in the order of the requests."""
        events = self.generate([structs.replace(request, top=1) for request in requests])
        endings = {event.sample: event for event in events if isinstance(event, Done)}
        return [endings[sample] for sample in range(len(requests))]

    def with_intervention(self, intervention: Intervention) -> "Runner":
        """Returns this model with these vectors and heads in everything that it is asked."""
        return _Intervened(self, intervention) if intervention.summary else self


class LocalRunner(Runner):
    def __init__(self, model: LocalModel, report: Report) -> None:
        self.model, self.info, self.tokenizer = model, model.info, model.tokenizer
        self._report = report

    def generate(self, requests: Sequence[Request]) -> Iterator[BeamStep | Token | Done]:
        events = batching.generate(self.model, requests, self._report)
        if any(request.compares for request in requests):
            return baseline.add_to_stream(self.model.backend, requests, events, self._report)
        return events

    def predict(self, request: Request, also: int | None = None) -> Prediction:
        distribution = queries.next_distribution(self.model, request, self._report)
        found = distribution.predict(request.top, also)
        if request.compares:
            return baseline.add_to_prediction(self.model.backend, request, found, self._report)
        return found

    def teacher_force(self, request: Request, tokens: list[int], origin: Origin) -> Iterator[Token]:
        sequence = SequenceState(self.tokenizer, self.info, request)
        found = generation.teacher_force(self.model, sequence, tokens, origin, self._report)
        if request.compares:
            return baseline.add_to_forced(self.model.backend, request, tokens, found, self._report)
        return found

    def teacher_force_many(
        self, request: Request, continuations: Sequence[list[int]], origin: Origin
    ) -> Iterator[Token]:
        found = batching.teacher_force(self.model, request, continuations, origin, self._report)
        if request.compares and continuations:
            requests = [request] * len(continuations)
            events = baseline.add_to_stream(self.model.backend, requests, found, self._report)
            return (event for event in events if isinstance(event, Token))
        return found

    def logprobs(
        self, continuations: Sequence[Continuation], intervention: Intervention = UNCHANGED
    ) -> list[float]:
        return [each.logprob for each in self.likelihoods(continuations, intervention)]

    def likelihoods(
        self, continuations: Sequence[Continuation], intervention: Intervention = UNCHANGED
    ) -> list[Likelihood]:
        groups: dict[Intervention, list[int]] = {}
        for number, (ids, _) in enumerate(continuations):
            resolved = self.model.backend.resolve(intervention, len(ids) - 1)
            groups.setdefault(resolved, []).append(number)
        totals: dict[int, Likelihood] = {}
        for resolved, numbers in groups.items():
            values = self._score([continuations[number] for number in numbers], resolved)
            totals.update(zip(numbers, values, strict=True))
        return [totals[number] for number in range(len(continuations))]

    def _score(
        self, continuations: Sequence[Continuation], intervention: Intervention
    ) -> list[Likelihood]:
        """Scores continuations. What they all share is read once, and the rest is packed into few
        passes."""
        first = continuations[0][0]
        shared = min(min(common_prefix(first, ids), given - 1) for ids, given in continuations)
        picks = [
            (ids[shared:at], ids[at])
            for ids, given in continuations
            for at in range(given, len(ids))
        ]
        values = iter(
            self.model.backend.logprobs_after(first[:shared], picks, self._report, intervention)
        )
        scored = [list(islice(values, len(ids) - given)) for ids, given in continuations]
        return [
            Likelihood(sum(value for value, _ in own), all(is_top for _, is_top in own))
            for own in scored
        ]

    def read_afresh(
        self, ids: list[int], first: int, intervention: Intervention = UNCHANGED
    ) -> None:
        backend = self.model.backend
        intervention = backend.resolve(intervention, len(ids))
        backend.reset()
        if (end := backend.images_end(ids, intervention) + first) < len(ids):
            backend.last_row(ids[:end], self._report, intervention)

    def use_idle_time(self) -> bool:
        return self.model.backend.save_prefixes() | self.model.backend.use_idle_time()

    def start_job(self) -> None:
        self.model.backend.start_job()

    def assign_cache(self, session: Path, prompt: list[int]) -> None:
        self.model.backend.assign_prefix(session, prompt)

    def save_cache(self) -> None:
        self.model.backend.save_prefixes(is_last=True)

    def close(self) -> None:
        self.save_cache()
        self.model.close()


class FollowingRunner(LocalRunner):
    """Runs a model that its owner may change between jobs."""

    def __init__(self, current: Callable[[], LocalModel], report: Report) -> None:
        super().__init__(current(), report)
        self._current = current

    def catch_up(self) -> bool:
        # The last backend is not closed, since a generator may still be reading from it.
        before, self.model = self.model, self._current()
        self.info = self.model.info
        return self.model is not before


class _Intervened(Runner):
    def __init__(self, runner: Runner, intervention: Intervention) -> None:
        self._runner, self._intervention = runner, intervention
        self.info = runner.info.with_applied(intervention)
        self.tokenizer = runner.tokenizer

    def generate(self, requests: Sequence[Request]) -> Iterator[BeamStep | Token | Done]:
        return self._runner.generate([self._changed(request) for request in requests])

    def predict(self, request: Request, also: int | None = None) -> Prediction:
        return self._runner.predict(self._changed(request), also)

    def teacher_force(self, request: Request, tokens: list[int], origin: Origin) -> Iterator[Token]:
        return self._runner.teacher_force(self._changed(request), tokens, origin)

    def logprobs(
        self, continuations: Sequence[Continuation], intervention: Intervention = UNCHANGED
    ) -> list[float]:
        return self._runner.logprobs(continuations, self._added_to(intervention))

    def likelihoods(
        self, continuations: Sequence[Continuation], intervention: Intervention = UNCHANGED
    ) -> list[Likelihood]:
        return self._runner.likelihoods(continuations, self._added_to(intervention))

    def read_afresh(
        self, ids: list[int], first: int, intervention: Intervention = UNCHANGED
    ) -> None:
        self._runner.read_afresh(ids, first, self._added_to(intervention))

    def start_job(self) -> None:
        self._runner.start_job()

    def assign_cache(self, session: Path, prompt: list[int]) -> None:
        self._runner.assign_cache(session, prompt)

    def close(self) -> None:
        self._runner.close()

    def _changed(self, request: Request) -> Request:
        return structs.replace(request, intervention=self._added_to(request.intervention))

    def _added_to(self, other: Intervention) -> Intervention:
        own = self._intervention
        steered = other.with_steering(other.steering + own.steering)
        return steered.with_ablated(other.ablated + own.ablated)
