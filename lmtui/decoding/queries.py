"""Questions about a text that leave it as it is."""

import numpy as np

from lmtui.backends.loading import LocalModel
from lmtui.backends.rows import largest
from lmtui.decoding.events import Candidate
from lmtui.decoding.request import Request
from lmtui.decoding.sampler import Distribution
from lmtui.decoding.sequence import SequenceState
from lmtui.util.progress import Report, ignore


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
