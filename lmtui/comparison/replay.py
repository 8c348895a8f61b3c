"""What if? One pass over an answer finds the tokens that a change would have made different.

Noise is keyed by token and place, so the draw at every place can be made again under the change.
"""

from collections.abc import Iterator
from typing import Any, Literal, Self

import msgspec
from msgspec import Struct, structs

from lmtui.backends.intervention import UNCHANGED, AblatedHead, Intervention, Steering
from lmtui.decoding.events import Candidate, Reason
from lmtui.decoding.request import Request
from lmtui.decoding.settings import Settings
from lmtui.jobs import Job, LoadedModel
from lmtui.models.options import ModelInfo, ModelOptions
from lmtui.result import Result
from lmtui.sessions.branch import Branch
from lmtui.tasks.building import Question
from lmtui.util.errors import LmtuiError

TOP = 5
"""How many of each side's likeliest tokens are listed, unless more are asked for."""

Noise = Literal["recorded", "inferred"]


class Segment(Struct, frozen=True):
    """Tokens in a row that were written in the same way."""

    tokens: list[int]
    settings: Settings = Settings()
    intervention: Intervention = UNCHANGED
    drawn: bool = False
    """Whether this model drew them with the noise of these settings' seed."""


class Answer(Struct, frozen=True):
    """An answer, with all that decided it."""

    request: Request
    """Its prompt, with the turn, the stop strings and the images. The segments have the rest."""
    segments: list[Segment]

    @property
    def tokens(self) -> list[int]:
        return [token for segment in self.segments for token in segment.tokens]

    @classmethod
    def of(cls, branch: Branch, model: ModelInfo) -> Self:
        """Returns the answer at a branch's end. Noise counts as recorded where `model` drew it."""
        session, answer = branch.session, branch.answer
        if not (answer and answer.tokens):
            raise LmtuiError("There is no answer to replay: the session ends without one.")
        segments: list[Segment] = []
        for node in answer.tokens:
            settings = Settings() if node.settings is None else session.settings[node.settings]
            drawn = session.can_redraw(node) and _is_same(session.models[node.model], model)
            segment = Segment([], settings, session.intervention_of(node), drawn)
            if not segments or structs.replace(segments[-1], tokens=[]) != segment:
                segments.append(segment)
            segments[-1].tokens.append(node.token)
        return cls(Branch(session, answer.turn.id).request(Settings()), segments)


class Change(Struct, frozen=True, kw_only=True):
    """What is to be different. All that it leaves out stays as the answer had it."""

    question: Question | None = None
    """The whole new prompt."""
    settings: dict[str, Any] = {}
    """Fields of `Settings`."""
    steering: tuple[Steering, ...] | None = None
    ablated: tuple[AblatedHead, ...] | None = None
    adapter: bool | None = None
    """Whether the model's adapter applies."""
    model: ModelOptions | None = None
    """Another model, adapter, backend or quantization. It must have the same vocabulary."""

    @classmethod
    def to(cls, settings: Settings, intervention: Intervention) -> Self:
        """Returns the change to these. Without a seed, the answer keeps its own."""
        values = {name: each for name, each in structs.asdict(settings).items() if name != "seed"}
        return cls(
            settings=values if settings.seed is None else structs.asdict(settings),
            steering=intervention.steering,
            ablated=intervention.ablated,
            adapter=intervention.adapter,
        )

    def applied_to(self, segment: Segment) -> Segment:
        typed = msgspec.convert(self.settings, Settings, str_keys=True)  # it may have been JSON
        values = {name: getattr(typed, name) for name in self.settings}
        if typed.regex or typed.json_schema or typed.choices:  # one takes the place of another
            values = {"regex": "", "json_schema": "", "choices": ()} | values
        applied = {"steering": self.steering, "ablated": self.ablated, "adapter": self.adapter}
        given: dict[str, Any] = {name: each for name, each in applied.items() if each is not None}
        return structs.replace(
            segment,
            settings=segment.settings.replace(**values),
            intervention=structs.replace(segment.intervention, **given),
        )


class ReplayedToken(Struct, frozen=True, kw_only=True, gc=False):
    """A token of the answer, before and after the change."""

    id: int
    text: str
    """Nothing yet for part of a character. An end token is spelled out."""
    p: float
    """The model's own probability of it."""
    p_vs: float
    """The same, after the change."""
    instead: int | None
    """The id that the same noise would draw here after the change, if that is another."""
    noise: Noise | None
    """`inferred` noise was sampled to be consistent with the token. None where no draw can be
    compared, so that only the probabilities tell."""
    candidates: list[Candidate]
    """The likeliest tokens of both sides, the token itself and `instead`, before the change."""
    candidates_vs: list[Candidate]
    """The same tokens in the same order, after the change."""

    @property
    def candidate(self) -> Candidate:
        return next(each for each in self.candidates if each.id == self.id)

    @property
    def replacement(self) -> Candidate | None:
        """The candidate that `instead` names."""
        return next((each for each in self.candidates_vs if each.id == self.instead), None)


class Replay(Result, frozen=True, kw_only=True):
    """An answer under a change. Each token is judged after the answer's own earlier tokens."""

    tokens: list[ReplayedToken]
    changed: int
    """How many tokens have an `instead`."""
    first: int | None
    """The place, from 0, at which a rerun parts from the answer: the first `instead`, or `ends`."""
    ends: int | None
    """The place of the first token that would not be written, if the answer would end early."""
    reason: Reason | None
    """Why it would end there."""
    logprob: float
    """The model's own log-probability of the answer, in nats."""
    logprob_vs: float
    """The same, after the change."""
    sampled_logprob: float | None
    """The answer's log-probability after the sampler. None if the sampler cuts a token of it."""
    sampled_logprob_vs: float | None
    """The same, after the change."""
    seed: int
    turn: int
    """With the seed, it keys the noise. A rerun needs both."""


class ReplayAnswer(Job[Replay], frozen=True):
    """Replays an answer of the loaded model. Its segments hold the interventions.

    The answer's logits stay with the model, so a later change of settings needs no pass.
    """

    answer: Answer
    change: Change = Change()
    top: int = TOP
    close_first: bool = False
    """Whether to close the loaded model before `change.model` loads, to make room."""

    @property
    def id_vocabulary(self) -> str:
        return self.answer.request.vocabulary

    def run(self, model: LoadedModel) -> Iterator[Replay | None]:
        from lmtui.comparison.counterfactual import replay

        yield from replay(model, self)


def _is_same(first: ModelInfo, second: ModelInfo) -> bool:
    """Returns whether two models give the same logits, but for rounding."""
    fields = ("revision", "adapter_revision", "backend", "precision")
    return all(getattr(first, name) == getattr(second, name) for name in fields)
