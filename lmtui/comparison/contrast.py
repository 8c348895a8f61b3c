"""A given text beside what each way of decoding makes of its opening."""

import math
from collections.abc import Iterator

from lmtui.comparison.perplexity import perplexity
from lmtui.comparison.windows import encode_text
from lmtui.decoding.events import BeamStep, Token
from lmtui.decoding.request import Request
from lmtui.decoding.settings import Settings
from lmtui.jobs import Job, LoadedModel
from lmtui.result import Provenance, Result, sha256
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Progress

_OPENING = 32
_LENGTH = 80
_WAYS = {
    "greedy": Settings(temperature=0.0),
    "4 beams": Settings(beams=4),
    "top-p 0.95": Settings(top_p=0.95),
}


class Continuation(Result, frozen=True, kw_only=True):
    """One way in which an opening goes on."""

    source: str
    """`given text`, or the decoding method that wrote it."""
    opening: str
    text: str
    p: list[float]
    """The model's probability of each token."""
    perplexity: float
    repetition: float
    """The share of its runs of four tokens that came earlier in it."""
    tokens: list[str] = []
    """The text of each."""


class Contrast(Job[Continuation], frozen=True):
    """Gives the rest of a text, then three continuations as long: the model may not end."""

    text: str
    seed: int = 0

    def run(self, model: LoadedModel) -> Iterator[Continuation]:
        runner, report = model.runner, model.report
        provenance = Provenance.of(model.info, data={"text": sha256(self.text)}, seeds=[self.seed])
        tokenizer = model.tokenizer
        ids = encode_text(model.local, self.text[:10_000])[: model.info.context - 1]
        if len(ids) < 12:
            raise LmtuiError("The text is too short to have an opening and a rest. Give 12 tokens.")
        cut = min(_OPENING, len(ids) // 3)
        opening, rest = tokenizer.start_ids + ids[:cut], ids[cut : cut + _LENGTH]

        def describe(source: str, tokens: list[Token]) -> Continuation:
            logprobs = [token.logprob for token in tokens if token.logprob is not None]
            assert len(logprobs) == len(tokens)  # only a server omits any, and the model is local
            return Continuation(
                source=source,
                opening=tokenizer.decode(ids[:cut]),
                text=tokenizer.decode(token.id for token in tokens),
                p=list(map(math.exp, logprobs)),
                perplexity=perplexity(logprobs),
                repetition=repetition([token.id for token in tokens]),
                tokens=[token.text for token in tokens],
                provenance=provenance,
            )

        yield describe(
            "given text", list(runner.teacher_force(Request.after(opening, top=1), rest, "prompt"))
        )
        for source, way in _WAYS.items():
            settings = way.replace(
                seed=self.seed, max_tokens=len(rest), ban=sorted(tokenizer.end_ids)
            )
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
