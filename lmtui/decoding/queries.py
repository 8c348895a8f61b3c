"""Questions about a text that leave it as it is."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from lmtui.backends.loading import LocalModel
from lmtui.backends.rows import largest
from lmtui.decoding.candidates import Floats
from lmtui.decoding.events import Candidate, FirstChange
from lmtui.decoding.request import Request
from lmtui.decoding.sampler import Distribution
from lmtui.decoding.sequence import SequenceState
from lmtui.decoding.settings import Settings
from lmtui.util.progress import Report, ignore

_BLOCK = 16
"""Small, so that the job gives way at once to one that the user is waiting for."""


def next_distribution(model: LocalModel, request: Request, report: Report = ignore) -> Distribution:
    row = model.backend.last_row(request.ids, report, request.intervention, request.answer_start)
    sequence = SequenceState(model.tokenizer, model.info, request)
    return sequence.apply_samplers(row.numpy()[0])


def search_vocabulary(
    model: LocalModel, distribution: Distribution, query: str, count: int
) -> list[Candidate]:
    """Returns the tokens that hold `query` or have it as their id: the word itself, then the
    likeliest."""
    tokenizer, wanted = model.tokenizer, query.encode().lower()
    pieces = {
        token: piece
        for token in range(min(tokenizer.size, len(distribution.raw)))
        if wanted in (piece := tokenizer.piece(token).lower()) or query == f"#{token}"
    }
    ids = np.array(list(pieces), np.intp)
    exact = np.array([bool(wanted) and each.strip() == wanted.strip() for each in pieces.values()])
    scores = distribution.raw.scores[ids] + 1000 * exact
    return distribution.candidates(ids[largest(scores.astype(np.float32), count)].tolist())


def first_change(
    model: LocalModel,
    request: Request,
    written: Sequence[tuple[int, Settings | None]],
    report: Report = ignore,
    same_logits: bool = True,
) -> Iterator[FirstChange | None]:
    """Finds where the request's settings would first have written something else, if anywhere.

    `written` holds the tokens after the request, each with the settings that drew it, if any did.
    It goes on to the end of the text, which leaves the cache as it was found.
    `same_logits` is False if they were written under another intervention.
    """
    sequence: SequenceState | None = SequenceState(model.tokenizer, model.info, request)
    ids = [*request.ids, *(token for token, _ in written)][: model.backend.context]
    blocks = model.backend.rows(ids, len(request.ids), report, request.intervention, _BLOCK)
    rows = chain.from_iterable(block.numpy() for block in blocks)
    for at, ((token, before), row) in enumerate(zip(written, rows, strict=False)):
        change = None
        if sequence and sequence.reason:
            change = FirstChange(at, None) if before else None
        elif sequence:
            distribution = sequence.apply_samplers(row)
            drawn, own = distribution.draw(), distribution.candidates([token])[0]
            differs = before is not None and drawn != token
            # Rows read in a block round differently, which alone can tip a close draw.
            if before and differs and same_logits:
                differs = drawn != _draw_under(before, sequence, row)
            if differs or own.cut_by == "constraint":
                change = FirstChange(at, distribution.candidates([drawn])[0])
            else:
                sequence.add(token, own.p_sampled)
        sequence = None if change else sequence
        yield change


def _draw_under(settings: Settings, sequence: SequenceState, row: Floats) -> int | None:
    if any(settings.constraint):
        return None
    return Distribution(row, sequence.position._replace(settings=settings)).draw()
