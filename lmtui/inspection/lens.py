"""The logit lens: what the model would predict if it ended at each layer."""

import numpy as np

from lmtui.errors import LmtuiError
from lmtui.inspection.network import Network, softmax
from lmtui.inspection.results import Lens, LensRow
from lmtui.inspection.view import Point, Site


def lens(network: Network, text: str | list[int], position: int, top: int) -> Lens:
    if not (network.causal and network.predicts_tokens):
        raise LmtuiError(f"{network.name} predicts no next token. Choose a GPT-style model.")
    ids = network.encode(text).ids if isinstance(text, str) else text
    if not -len(ids) <= position < len(ids):
        raise LmtuiError(f"The text has positions from 0 to {len(ids) - 1}, not {position}.")
    position, view = position % len(ids), network.view
    view.check_ids(ids)
    points = [Point(Site.RESIDUAL, layer) for layer in range(view.layers + 1)]
    states = view.read(network.ids_of(ids[: position + 1]), points, [position])
    logits = view.unembed(np.concatenate(states))
    answer = network.guesses(logits[-1], 1)[0].id
    rows = [
        LensRow(
            layer,
            network.guesses(row, top),
            answer_p=float(softmax(row)[answer]),
            answer_rank=int((row[: network.tokenizer.size] > row[answer]).sum()) + 1,
        )
        for layer, row in enumerate(logits)
    ]
    return Lens(
        model=network.name,
        tokens=list(map(network.name_of, ids)),
        position=position,
        answer=network.name_of(answer),
        first_leads=next((row.layer for row in rows if row.answer_rank == 1), view.layers),
        rows=rows,
        engine=network.engine,
    )
