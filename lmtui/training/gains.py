"""A tuned model beside its base: what each token of their answers has gained or lost."""

from collections.abc import Iterable

from lmtui.backends.loading import for_a_while
from lmtui.decoding.events import Token
from lmtui.decoding.request import Request
from lmtui.decoding.runner import LocalRunner
from lmtui.decoding.settings import Settings
from lmtui.models.options import ModelOptions
from lmtui.result import Provenance, sha256
from lmtui.tasks.building import Question, build_prompt
from lmtui.text.tokenizer import same_vocabulary, vocabulary
from lmtui.training.base_model import base_of
from lmtui.training.results import Gain, Gains
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Progress, Report


def gains(
    question: Question,
    tuned: ModelOptions,
    base: ModelOptions | None,
    settings: Settings,
    report: Report,
) -> Gains:
    """Has both models answer with the same noise, and score both answers. They load in turn."""
    if tuned.backend == "auto" and not tuned.quant and not tuned.is_gguf:
        tuned = tuned.on("torch")  # rounding the weights would move tokens more than tuning has
    base = base.on(tuned.backend) if base else base_of(tuned, report)
    settings = settings.replace(beams=1).seeded()
    with for_a_while(base, report) as model:
        base_info, pieces = model.info, vocabulary(model.tokenizer)
        prompt = build_prompt(model.tokenizer, question)
        request = Request.after(prompt.ids, settings, top=1, stop=prompt.stop)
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
    return Gains(
        prompt=question.text,
        base_model=base_info.short_name,
        tuned_model=tuned_info.short_name,
        provenance=Provenance.of(
            base_info, tuned_info, data={"prompt": sha256(question.text)}, seeds=[settings.seed]
        ),
        seed=settings.seed,
        base=[
            Gain(t.id, _text(t), _logprob(t), now) for t, now in zip(by_base, after, strict=True)
        ],
        tuned=[
            Gain(t.id, _text(t), was, _logprob(t)) for t, was in zip(by_tuned, before, strict=True)
        ],
    )


def _tokens(events: Iterable[object]) -> list[Token]:
    return [each for each in events if isinstance(each, Token)]


def _scores(runner: LocalRunner, request: Request, tokens: list[Token]) -> list[float]:
    forced = runner.teacher_force(request, [each.id for each in tokens], "prompt")
    return list(map(_logprob, forced))


def _logprob(token: Token) -> float:
    assert token.logprob is not None  # only a server leaves it out
    return token.logprob


def _text(token: Token) -> str:
    """The end token is spelled out, since stopping sooner may be what was learned."""
    return token.candidate.text if token.finish == "end" else token.text
