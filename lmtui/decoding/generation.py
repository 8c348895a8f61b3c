"""The generation loop."""

from collections.abc import Iterator, Sequence
from itertools import chain
from time import perf_counter

from msgspec import structs

from lmtui.backends.loading import Loaded
from lmtui.decoding.candidates import Floats
from lmtui.decoding.events import Done, Origin, Token
from lmtui.decoding.processors import ADJUSTMENTS
from lmtui.decoding.request import Request
from lmtui.decoding.sequence import SequenceState
from lmtui.decoding.speculation import DraftModel, PromptLookup, Proposer
from lmtui.progress import Report, ignore
from lmtui.text.thinking import opens_thinking, split_thinking
from lmtui.text.tokenizer import Tokenizer


def generate(model: Loaded, request: Request, report: Report = ignore) -> Iterator[Token | Done]:
    """Sample until the answer ends. The caller may stop anywhere."""
    backend = model.backend
    backend.check_length(len(request.ids))
    answer = SequenceState(model.tokenizer, model.info.context, request.seeded())
    proposer = _proposer(model, answer)
    times: list[float] = []
    while not answer.reason:
        started = perf_counter()
        # The first token is never guessed past, so that stepping costs one remembered row.
        guess = proposer.guess(answer) if proposer and times else []
        if guess:
            rows = next(backend.rows(answer.ids + guess, len(answer.ids), report)).numpy()
        else:
            rows = backend.logits(answer.ids, report)[None]
        tokens = []
        for row, guessed in zip(rows, [*guess, None], strict=False):
            tokens.append(_advance(answer, row, "drawn"))
            if proposer:
                proposer.observe(answer.ids, guessed)
            if answer.reason or tokens[-1].id != guessed:
                break
        times += [(perf_counter() - started) / len(tokens)] * len(tokens)
        for at, token in enumerate(tokens):
            verdict = token.id == guess[at] if at < len(guess) else None
            yield structs.replace(token, seconds=times[-1], guessed=verdict)
    timed = times[1:] or times
    done = finish(model.tokenizer, request, answer, len(timed) / sum(timed) if timed else 0.0)
    if proposer:
        done = structs.replace(done, guessed=proposer.guessed, accepted=proposer.accepted)
    yield done


def teacher_force(
    model: Loaded,
    answer: SequenceState,
    tokens: Sequence[int],
    origin: Origin,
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
        yield _advance(answer, row, origin, token)


def finish(
    tokenizer: Tokenizer, request: Request, answer: SequenceState, tokens_per_s: float
) -> Done:
    assert answer.reason is not None and answer.settings.seed is not None
    opened = opens_thinking(tokenizer.decode(request.ids[: request.answer_start][-8:]))
    thinking, proper = split_thinking(answer.text, opened)
    return Done(
        text=answer.text,
        reason=answer.reason,
        tokens=len(answer.ids) - len(request.ids),
        tokens_per_s=tokens_per_s,
        seed=answer.settings.seed,
        thinking=thinking,
        answer=None if thinking is None else proper,
    )


def _advance(answer: SequenceState, row: Floats, origin: Origin, token: int | None = None) -> Token:
    steps = (
        [name for name in answer.settings.steps if name in ADJUSTMENTS]
        if origin == "beam"
        else None
    )
    distribution = answer.apply_samplers(row, steps)
    token = distribution.draw() if token is None else token
    prediction = distribution.predict(answer.request.top, also=token)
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


def _proposer(model: Loaded, answer: SequenceState) -> Proposer | None:
    if not model.speculates or not model.backend.can_rewind:
        return None
    if model.drafter:
        return DraftModel(model.backend, model.drafter)
    return PromptLookup(model.backend, answer.ids)
