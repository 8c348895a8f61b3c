"""Makes each draw of an answer again, before and after a change, with the same noise."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import takewhile

import numpy as np
from msgspec import structs

from lmtui.backends.noise import gumbel
from lmtui.backends.noise_key import NoiseKey
from lmtui.backends.rows import Logits, largest
from lmtui.comparison import kept_rows
from lmtui.comparison.kept_rows import LogitsKey, rows_of
from lmtui.comparison.replay import (
    Answer,
    Change,
    Noise,
    Replay,
    ReplayAnswer,
    ReplayedToken,
    Segment,
)
from lmtui.decoding.candidates import Candidates
from lmtui.decoding.events import Reason
from lmtui.decoding.processors import StepContext
from lmtui.decoding.sampler import Distribution
from lmtui.decoding.sequence import SequenceState
from lmtui.decoding.settings import Settings
from lmtui.jobs import LoadedModel
from lmtui.result import Provenance, sha256
from lmtui.tasks.building import render
from lmtui.text.tokenizer import decode_piece
from lmtui.util.errors import LmtuiError, warn

_BETWEEN_PAUSES = 16
"""How many tokens are compared between two points at which the app can cancel."""


def replay(model: LoadedModel, job: ReplayAnswer) -> Iterator[Replay | None]:
    change = job.change
    answer = _within_limit(job.answer, model.local.backend.vocabulary)
    before = _Side(model, answer)
    with ExitStack() as stack:
        if change.model is None:
            after = _Side(model, _changed(model, answer, change))
            # Where one prompt is read under two interventions, both must round alike.
            afresh = after.reading != before.reading and after.prompt == before.prompt
            yield from before.read(model, afresh)
            yield from after.read(model, afresh)
        else:
            yield from before.read(model, afresh=True)
            if job.close_first:
                model.close()
            options = structs.replace(change.model, draft=None)
            other = stack.enter_context(LoadedModel(options, model.report))
            if not other.info.reads(model.info.vocabulary_key):
                raise LmtuiError(
                    f"{other.info.short_name} has another vocabulary than {model.info.short_name}, "
                    "so it cannot draw the same tokens. `lmtui compare --free` lets both write."
                )
            after = _Side(other, _changed(other, answer, change))
            yield from after.read(other, afresh=True)
    yield from _compare(before, after, job.top)


def draw_with_inferred_noise(
    before: Candidates, after: Candidates, token: int, key: NoiseKey
) -> int:
    """Draws from `after` with Gumbel noise that is sampled given that `token` won in `before`.

    As a race, token i finishes at E_i / p_i, where E = exp(-noise) is exponential. The winning time
    is exponential too, whoever wins, and the others finish an exponential time after it. So each
    E_i is p_i times the winning time, plus a fresh E_i for all but the winner.
    """
    places, there = before.find(after.ids)
    p = np.where(there, np.exp(before.scores[places] - np.float64(before.log_total)), 0.0)
    fresh = np.where(after.ids == token, 0.0, np.exp(-gumbel(key, after.ids)))
    winning_time = math.exp(-gumbel(key, [token])[0])
    with np.errstate(divide="ignore"):
        totals = after.scores - np.log(p * winning_time + fresh)
    return int(after.ids[totals.argmax()])


class _Side:
    """The sampler's state as it goes through the answer, before or after the change."""

    def __init__(self, model: LoadedModel, answer: Answer) -> None:
        self._tokenizer, self._info, self.request = model.tokenizer, model.info, answer.request
        self.prompt, self.tokens = answer.request.ids, answer.tokens
        backend = model.local.backend
        backend.check_length(len(self.prompt))
        if len(self.prompt) + len(self.tokens) > backend.context:
            raise LmtuiError(
                f"The prompt and the answer have {len(self.prompt) + len(self.tokens):,} tokens, "
                f"but the context holds {backend.context:,}. Shorten them, or raise --context."
            )
        self.segments: list[Segment] = []
        """The one that each token belongs to."""
        for segment in answer.segments:
            longest = min(len(self.prompt) + segment.settings.max_tokens, backend.context) - 1
            applied = segment.intervention.with_images(self.request.intervention.images)
            resolved = structs.replace(
                segment,
                settings=segment.settings.replace(seed=segment.settings.seed or 0),
                intervention=backend.resolve(applied, longest),
            )
            self.segments += [resolved] * len(segment.tokens)
        self.reading = LogitsKey(
            self.prompt, self.tokens, [each.intervention for each in self.segments]
        )
        self.info = model.info.with_applied(self.segments[-1].intervention)
        self.logprob = self.sampled_logprob = 0.0
        self.is_lost = False
        """Whether the answer has left all that this side can write, or gone past its end."""
        self._start = 0  # of the count and the constraint, which begin again after an ending
        self._sequence = self._sequence_at(0, None)

    @property
    def reason(self) -> Reason | None:
        return None if self.is_lost else self._sequence.reason

    def read(self, model: LoadedModel, afresh: bool) -> Iterator[None]:
        self._rows = rows_of(model, self.reading, afresh)
        return self._rows.fill(model)

    def go_on(self, place: int) -> None:
        """Goes on after an ending, as the user did."""
        self._start = place
        if not self.is_lost:
            self._sequence = self._sequence_at(place, self._sequence.mu)

    def enter(self, place: int) -> None:
        """Takes up the settings of the token at a place."""
        if not self.is_lost and self.segments[place].settings != self._sequence.settings:
            self._sequence = self._sequence_at(place, self._sequence.mu)

    def distribution(self, place: int) -> Distribution:
        row: Logits = self._rows[place]
        if self.is_lost:
            return Distribution(row, StepContext(Settings(), self._tokenizer, []))
        return self._sequence.apply_samplers(row)

    def add(self, token: int, distribution: Distribution) -> None:
        self.logprob += distribution.logprob(token)
        left = distribution.final
        place, is_left = left.find(token)
        logprob = min(0.0, float(left.scores[place]) - left.log_total) if is_left else -math.inf
        self.sampled_logprob += -math.inf if self.is_lost else logprob
        if not self.is_lost:
            try:
                self._sequence.add(token, float(left.p[place]) if is_left else 0.0)
            except LmtuiError:  # the constraint forbids it
                self.is_lost = True

    def key(self, place: int) -> NoiseKey:
        return NoiseKey(self.segments[place].settings.seed, self.request.turn, place)

    def _sequence_at(self, place: int, mu: float | None) -> SequenceState:
        settings = self.segments[place].settings
        earlier = (each.settings.constraint for each in self.segments[self._start : place][::-1])
        request = structs.replace(
            self.request,
            ids=self.prompt + self.tokens[:place],
            answer_start=len(self.prompt),
            settings=settings,
            spent=place - self._start,
            constrained=len(list(takewhile(settings.constraint.__eq__, earlier))),
            mu=mu,
        )
        return SequenceState(self._tokenizer, self._info, request)


def _compare(before: _Side, after: _Side, top: int) -> Iterator[Replay | None]:
    tokens: list[ReplayedToken] = []
    ends, reason, pending = None, None, b""
    for place, token in enumerate(before.tokens):
        if before.reason:
            before.go_on(place)
            after.go_on(place)
        before.enter(place)
        after.enter(place)
        if after.reason:
            ends, reason, after.is_lost = place, after.reason, True
        old, new = before.distribution(place), after.distribution(place)
        noise, instead = _redraw(before, after, old, new, place)
        shown = _listed(old, new, top, [token, instead])
        candidates, candidates_vs = old.candidates(shown), new.candidates(shown)
        own = shown.index(token)
        text, pending = decode_piece(pending, candidates[own].piece)
        tokens.append(
            ReplayedToken(
                id=token,
                text=text,
                p=candidates[own].p,
                p_vs=candidates_vs[own].p,
                instead=instead,
                noise=noise,
                candidates=candidates,
                candidates_vs=candidates_vs,
            )
        )
        before.add(token, old)
        after.add(token, new)
        if len(tokens) % _BETWEEN_PAUSES == 0:
            yield None
    marked = [place for place, each in enumerate(tokens) if each.instead is not None]
    seed = before.key(len(tokens) - 1).seed or 0
    yield Replay(
        tokens=tokens,
        changed=len(marked),
        first=marked[0] if marked else ends,
        ends=ends,
        reason=reason,
        logprob=before.logprob,
        logprob_vs=after.logprob,
        sampled_logprob=_finite(before.sampled_logprob),
        sampled_logprob_vs=_finite(after.sampled_logprob),
        seed=seed,
        turn=before.request.turn,
        provenance=Provenance.of(
            before.info,
            after.info,
            data={
                "prompt": sha256([before.prompt]),
                "prompt_vs": sha256([after.prompt]),
                "answer": sha256(before.tokens),
            },
            seeds=[seed, after.key(len(tokens) - 1).seed],
        ),
    )


def _redraw(
    before: _Side, after: _Side, old: Distribution, new: Distribution, place: int
) -> tuple[Noise | None, int | None]:
    """Returns the kind of noise at a place, and the other token that it draws after the change."""
    token, segment = before.tokens[place], before.segments[place]
    if before.is_lost or after.is_lost:
        return None, None
    if segment.settings.beams > 1 or after.segments[place].settings.beams > 1:
        return None, None
    if segment.drawn:
        drawn = new.draw()
        # A block of rows rounds otherwise than single steps did, which alone can tip a close race.
        is_other = drawn != token and drawn != old.draw()
        return "recorded", drawn if is_other else None
    if not old.final.find(token)[1]:  # no noise could have drawn it
        return None, None
    if before.key(place) == after.key(place):
        drawn = draw_with_inferred_noise(old.final, new.final, token, before.key(place))
    else:
        drawn = new.draw()
    return "inferred", drawn if drawn != token else None


def _listed(old: Distribution, new: Distribution, top: int, also: list[int | None]) -> list[int]:
    """Returns the likeliest tokens of both sides and some more, in their order before."""
    width = min(len(old.raw), len(new.raw))  # the rest is padding
    sides = (old, new) if top else ()
    best = (token for each in sides for token in largest(each.raw.scores[:width], top))
    tokens = {int(token) for token in (*best, *also) if token is not None}
    return sorted(tokens, key=lambda token: (-old.raw.scores[token], token))


def _changed(model: LoadedModel, answer: Answer, change: Change) -> Answer:
    """Returns the same tokens under the change. They keep their turn, which keys the noise."""
    request = answer.request
    if change.question:
        prompt = render(model, change.question)
        request = structs.replace(
            request,
            ids=prompt.ids,
            stop=prompt.stop,
            tools=prompt.tools,
            chat_template=prompt.chat_template,
            intervention=request.intervention.with_images(prompt.images),
        )
    request = structs.replace(request, vocabulary="")  # it has been checked
    return Answer(request, [change.applied_to(segment) for segment in answer.segments])


def _within_limit(answer: Answer, width: int) -> Answer:
    """Cuts an answer to the tokens whose rows can be kept."""
    if not (length := len(answer.tokens)):
        raise LmtuiError("The answer is empty, so there is nothing to replay.")
    if length <= (room := kept_rows.MAX_BYTES // (4 * width)):
        return answer
    warn(f"Only the first {room:,} of the answer's {length:,} tokens were replayed.")
    segments = []
    for segment in answer.segments:
        if tokens := segment.tokens[:room]:
            segments.append(structs.replace(segment, tokens=tokens))
        room -= len(tokens)
    return Answer(answer.request, segments)


def _finite(logprob: float) -> float | None:
    return logprob if math.isfinite(logprob) else None
