"""The logit lens: what the model would predict if it ended at each layer."""

from collections.abc import Sequence

import numpy as np

from lmtui.comparison.results import Guess
from lmtui.inspection.network import InspectedModel, Text, Word, check_top, largest
from lmtui.inspection.view import Array, Point, Site
from lmtui.interpret.results import Lens, LensRow
from lmtui.util.errors import LmtuiError


def lens(network: InspectedModel, text: Text, position: int, top: int, answer: Word) -> Lens:
    network.require_next_token()
    check_top(top)
    ids = network.encode(text).ids if isinstance(text, str) else text
    if not -len(ids) <= position < len(ids):
        raise LmtuiError(f"The text has positions from 0 to {len(ids) - 1}, not {position}.")
    position, view = position % len(ids), network.view
    view.check_ids(ids)
    read = network.ids_of(ids[: position + 1])
    logits = view.unembed(residual_stream(network, read))
    if answer is None:
        token = int(logits[-1, : network.tokenizer.size].argmax())
    else:
        token = network.token_of(answer, read)
    rows = lens_rows(network, range(view.layers + 1), logits, token, top)
    return Lens(
        model=network.name,
        tokens=list(map(network.name_of, ids)),
        position=position,
        answer=network.name_of(token),
        first_leads=next((row.layer for row in rows if row.answer_rank == 1), None),
        rows=rows,
        engine=network.engine,
    )


def residual_stream(network: InspectedModel, ids: list[int]) -> Array:
    """(layers + 1, width), at the last token."""
    points = [Point(Site.RESIDUAL, layer) for layer in range(network.view.layers + 1)]
    return np.concatenate(network.view.read(ids, points, [len(ids) - 1]))


def lens_rows(
    network: InspectedModel, layers: Sequence[int], logits: Array, answer: int, top: int
) -> list[LensRow]:
    rows = []
    for layer, row in zip(layers, logits, strict=True):
        if not np.isfinite(highest := row.max()):
            raise LmtuiError("The model gives logits that are not numbers. Try another dtype.")
        weights, spelled = np.exp(row - highest), row[: network.tokenizer.size]
        total = float(weights.sum())
        best = [int(spelled.argmax())] if top == 1 else largest(spelled, top)
        candidates = [Guess(t, network.name_of(t), float(weights[t]) / total) for t in best]
        p = float(np.exp(row[answer] - highest, dtype=np.float64)) / total
        rows.append(LensRow(layer, candidates, p, int(np.count_nonzero(spelled > row[answer])) + 1))
    return rows
