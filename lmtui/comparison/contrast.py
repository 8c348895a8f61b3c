"""A given text beside what each way of decoding makes of its opening."""

from collections.abc import Iterator

from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.backends.loading import LocalModel
from lmtui.comparison.perplexity import perplexity
from lmtui.comparison.results import Continuation
from lmtui.comparison.windows import encode_text
from lmtui.decoding.events import BeamStep, Token
from lmtui.decoding.request import Request
from lmtui.decoding.runner import LocalRunner, Runner
from lmtui.decoding.settings import Settings
from lmtui.result import Provenance, measured, sha256
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Progress, Report

_OPENING = 32
_LENGTH = 80
_WAYS = {
    "greedy": Settings(temperature=0.0),
    "4 beams": Settings(beams=4),
    "top-p 0.95": Settings(top_p=0.95),
}


def contrast(
    model: LocalModel, text: str, seed: int, report: Report, intervention: Intervention = UNCHANGED
) -> Iterator[Continuation]:
    """The text's own rest, then three as long: the model is not allowed to end."""
    runner = LocalRunner(model, report).with_intervention(intervention)
    provenance = Provenance.of(runner.info, data={"text": sha256(text)}, seeds=[seed])
    return measured(_continuations(model, runner, text, seed, report), provenance)


def _continuations(
    model: LocalModel, runner: Runner, text: str, seed: int, report: Report
) -> Iterator[Continuation]:
    tokenizer = model.tokenizer
    ids = encode_text(model, text[:10_000])[: model.info.context - 1]
    if len(ids) < 12:
        raise LmtuiError("The text is too short to have an opening and a rest. Give 12 tokens.")
    cut = min(_OPENING, len(ids) // 3)
    opening, rest = tokenizer.start_ids + ids[:cut], ids[cut : cut + _LENGTH]

    def describe(source: str, tokens: list[Token]) -> Continuation:
        return Continuation(
            source=source,
            opening=tokenizer.decode(ids[:cut]),
            text=tokenizer.decode(token.id for token in tokens),
            p=[token.p or 0.0 for token in tokens],
            perplexity=perplexity([token.logprob or 0.0 for token in tokens]),
            repetition=repetition([token.id for token in tokens]),
            tokens=[token.text for token in tokens],
        )

    yield describe(
        "given text", list(runner.teacher_force(Request.after(opening, top=1), rest, "prompt"))
    )
    for source, way in _WAYS.items():
        settings = way.replace(seed=seed, max_tokens=len(rest), ban=sorted(tokenizer.end_ids))
        tokens = []
        for event in runner.generate([Request.after(opening, settings, top=1)]):
            if isinstance(event, Token):
                tokens.append(event)
            done = event.step if isinstance(event, BeamStep) else len(tokens)
            report(Progress(f"Writing with {source}", done, len(rest), "steps"))
        yield describe(source, tokens)


def repetition(ids: list[int], size: int = 4) -> float:
    runs = [tuple(ids[at : at + size]) for at in range(len(ids) - size + 1)]
    return 1 - len(set(runs)) / len(runs) if runs else 0.0
