"""The generation loop."""

from collections.abc import Iterator, Sequence
from itertools import chain
from time import perf_counter

from msgspec import structs

from lmtui.backends.loading import Loaded
from lmtui.decoding.answer import Answer
from lmtui.decoding.events import Done, Draft, Origin, Token
from lmtui.decoding.pool import Floats
from lmtui.decoding.settings import Settings
from lmtui.decoding.steps import ADJUSTMENTS
from lmtui.progress import Report, ignore
from lmtui.text.thinking import opens_thinking, split_thinking

TOP = 10
"""How many candidates a token lists, unless more are asked for."""


def generate(
    model: Loaded, draft: Draft, settings: Settings, top: int = TOP, report: Report = ignore
) -> Iterator[Token | Done]:
    """Sample until the answer ends. Nothing is computed ahead, so the caller may stop anywhere."""
    model.backend.check_length(len(draft.ids))
    answer = Answer(model, draft, settings.seeded())
    times = []
    while not answer.reason:
        started = perf_counter()
        token = _advance(answer, model.backend.logits(answer.ids, report), top, "drawn")
        times.append(perf_counter() - started)
        yield structs.replace(token, seconds=times[-1])
    timed = times[1:] or times
    yield finish(model, draft, answer, len(timed) / sum(timed) if timed else 0.0)


def follow(
    model: Loaded,
    answer: Answer,
    tokens: Sequence[int],
    origin: Origin,
    top: int = TOP,
    report: Report = ignore,
) -> Iterator[Token]:
    """Add given tokens to an answer, each with the distribution at its place."""
    backend, start = model.backend, len(answer.ids)
    backend.check_length(start + len(tokens))
    if len(tokens) > 1:
        rows = chain.from_iterable(backend.rows([*answer.ids, *tokens[:-1]], start, report))
    else:
        rows = chain(backend.logits(answer.ids, report) for _ in tokens)
    for token, row in zip(tokens, rows, strict=True):
        yield _advance(answer, row, top, origin, token)


def finish(model: Loaded, draft: Draft, answer: Answer, tokens_per_s: float) -> Done:
    assert answer.reason is not None and answer.settings.seed is not None
    opened = opens_thinking(model.tokenizer.decode(draft.ids[: draft.answer_start][-8:]))
    thinking, proper = split_thinking(answer.text, opened)
    return Done(
        text=answer.text,
        reason=answer.reason,
        tokens=len(answer.ids) - len(draft.ids),
        tokens_per_s=tokens_per_s,
        seed=answer.settings.seed,
        thinking=thinking,
        answer=None if thinking is None else proper,
    )


def _advance(
    answer: Answer, row: Floats, top: int, origin: Origin, token: int | None = None
) -> Token:
    steps = (
        [name for name in answer.settings.steps if name in ADJUSTMENTS]
        if origin == "beam"
        else None
    )
    distribution = answer.weigh(row, steps)
    token = distribution.draw() if token is None else token
    prediction = distribution.predict(top, also=token)
    own = next(each for each in prediction.candidates if each.id == token)
    text = answer.add(token, own.p_sampled)
    return Token(
        **structs.asdict(prediction),
        id=token,
        text=text,
        p=own.p,
        logprob=distribution.logprob(token),
        rank=own.rank,
        origin=origin,
        finish=answer.reason,
        trim=answer.trim,
        mu=answer.mu,
    )
