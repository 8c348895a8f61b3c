"""An answer that came with its conversation is scored, and not written again."""

import math
from collections.abc import Iterator
from time import perf_counter

from msgspec import structs

from lmtui.decoding.events import Done, Token
from lmtui.decoding.request import Request
from lmtui.decoding.settings import PARAMETERS, Settings
from lmtui.jobs import Job, LoadedModel


class ScoreAnswer(Job[Token | Done], frozen=True):
    """Yields each token of an answer with its candidates, then a `Done` with their total."""

    request: Request
    answer: list[int]

    def run(self, model: LoadedModel) -> Iterator[Token | Done]:
        from lmtui.decoding.sequence import SequenceState

        # Nothing may cut the answer short or rule a token of it out, so only the sampler is kept.
        given = self.request.settings
        sampler = {name: getattr(given, name) for name, p in PARAMETERS.items() if p.in_presets}
        settings = Settings(**sampler).replace(
            beams=1, seed=given.seed, max_tokens=len(self.answer)
        )
        request = structs.replace(self.request, settings=settings.seeded(), stop=())
        sequence = SequenceState(model.tokenizer, model.info, request)
        logprobs, started = [], perf_counter()
        for token in model.runner.teacher_force(request, self.answer, "prompt"):
            sequence.add(token.id)
            logprobs.append(token.logprob)
            yield token
        sequence.end("end")
        known = [each for each in logprobs if each is not None]
        yield structs.replace(
            sequence.finish([]),
            tokens_per_s=len(logprobs) / (perf_counter() - started),
            logprob=math.fsum(known) if known == logprobs else None,
            given=True,
            sample=0,
        )
