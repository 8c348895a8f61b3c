"""One sampler for every backend, over the full row of logits."""

import math
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from lmtui.backends.noise import gumbel, winner
from lmtui.backends.rows import largest
from lmtui.decoding.candidates import Candidates, Floats, Ints, Mask
from lmtui.decoding.custom import LogitsProcessor, apply_processors
from lmtui.decoding.events import Candidate, Entrant, Explanation, Prediction, Stage
from lmtui.decoding.processors import GREEDY_BELOW, PROCESSORS, StepContext
from lmtui.text.tokenizer import spell_piece
from lmtui.util.errors import LmtuiError

_IMPOSSIBLE = np.float32(-1e30)
"""Stands in for minus infinity, which would turn the entropy into NaN."""


class Distribution:
    """A row of logits, and what each step of the sampler made of it."""

    def __init__(
        self,
        row: Floats,
        at: StepContext,
        allowed: Mask | None = None,
        steps: Iterable[str] | None = None,
        processors: Sequence[LogitsProcessor] = (),
    ) -> None:
        self._at = at
        self.raw = self.final = raw_candidates(row)
        self._stages: list[tuple[str, Candidates]] = []
        if self.raw.scores is not row:
            self._add("model", self.final.keep(np.isfinite(row)))
        if len(row) > at.tokenizer.size:
            end = np.searchsorted(self.final.ids, at.tokenizer.size)
            self._add("padding", Candidates(self.final.ids[:end], self.final.scores[:end]))
        if at.settings.ban:
            self._add("ban", self.final.without(at.settings.ban))
        self._forbidden = None
        if allowed is not None:
            self._forbidden = float(self.raw.p[: len(allowed)][~allowed].sum())
            self._add("constraint", self.final.keep(allowed[self.final.ids]))
        if processors:
            self._add("processor", apply_processors(processors, self.final, at.ids, len(row)))
        for name in at.settings.steps if steps is None else steps:
            is_greedy = name == "temperature" and at.settings.temperature < GREEDY_BELOW
            self._add("greedy" if is_greedy else name, PROCESSORS[name](self.final, at))

    def draw(self) -> int:
        """Returns the token whose logit, after the sampler, is the highest once its noise is
        added."""
        left = self.final
        return int(left.ids[winner(self._at.key, left.ids, left.p, left.top)])

    def logprob(self, token: int) -> float:
        return min(0.0, float(self.raw.scores[token]) - self.raw.log_total)

    def predict(self, top: int, also: int | None = None) -> Prediction:
        tokens = largest(self.raw.scores, top).tolist()
        ranks = list(range(1, len(tokens) + 1))
        if also is not None and also not in tokens:
            tokens, ranks = [*tokens, also], [*ranks, self._rank(also)]
        candidates = self.candidates(tokens, ranks)
        return Prediction(
            entropy_bits=self.raw.entropy / math.log(2),
            rest=max(0.0, 1 - sum(candidate.p for candidate in candidates)),
            vocabulary=len(self.raw),
            kept=len(self.final),
            constraint_cut=self._forbidden,
            candidates=candidates,
        )

    def candidates(self, tokens: Sequence[int], ranks: Sequence[int] = ()) -> list[Candidate]:
        ids = np.array(tokens, np.intp)
        cut_by = np.full(len(ids), None)
        for name, left in reversed(self._stages):
            cut_by[~left.find(ids)[1]] = name
        ranks = ranks or [self._rank(token) for token in tokens]
        raw, sampled = self.raw.p[ids].tolist(), _share(self.final, ids).tolist()
        result = []
        for at, token in enumerate(tokens):
            text, hex = spell_piece(self._at.tokenizer.piece(token))
            result.append(Candidate(token, text, raw[at], sampled[at], cut_by[at], ranks[at], hex))
        return result

    def explain(self, token: int, top: int) -> Explanation:
        """Explains the draw. The race lists `token`, the `top` likeliest tokens and the `top` first
        to finish."""
        stages = [
            Stage(name, len(left), float(self.raw.p[left.ids].sum()), float(_share(left, token)))
            for name, left in [("model", self.raw), *self._stages]
        ]
        left, key = self.final, self._at.key
        logprobs, noise = left.scores - np.float64(left.log_total), gumbel(key, left.ids)
        totals = logprobs + noise
        shown = {*largest(left.scores, top), *largest(totals, top), *np.where(left.ids == token)[0]}
        places = sorted(shown, key=lambda at: -totals[at])
        race = [
            Entrant(candidate, float(logprobs[at]), float(noise[at]))
            for at, candidate in zip(
                places, self.candidates(left.ids[places].tolist()), strict=True
            )
        ]
        return Explanation(stages=stages, key=key, race=race)

    def _add(self, name: str, left: Candidates) -> None:
        if not len(left):
            raise LmtuiError(f"No token is left after the {name} step. Loosen the settings.")
        if left is not self.final:
            self._stages.append((name, left))
            self.final = left

    def _rank(self, token: int) -> int:
        scores = self.raw.scores
        ahead = np.count_nonzero(scores[:token] >= scores[token])
        return int(ahead + np.count_nonzero(scores[token:] > scores[token])) + 1


def raw_candidates(row: Floats) -> Candidates:
    left = Candidates(_all_ids(len(row)), row)
    if not math.isfinite(row[left.top]):
        raise LmtuiError(
            "The model's logits are not numbers (NaN or infinity). Its dtype may have overflowed: "
            "try --dtype bfloat16 or float32, or a larger --quant."
        )
    return left if row.min() > -np.inf else Candidates(left.ids, np.maximum(row, _IMPOSSIBLE))


def _share(left: Candidates, tokens: Ints | int) -> Floats:
    places, there = left.find(tokens)
    return np.where(there, left.p[places], np.float32(0))


@cache
def _all_ids(size: int) -> Ints:
    return np.arange(size)
