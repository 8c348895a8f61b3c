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
from lmtui.decoding.speculation import Drafter, Guesser, Lookup
from lmtui.decoding.steps import ADJUSTMENTS
from lmtui.progress import Report, ignore
from lmtui.text.thinking import opens_thinking, split_thinking
from lmtui.text.tokenizer import Tokenizer

TOP = 10
"""How many candidates a token lists, unless more are asked for."""


def generate(
    model: Loaded, draft: Draft, settings: Settings, top: int = TOP, report: Report = ignore
) -> Iterator[Token | Done]:
    """Sample until the answer ends. The caller may stop anywhere."""
    backend = model.backend
    backend.check_length(len(draft.ids))
    answer = Answer(model.tokenizer, model.info.context, draft, settings.seeded())
    guesser = _guesser(model, answer)
    times: list[float] = []
    while not answer.reason:
        started = perf_counter()
        # The first token is never guessed past, so that stepping costs one remembered row.
        guess = guesser.guess(answer) if guesser and times else []
        if guess:
            rows = next(backend.rows(answer.ids + guess, len(answer.ids), report)).numpy()
        else:
            rows = backend.logits(answer.ids, report)[None]
        tokens = []
        for row, guessed in zip(rows, [*guess, None], strict=False):
            tokens.append(_advance(answer, row, top, "drawn"))
            if guesser:
                guesser.observe(answer.ids, guessed)
            if answer.reason or tokens[-1].id != guessed:
                break
        times += [(perf_counter() - started) / len(tokens)] * len(tokens)
        for at, token in enumerate(tokens):
            verdict = token.id == guess[at] if at < len(guess) else None
            yield structs.replace(token, seconds=times[-1], guessed=verdict)
    timed = times[1:] or times
    done = finish(model.tokenizer, draft, answer, len(timed) / sum(timed) if timed else 0.0)
    if guesser:
        done = structs.replace(done, guessed=guesser.guessed, accepted=guesser.accepted)
    yield done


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
        blocks = backend.rows([*answer.ids, *tokens[:-1]], start, report)
        rows = chain.from_iterable(block.numpy() for block in blocks)
    else:
        rows = chain(backend.logits(answer.ids, report) for _ in tokens)
    for token, row in zip(tokens, rows, strict=True):
        yield _advance(answer, row, top, origin, token)


def finish(tokenizer: Tokenizer, draft: Draft, answer: Answer, tokens_per_s: float) -> Done:
    assert answer.reason is not None and answer.settings.seed is not None
    opened = opens_thinking(tokenizer.decode(draft.ids[: draft.answer_start][-8:]))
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


def _guesser(model: Loaded, answer: Answer) -> Guesser | None:
    if not model.speculates or not model.backend.can_rewind:
        return None
    if model.drafter:
        return Drafter(model.backend, model.drafter)
    return Lookup(model.backend, answer.ids)
