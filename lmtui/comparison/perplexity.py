"""How well a model predicts a text, or the assistant's turns in conversations."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from time import perf_counter
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from lmtui.backends.intervention import Intervention
from lmtui.comparison.windows import Measured, ScoringProtocol, digest, read, window_rows
from lmtui.decoding.events import Guess
from lmtui.jobs import Job, LoadedModel
from lmtui.models.options import ModelInfo
from lmtui.result import Provenance, Result
from lmtui.text.tokenizer import Tokenizer, spell_piece
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Progress, Report

if TYPE_CHECKING:
    from lmtui.backends.loading import LocalModel
    from lmtui.backends.rows import Rows


_CANDIDATES = 5
_SURPRISING = 10


class ScoredToken(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    index: int
    id: int
    text: str
    hex: str = ""
    """The token's bytes, where they are not whole characters."""
    logprob: float | None
    """None for a first token, which nothing comes before."""
    rank: int = 0
    entropy_bits: float = 0.0
    candidates: list[Guess] = []
    conversation: int = 0
    turn: int = 0
    """The conversation that it is in, and which of the assistant's turns there, from 1."""

    @property
    def piece(self) -> bytes:
        return bytes.fromhex(self.hex) or self.text.encode()


class Score(Result, frozen=True, kw_only=True):
    window: int
    """How many tokens each pass read."""
    stride: int
    """How far the window moved between passes."""
    bos: bool
    """Whether each window began with the BOS token."""
    conversations: int = 0
    turns: int = 0
    """How many conversations were scored, and how many of the assistant's turns in them."""
    model: ModelInfo
    logprob: float | None = None
    """The sum over the scored tokens, in nats. None only in a score that 0.1.0 stored."""
    perplexity: float
    bits_per_byte: float
    scored_tokens: int
    tokens_per_s: float
    surprising: list[ScoredToken] = []
    """The least likely tokens, least likely first."""
    tokens: list[ScoredToken] = []
    """The details of as many of the first tokens as were asked for."""

    @property
    def protocol(self) -> ScoringProtocol:
        return ScoringProtocol(self.window, self.stride, self.bos, self.conversations, self.turns)

    @property
    def summary(self) -> str:
        return self.protocol.summary


class ScoreText(Job[Score], frozen=True):
    """Scores a text. Each event has the totals so far, and the detailed tokens that are new."""

    text: Measured
    detail: int = 0
    """How many of the first tokens get their rank and their candidates."""
    window: int | None = None
    stride: int | None = None

    def run(self, model: LoadedModel) -> Iterator[Score]:
        return self.parts(model.local, model.report)

    def parts(self, model: LocalModel, report: Report) -> Iterator[Score]:
        """Does the work on a backend, which a comparison loads for itself."""
        detail, intervention = self.detail, self.intervention
        reading = read(model, self.text, self.window, self.stride)
        ids, protocol, total = reading.ids, reading.protocol, reading.scored
        info = model.info.with_applied(intervention)
        provenance = Provenance.of(info, data=digest(self.text))
        tally, tokenizer = Tally(model, protocol, intervention), model.tokenizer
        fresh = [unscored(tokenizer, ids[0])] if detail and protocol.skips_first else []
        done = int(protocol.skips_first)
        worst: list[ScoredToken] = []
        report(Progress("Scoring", 0, total, "tokens"))
        started = perf_counter()
        for span in reading.windows:
            for index, rows in window_rows(model, reading, span, intervention):
                own = ids[index : index + len(rows)]
                logprobs = rows.logprobs(range(len(own)), own)
                tally.add(tokenizer, own, logprobs)
                # Ranks and candidates cost as much again, so only the rows shown get them.
                floor = worst[-1].logprob if len(worst) == _SURPRISING else None
                lowest = heapq.nsmallest(_SURPRISING, range(len(own)), logprobs.__getitem__)
                places = {at for at in lowest if floor is None or logprobs[at] < floor}
                places |= set(range(min(len(own), detail - done)))
                found = [
                    structs.replace(token, conversation=span.conversation, turn=span.turn)
                    for token in _details(tokenizer, rows, done, own, sorted(places))
                ]
                done += len(own)
                worst = sorted(worst + found, key=lambda token: token.logprob or 0.0)[:_SURPRISING]
                fresh += [token for token in found if token.index < detail]
                tally.seconds = perf_counter() - started
                report(Progress("Scoring", min(done, total), total, "tokens"))
                yield structs.replace(
                    tally.total(), surprising=worst, tokens=fresh, provenance=provenance
                )
                fresh = []


def whole_score(parts: Iterable[Score | None]) -> Score:
    """Joins the events of `ScoreText` into one score, with all the detailed tokens."""
    tokens: list[ScoredToken] = []
    for part in filter(None, parts):
        tokens += part.tokens
    return structs.replace(part, tokens=tokens)


def perplexity(logprobs: Sequence[float]) -> float:
    return math.exp(-math.fsum(logprobs) / len(logprobs))


class Tally:
    """Running totals, in which every token weighs the same."""

    def __init__(
        self, model: LocalModel, protocol: ScoringProtocol, intervention: Intervention
    ) -> None:
        self.seconds = 0.0
        self.intervention = intervention
        self._info, self._protocol = model.info.with_applied(intervention), protocol
        self._logprob, self._tokens, self._bytes = 0.0, 0, 0

    def add(self, tokenizer: Tokenizer, tokens: list[int], logprobs: list[float]) -> None:
        if any(map(math.isnan, logprobs)):
            raise LmtuiError("The model's logits are not numbers. Try --dtype float32.")
        self._logprob += math.fsum(logprobs)
        self._tokens += len(tokens)
        if self._protocol.conversations:  # each model spells its end of turn in its own way
            tokens = [token for token in tokens if token not in tokenizer.special_ids]
        self._bytes += len(tokenizer.join(tokens))

    def total(self) -> Score:
        return Score(
            **structs.asdict(self._protocol),
            model=self._info,
            logprob=self._logprob,
            perplexity=perplexity([self._logprob / self._tokens]),
            bits_per_byte=-self._logprob / math.log(2) / max(self._bytes, 1),
            scored_tokens=self._tokens,
            tokens_per_s=self._tokens / self.seconds,
        )


def unscored(tokenizer: Tokenizer, token: int) -> ScoredToken:
    text, hex = spell_piece(tokenizer.piece(token))
    return ScoredToken(index=0, id=token, text=text, hex=hex, logprob=None)


def _details(
    tokenizer: Tokenizer, rows: Rows, index: int, ids: list[int], places: list[int]
) -> list[ScoredToken]:
    if not places:
        return []
    summary = rows.summary(places, [ids[at] for at in places], _CANDIDATES)
    tokens = []
    for at, logprob, rank, entropy, best, values in zip(places, *summary, strict=True):
        pairs = zip(best, values, strict=True)
        token = structs.replace(
            unscored(tokenizer, ids[at]),
            index=index + at,
            logprob=logprob,
            rank=rank,
            entropy_bits=entropy / math.log(2),
            candidates=[Guess(each, tokenizer.decode([each]), math.exp(v)) for each, v in pairs],
        )
        tokens.append(token)
    return tokens
