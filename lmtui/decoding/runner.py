"""What features ask of a model, whether it runs here or behind a server."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from lmtui.backends.loading import Loaded
from lmtui.decoding import beams, generation, inquiry
from lmtui.decoding.answer import Answer
from lmtui.decoding.events import BeamStep, Done, Draft, Origin, Prediction, Token
from lmtui.decoding.settings import Settings
from lmtui.models.options import ModelInfo
from lmtui.progress import Report
from lmtui.text.tokenizer import Tokenizer, common_prefix

Continuation = tuple[list[int], int]
"""Ids, and how many of them are given. The rest are scored."""


class Runner(ABC):
    info: ModelInfo
    tokenizer: Tokenizer

    @abstractmethod
    def resume(
        self, draft: Draft, settings: Settings, top: int
    ) -> Iterator[BeamStep | Token | Done]:
        """Go on from any ids. A beam search also reports each of its steps."""

    @abstractmethod
    def predict(
        self, draft: Draft, settings: Settings, top: int, also: int | None = None
    ) -> Prediction:
        """The distribution after any ids. It lists the token `also`, whatever its rank."""

    @abstractmethod
    def follow(
        self, draft: Draft, settings: Settings, tokens: list[int], origin: Origin, top: int
    ) -> Iterator[Token]:
        """Go on with given tokens, each with the distribution at its place."""

    @abstractmethod
    def logprobs(self, continuations: Sequence[Continuation]) -> list[float]:
        """The log-probability of each, summed over its scored tokens."""

    @abstractmethod
    def close(self) -> None: ...

    def complete(self, drafts: Sequence[Draft], settings: Settings) -> list[Done]:
        """The end of each draft's answer."""
        return [self._ending(draft, settings) for draft in drafts]

    def _ending(self, draft: Draft, settings: Settings) -> Done:
        return next(each for each in self.resume(draft, settings, 1) if isinstance(each, Done))


class LocalRunner(Runner):
    def __init__(self, model: Loaded, report: Report) -> None:
        self.model, self.info, self.tokenizer = model, model.info, model.tokenizer
        self._report = report

    def resume(
        self, draft: Draft, settings: Settings, top: int
    ) -> Iterator[BeamStep | Token | Done]:
        run = beams.generate_by_beams if settings.beams > 1 else generation.generate
        return run(self.model, draft, settings, top, self._report)

    def predict(
        self, draft: Draft, settings: Settings, top: int, also: int | None = None
    ) -> Prediction:
        return inquiry.weigh(self.model, draft, settings, self._report).predict(top, also)

    def follow(
        self, draft: Draft, settings: Settings, tokens: list[int], origin: Origin, top: int
    ) -> Iterator[Token]:
        answer = Answer(self.tokenizer, self.info.context, draft, settings)
        return generation.follow(self.model, answer, tokens, origin, top, self._report)

    def logprobs(self, continuations: Sequence[Continuation]) -> list[float]:
        """What they all share is read once, and the rest is packed into few passes."""
        first = continuations[0][0]
        shared = min(min(common_prefix(first, ids), given - 1) for ids, given in continuations)
        picks = [
            (ids[shared:at], ids[at])
            for ids, given in continuations
            for at in range(given, len(ids))
        ]
        values = iter(self.model.backend.logprobs_after(first[:shared], picks, self._report))
        return [sum(next(values) for _ in ids[given:]) for ids, given in continuations]

    def close(self) -> None:
        self.model.backend.close()
        if self.model.drafter:
            self.model.drafter.close()
