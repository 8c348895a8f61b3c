"""The jobs that write tokens and ask about their distributions."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from lmtui.decoding.events import (
    BeamStep,
    Candidate,
    Done,
    Explanation,
    Origin,
    Prediction,
    Token,
)
from lmtui.decoding.request import Request
from lmtui.jobs import Job, LoadedModel
from lmtui.util.errors import LmtuiError

if TYPE_CHECKING:
    from lmtui.decoding.runner import Likelihood, Runner

_NAP = 0.02
_SEARCH_RESULTS = 50


class Detokenize(Job[list[bytes]], frozen=True):
    ids: list[int]
    vocabulary: str = ""

    def run(self, model: LoadedModel) -> Iterator[list[bytes]]:
        yield [model.tokenizer.piece(token) for token in self.ids]


class Generate(Job[Token | BeamStep | Done], frozen=True):
    requests: list[Request]
    limit: int | None = None
    """Pause each request after this many tokens. One that is paused sends no `Done`."""
    pace: float = 0.0
    """The fewest seconds between tokens."""
    session: str = ""
    """The file of the session that this goes on with. A long text's cache is saved for it."""

    def run(self, model: LoadedModel) -> Iterator[Token | BeamStep | Done | None]:
        due = time.monotonic()
        runner = model.runner
        try:
            for event in _generate(runner, self.requests, self.limit):
                while not isinstance(event, Done) and (wait := due - time.monotonic()) > 0:
                    time.sleep(min(wait, _NAP))
                    yield None
                due = time.monotonic() + self.pace
                yield event
        finally:  # a pause cancels the job
            if self.session:
                runner.assign_cache(Path(self.session), self.requests[0].ids)


class TeacherForce(Job[Token], frozen=True):
    """Adds the given tokens, then the given text, each token with its candidates."""

    request: Request
    origin: Origin
    tokens: list[int] = []
    text: str = ""

    def run(self, model: LoadedModel) -> Iterator[Token]:
        typed = model.tokenizer.encode_continuation(self.text) if self.text else []
        yield from model.runner.teacher_force(self.request, self.tokens + typed, self.origin)


class TeacherForceMany(Job[Token], frozen=True):
    """Adds several continuations of one request. A token's `sample` says which it belongs to."""

    request: Request
    origin: Origin
    continuations: list[list[int]]

    def run(self, model: LoadedModel) -> Iterator[Token]:
        yield from model.runner.teacher_force_many(self.request, self.continuations, self.origin)


class Predict(Job[Prediction], frozen=True):
    request: Request
    also: int | None = None

    def run(self, model: LoadedModel) -> Iterator[Prediction]:
        yield model.runner.predict(self.request, self.also)


class ScoreContinuations(Job[list["Likelihood"]], frozen=True):
    continuations: list[tuple[list[int], int]]
    """Ids, and how many of them are given."""

    def run(self, model: LoadedModel) -> Iterator[list["Likelihood"]]:
        from lmtui.decoding.likelihoods import score_all

        for number, (ids, _) in enumerate(self.continuations, 1):
            if len(ids) - 1 > model.info.context:  # the last token is never read
                raise LmtuiError(
                    f"Pair {number} has {len(ids):,} tokens, but the context holds "
                    f"{model.info.context:,}. Shorten it, or load the model with a longer context."
                )
        yield score_all(model.runner, self.continuations, model.report)


class SearchBeams(Job[BeamStep], frozen=True):
    request: Request

    def run(self, model: LoadedModel) -> Iterator[BeamStep]:
        from lmtui.decoding import beams

        yield from beams.search(model.local, self.request, model.report)


class SearchVocabulary(Job[list[Candidate]], frozen=True):
    request: Request
    query: str

    def run(self, model: LoadedModel) -> Iterator[list[Candidate]]:
        from lmtui.decoding import queries

        distribution = queries.next_distribution(model.local, self.request, model.report)
        yield queries.search_vocabulary(model.local, distribution, self.query, _SEARCH_RESULTS)


class Explain(Job[Explanation], frozen=True):
    request: Request
    token: int

    def run(self, model: LoadedModel) -> Iterator[Explanation]:
        from lmtui.decoding import queries

        yield queries.next_distribution(model.local, self.request, model.report).explain(
            self.token, 12
        )


class TryIntervention(Job[bool], frozen=True):
    """Applies the intervention, and fails if the model cannot run under it."""

    def run(self, model: LoadedModel) -> Iterator[bool]:
        model.local.backend.apply(self.intervention)
        yield True


def _generate(
    runner: "Runner", requests: list[Request], limit: int | None
) -> Iterator[Token | BeamStep | Done]:
    """Generates, and pauses at `limit`. A pause is a lower `max_tokens`, which frees its place in
    the batch, but is no ending."""
    requests, paused = list(requests), set()
    for sample, request in enumerate(requests):
        if limit is not None and request.spent + limit < request.settings.max_tokens:
            settings = request.settings.replace(max_tokens=request.spent + limit)
            requests[sample] = structs.replace(request, settings=settings)
            paused.add(sample)
    for event in runner.generate(requests):
        if event.sample not in paused:
            yield event
        elif isinstance(event, Token) and event.finish == "max_tokens":
            yield structs.replace(event, finish=None)
        elif not isinstance(event, Done) or event.reason != "max_tokens":
            yield event
