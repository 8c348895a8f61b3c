"""A tuned model beside its base: what each token of their answers has gained or lost."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from msgspec import structs

from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.decoding.events import Token
from lmtui.decoding.request import Request
from lmtui.decoding.settings import Settings
from lmtui.jobs import StandaloneJob
from lmtui.models.options import ModelOptions
from lmtui.result import Provenance, sha256
from lmtui.tasks.building import Question, build_prompt
from lmtui.text.tokenizer import same_vocabulary, vocabulary
from lmtui.training.results import Gain, Gains
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Progress, Report

if TYPE_CHECKING:
    from lmtui.decoding.runner import Runner


class MeasureGains(StandaloneJob[Gains], frozen=True):
    """Has both models answer with the same noise, and score both answers. They load in turn."""

    question: Question
    tuned: ModelOptions
    settings: Settings = Settings()
    base: ModelOptions | None = None
    """By default, the model that `tuned` was made from."""
    intervention: Intervention = UNCHANGED
    """It applies to both models."""

    def run(self, report: Report) -> Iterator[Gains]:
        from lmtui.backends.loading import for_a_while
        from lmtui.decoding.runner import LocalRunner

        question, (base, tuned) = self.question, self._models(report)
        settings = self.settings.replace(beams=1).seeded()
        with for_a_while(base, report) as model:
            base_info, pieces = model.info, vocabulary(model.tokenizer)
            vision = model.backend.require_vision() if question.all_images else None
            prompt = build_prompt(model.tokenizer, question, vision)
            intervention = self.intervention.with_images(prompt.images)
            request = Request.after(
                prompt.ids,
                settings,
                top=1,
                stop=prompt.stop,
                tools=prompt.tools,
                chat_template=prompt.chat_template,
                intervention=intervention,
            )
            report(Progress("The base model writes"))
            by_base = _tokens(LocalRunner(model, report).generate([request]))
        with for_a_while(tuned, report) as model:
            if not same_vocabulary(pieces, vocabulary(model.tokenizer)):
                raise LmtuiError(
                    f"{tuned.model} has other tokens than {base.model}. Name its own base."
                )
            runner, tuned_info = LocalRunner(model, report), model.info
            report(Progress("The tuned model writes"))
            by_tuned = _tokens(runner.generate([request]))
            after = _scores(runner, request, by_base)
        with for_a_while(base, report) as model:
            before = _scores(LocalRunner(model, report), request, by_tuned)
        assert settings.seed is not None
        asked = prompt.text if question.conversation else question.text
        yield Gains(
            prompt=question.text or prompt.message,
            base_model=base_info.short_name,
            tuned_model=tuned_info.short_name,
            provenance=Provenance.of(
                base_info.with_applied(self.intervention),
                tuned_info.with_applied(self.intervention),
                data={"prompt": sha256(asked)},
                seeds=[settings.seed],
            ),
            seed=settings.seed,
            base=[
                Gain(t.id, _text(t), _logprob(t), now)
                for t, now in zip(by_base, after, strict=True)
            ],
            tuned=[
                Gain(t.id, _text(t), was, _logprob(t))
                for t, was in zip(by_tuned, before, strict=True)
            ],
        )

    def _models(self, report: Report) -> tuple[ModelOptions, ModelOptions]:
        """Returns the base and the tuned model, on one backend."""
        from lmtui.backends.loading import lent_model
        from lmtui.training.base_model import base_of, with_its_base

        tuned, vision = with_its_base(self.tuned, report), bool(self.question.all_images)
        if lent := lent_model(self.tuned):
            tuned = tuned.on(lent.info.backend)
        elif tuned.backend == "auto" and not tuned.quant and not tuned.is_gguf:
            tuned = tuned.on("torch")  # rounding the weights would move tokens more than tuning has
        base = self.base.on(tuned.backend) if self.base else base_of(tuned, report)
        base, tuned = structs.replace(base, vision=vision), structs.replace(tuned, vision=vision)
        # One that is loaded already runs as it is.
        if self.base and lent_model(self.base):
            base = self.base
        return base, self.tuned if lent else tuned


def _tokens(events: Iterable[object]) -> list[Token]:
    return [each for each in events if isinstance(each, Token)]


def _scores(runner: "Runner", request: Request, tokens: list[Token]) -> list[float]:
    forced = runner.teacher_force(request, [each.id for each in tokens], "prompt")
    return list(map(_logprob, forced))


def _logprob(token: Token) -> float:
    assert token.logprob is not None  # only a server leaves it out
    return token.logprob


def _text(token: Token) -> str:
    """Returns a token's text. The end token is spelled out, since stopping sooner may be what was
    learned."""
    return token.candidate.text if token.finish == "end" else token.text
