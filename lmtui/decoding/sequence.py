"""One request's sequence as it grows, a token at a time, and the rules that end it."""

import copy
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from lmtui.backends.ids import GrowingIds
from lmtui.decoding.calls import call_marker, with_message
from lmtui.decoding.candidates import Floats, Mask
from lmtui.decoding.events import Candidate, Done, Reason
from lmtui.decoding.processors import StepContext, next_mu
from lmtui.decoding.request import Request
from lmtui.decoding.sampler import Distribution
from lmtui.decoding.settings import PARAMETERS
from lmtui.decoding.thoughts import Thoughts
from lmtui.models.options import ModelInfo
from lmtui.text.replies import possible_start
from lmtui.text.thinking import opens_thinking, split_thinking
from lmtui.text.tokenizer import Tokenizer, decode_piece, leftover
from lmtui.util.errors import LmtuiError

if TYPE_CHECKING:
    from lmtui.decoding.constraints import Constraint


class SequenceState:
    """The state of one answer. It is rebuilt from a request alone, so a pause or a rewind loses
    nothing."""

    def __init__(self, tokenizer: Tokenizer, model: ModelInfo, request: Request) -> None:
        model.check_reads(request.vocabulary)
        self.tokenizer = tokenizer
        self.model = model
        self.request = request
        self.settings = settings = request.settings
        are_common = all(PARAMETERS[name].on_device for name in settings.changed())
        self._suits_device = are_common and not request.processors
        self.ids = GrowingIds(request.ids)
        self.mu = request.mu
        self.text = ""
        """What has been released since the request."""
        self.trim = 0
        self.candidates: dict[int, list[Candidate]] = {}
        """Those of each token, by its place in `ids`. They are kept only if tools are offered."""
        self._spent = request.spent
        self._stops = (*settings.stop, *request.stop)
        written, self._pending = decode_piece(b"", tokenizer.join(self.ids[request.answer_start :]))
        self._held = possible_start(written, self._stops)
        for token in (*settings.ban, *settings.bias):
            if not 0 <= token < tokenizer.size:
                raise LmtuiError(
                    f"There is no token {token} to ban or bias: "
                    f"this model's ids run from 0 to {tokenizer.size - 1:,}."
                )
        self._constraint: Constraint | None = None
        if any(settings.constraint):
            from lmtui.decoding import constraints

            self._constraint = constraints.Constraint(tokenizer, request)
        self._thoughts = Thoughts(tokenizer, self.ids, request.answer_start)
        self._thoughts_cut = False
        self._call_marker = call_marker(tokenizer, request)
        self.reason: Reason | None = self._limit()

    @property
    def has_common_settings(self) -> bool:
        """Whether a GPU can do all the sampling of its next token."""
        return self._suits_device and not self._thoughts.are_past(self.settings.thinking_tokens)

    @property
    def position(self) -> StepContext:
        turn, start = self.request.turn, self.request.answer_start
        return StepContext(self.settings, self.tokenizer, self.ids, self.mu, turn, start)

    @property
    def room(self) -> int:
        """How many more tokens it may have."""
        return min(self.model.context - len(self.ids), self.settings.max_tokens - self._spent)

    def apply_samplers(self, row: Floats, steps: Iterable[str] | None = None) -> Distribution:
        """Returns the distribution of the next token. It is valid until that token is added."""
        return Distribution(row, self.position, self._allowed(), steps, self.request.processors)

    def add(self, token: int, p_sampled: float | None = None) -> str:
        """Adds a token, and returns the text that it releases."""
        if self._constraint:
            self._constraint.accept(token)
        self._thoughts_cut |= self._thoughts.are_past(self.settings.thinking_tokens)
        self._thoughts.add(token)
        self.mu = next_mu(self.position, p_sampled or 0.0)
        self.ids.append(token)
        self._spent += 1
        is_end = token in self.tokenizer.end_ids
        fresh, self._pending = decode_piece(
            self._pending, b"" if is_end else self.tokenizer.piece(token)
        )
        text = self._held + fresh
        safe, stopped = scan_for_stops(text, self._stops)
        if stopped:
            self.reason = "stop"
        else:
            self.reason = "end" if is_end else self._limit()
        self.trim = len(text) - safe if stopped else 0
        released, self._held = text[:safe], text[safe:]
        if self.reason:
            released += "" if stopped else self._held + leftover(self._pending)
            self._held = ""
        self.text += released
        return released

    def end(self, reason: Reason) -> str:
        """Ends it with no token, as some servers do. Returns the text that was held back."""
        released = self._held + leftover(self._pending)
        self.reason, self._held, self._pending = reason, "", b""
        self.text += released
        return released

    def finish(self, times: Sequence[float]) -> Done:
        """Returns the answer's `Done`. `times` are the seconds that each token took."""
        assert self.reason is not None and self.settings.seed is not None
        request, decode = self.request, self.tokenizer.decode
        opened = opens_thinking(decode(request.ids[: request.answer_start][-16:]))
        whole = decode(request.ids[request.answer_start :]) + self.text
        thinking, answer = split_thinking(whole, opened)
        timed = times[1:] or times  # the first token waited for the prefill
        done = Done(
            text=self.text,
            reason=self.reason,
            tokens=len(self.ids) - len(request.ids),
            tokens_per_s=len(timed) / sum(timed) if timed else 0.0,
            seed=self.settings.seed,
            turn=request.turn,
            thinking=thinking,
            answer=None if thinking is None else answer,
            thoughts_cut=self._thoughts_cut,
        )
        return with_message(done, self, whole, opened)

    def copy(self) -> Self:
        copied = copy.copy(self)
        copied.ids, copied.candidates = GrowingIds(self.ids), dict(self.candidates)
        copied._constraint = self._constraint.copy() if self._constraint else None
        copied._thoughts = copy.copy(self._thoughts)
        return copied

    def _allowed(self) -> Mask | None:
        if self._thoughts.are_past(self.settings.thinking_tokens):
            closer: Mask = np.arange(self.tokenizer.size) == self._thoughts.next_to_close(self.ids)
            if not self._constraint or (self._constraint.allowed() & closer).any():
                return closer
        if self._constraint:
            return self._constraint.allowed()
        if self._call_marker is not None:
            return np.not_equal(np.arange(self.tokenizer.size), self._call_marker)
        return None

    def _limit(self) -> Reason | None:
        if self._constraint and self._constraint.is_complete:
            return "constraint"
        if len(self.ids) >= self.model.context:
            return "context_full"
        return "max_tokens" if self._spent >= self.settings.max_tokens else None


def scan_for_stops(text: str, stops: Sequence[str]) -> tuple[int, bool]:
    """Returns how much of `text` is certainly before any stop string, and whether one was found."""
    if found := [at for stop in stops if (at := text.find(stop)) >= 0]:
        return min(found), True
    return len(text) - len(possible_start(text, stops)), False
