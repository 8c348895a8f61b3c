"""The logit lens: what the model would predict if it ended at each layer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from lmtui.decoding.events import Guess
from lmtui.inspection.job import InspectionJob, Text, Word
from lmtui.result import Result
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Report

if TYPE_CHECKING:
    from lmtui.inspection.network import InspectedModel
    from lmtui.inspection.view import Array


class LensRow(Struct, frozen=True):
    layer: int
    candidates: list[Guess]
    answer_p: float
    answer_rank: int


class Lens(Result, frozen=True, kw_only=True):
    model: str
    tokens: list[str]
    position: int
    answer: str
    """The token that is followed through the layers."""
    first_leads: int | None
    """The first layer at which the answer is the likeliest token. A given one may never be."""
    rows: list[LensRow]
    engine: str = ""


class LookThroughLens(InspectionJob[Lens], frozen=True):
    """Reads each layer's prediction after one position of a text."""

    text: Text
    position: int = -1
    top: int = 5
    answer: Word = None
    """The token to follow, in place of the likeliest."""

    def inspect(self, network: InspectedModel, report: Report) -> Iterator[Lens]:
        from lmtui.inspection.network import check_top

        text, position = self.text, self.position
        network.require_next_token()
        check_top(self.top)
        ids = network.encode(text).ids if isinstance(text, str) else text
        if not -len(ids) <= position < len(ids):
            raise LmtuiError(f"The text has positions from 0 to {len(ids) - 1}, not {position}.")
        position, view = position % len(ids), network.view
        view.check_ids(ids)
        read = network.ids_of(ids[: position + 1])
        logits = view.unembed(residual_stream(network, read))
        if self.answer is None:
            token = int(logits[-1, : network.tokenizer.size].argmax())
        else:
            token = network.token_of(self.answer, read)
        rows = lens_rows(network, range(view.layers + 1), logits, token, self.top)
        yield Lens(
            model=network.name,
            tokens=list(map(network.name_of, ids)),
            position=position,
            answer=network.name_of(token),
            first_leads=next((row.layer for row in rows if row.answer_rank == 1), None),
            rows=rows,
            engine=network.engine,
            provenance=network.provenance(self.text),
        )


def residual_stream(network: InspectedModel, ids: list[int]) -> Array:
    """Returns the states at the last token, as (layers + 1, width)."""
    import numpy as np

    from lmtui.inspection.view import Point, Site

    points = [Point(Site.RESIDUAL, layer) for layer in range(network.view.layers + 1)]
    return np.concatenate(network.view.read(ids, points, [len(ids) - 1]))


def lens_rows(
    network: InspectedModel, layers: Sequence[int], logits: Array, answer: int, top: int
) -> list[LensRow]:
    import numpy as np

    from lmtui.inspection.network import largest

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
