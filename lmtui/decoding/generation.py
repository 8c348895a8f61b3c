"""Decoding one sequence, with speculative decoding where it pays, and teacher forcing."""

from collections.abc import Iterator, Sequence
from itertools import chain
from time import perf_counter

from msgspec import structs

from lmtui.backends.intervention import Intervention
from lmtui.backends.loading import LocalModel
from lmtui.backends.rows import Rows
from lmtui.decoding.events import Done, Origin, Token
from lmtui.decoding.request import Request
from lmtui.decoding.sequence import SequenceState
from lmtui.decoding.speculation import DraftModel, PromptLookup, Proposer
from lmtui.decoding.tokens import add_token, draw_tokens
from lmtui.util.progress import Report, ignore


def start(model: LocalModel, request: Request) -> tuple[SequenceState, Intervention]:
    """A request's sequence, and what all of it runs under, given the length that it may reach."""
    model.backend.check_length(len(request.ids))
    sequence = SequenceState(model.tokenizer, model.info, request.seeded())
    longest = len(request.ids) + sequence.room - 1  # the last token is never read
    return sequence, model.backend.resolve(request.intervention, longest)


def generate(
    model: LocalModel, request: Request, report: Report = ignore
) -> Iterator[Token | Done]:
    """Sample until the answer ends. The caller may stop anywhere."""
    backend = model.backend
    sequence, intervention = start(model, request)
    proposer = _proposer(model, sequence)
    times: list[float] = []
    while not sequence.reason:
        started = perf_counter()
        # Nothing is proposed past the first token, so that stepping costs one remembered row.
        drafts = proposer.propose(sequence) if proposer and times else []
        if drafts:
            rows = next(
                backend.rows(sequence.ids + drafts, len(sequence.ids), report, intervention)
            )
        else:
            rows = backend.last_row(sequence.ids, report, intervention, request.answer_start)
        tokens = _verify(sequence, rows, drafts, proposer)
        times += [(perf_counter() - started) / len(tokens)] * len(tokens)
        for token in tokens:
            yield structs.replace(token, seconds=times[-1])
    done = sequence.finish(times)
    if proposer:
        done = structs.replace(done, guessed=proposer.proposed, accepted=proposer.accepted)
    yield done


def teacher_force(
    model: LocalModel,
    sequence: SequenceState,
    tokens: Sequence[int],
    origin: Origin,
    report: Report = ignore,
    intervention: Intervention | None = None,
) -> Iterator[Token]:
    """Add given tokens to a sequence, each with the distribution at its place."""
    backend, given = model.backend, len(sequence.ids)
    intervention = intervention or sequence.request.intervention
    backend.check_length(given + len(tokens))
    if not tokens:
        return
    if len(tokens) > 1:
        blocks = backend.rows([*sequence.ids, *tokens[:-1]], given, report, intervention)
        rows = chain.from_iterable(block.numpy() for block in blocks)
    else:
        answer_start = sequence.request.answer_start
        rows = chain(backend.last_row(sequence.ids, report, intervention, answer_start).numpy())
    for token, row in zip(tokens, rows, strict=True):
        yield add_token(sequence, row, origin, token)


def _verify(
    sequence: SequenceState, rows: Rows, drafts: list[int], proposer: Proposer | None
) -> list[Token]:
    """Draw from each row for as long as the draft token before it was the one drawn."""
    tokens = []
    for place, draft in enumerate([*drafts, None][: len(rows)]):
        (token,) = draw_tokens([sequence], rows.row(place))
        tokens.append(token if draft is None else structs.replace(token, guessed=token.id == draft))
        if proposer:
            proposer.observe(sequence.ids, draft)
        if sequence.reason or token.id != draft:
            break
    return tokens


def _proposer(model: LocalModel, sequence: SequenceState) -> Proposer | None:
    if not model.speculates or not model.backend.can_rewind or model.backend.chunk == 1:
        return None
    if model.drafter and not sequence.request.intervention.images:  # which it could not see
        return DraftModel(model.backend, model.drafter)
    return PromptLookup(model.backend, sequence.ids)
