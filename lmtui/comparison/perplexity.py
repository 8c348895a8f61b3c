"""How well a model predicts a text."""

import heapq
import math
from collections.abc import Iterator, Sequence
from time import perf_counter

from msgspec import structs

from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.backends.loading import LocalModel
from lmtui.backends.rows import Rows
from lmtui.comparison.results import Guess, Score, ScoredToken, ScoringProtocol
from lmtui.comparison.windows import choose_protocol, encode_text, window_rows, windows
from lmtui.result import Provenance, measured, sha256
from lmtui.text.tokenizer import Tokenizer, spell_piece
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Progress, Report

_CANDIDATES = 5
_SURPRISING = 10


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
        self._bytes += len(tokenizer.join(tokens))

    def total(self) -> Score:
        return Score(
            **structs.asdict(self._protocol),
            model=self._info,
            perplexity=perplexity([self._logprob / self._tokens]),
            bits_per_byte=-self._logprob / math.log(2) / max(self._bytes, 1),
            scored_tokens=self._tokens,
            tokens_per_s=self._tokens / self.seconds,
        )


def score(
    model: LocalModel,
    text: str,
    window: int | None,
    stride: int | None,
    detail: int,
    report: Report,
    intervention: Intervention = UNCHANGED,
) -> Score:
    tokens: list[ScoredToken] = []
    for part in score_in_parts(model, text, window, stride, detail, report, intervention):
        tokens += part.tokens
    return structs.replace(part, tokens=tokens)


def score_in_parts(
    model: LocalModel,
    text: str,
    window: int | None,
    stride: int | None,
    detail: int,
    report: Report,
    intervention: Intervention = UNCHANGED,
) -> Iterator[Score]:
    """The totals so far, each time with those of the first `detail` tokens that are new."""
    info = model.info.with_applied(intervention)
    parts = _parts(
        model, text, choose_protocol(model, window, stride), detail, report, intervention
    )
    return measured(parts, Provenance.of(info, data={"text": sha256(text)}))


def _parts(
    model: LocalModel,
    text: str,
    protocol: ScoringProtocol,
    detail: int,
    report: Report,
    intervention: Intervention,
) -> Iterator[Score]:
    ids = encode_text(model, text)
    tally, tokenizer = Tally(model, protocol, intervention), model.tokenizer
    fresh = [] if protocol.bos or not detail else [unscored(tokenizer, ids[0])]
    worst: list[ScoredToken] = []
    report(Progress("Scoring", 0, len(ids), "tokens"))
    started = perf_counter()
    for span in windows(len(ids), protocol):
        for index, rows in window_rows(model, ids, span, tokenizer.start_ids, intervention):
            own = ids[index : index + len(rows)]
            logprobs = rows.logprobs(range(len(own)), own)
            tally.add(tokenizer, own, logprobs)
            # Ranks and candidates cost as much again, so only the rows that are shown get them.
            floor = worst[-1].logprob if len(worst) == _SURPRISING else None
            lowest = heapq.nsmallest(_SURPRISING, range(len(own)), logprobs.__getitem__)
            places = {at for at in lowest if floor is None or logprobs[at] < floor}
            places |= set(range(min(len(own), detail - index)))
            found = _details(tokenizer, rows, index, own, sorted(places))
            worst = sorted(worst + found, key=lambda token: token.logprob or 0.0)[:_SURPRISING]
            fresh += [token for token in found if token.index < detail]
            tally.seconds = perf_counter() - started
            report(Progress("Scoring", index + len(own), len(ids), "tokens"))
            yield structs.replace(tally.total(), surprising=worst, tokens=fresh)
            fresh = []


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
