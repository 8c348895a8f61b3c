"""The logit lens: each layer's state, read through the model's own output layer."""

import torch

from lmtui.errors import LmtuiError
from lmtui.inspection.network import Network
from lmtui.inspection.results import Lens, LensRow

_FINAL_NORMS = ("ln_f", "norm", "final_layernorm", "final_layer_norm", "norm_f")


def lens(network: Network, text: str | list[int], position: int, top: int) -> Lens:
    if not network.causal:
        raise LmtuiError(f"{network.name} predicts no next token. Choose a GPT-style model.")
    ids = network.encode(text).ids if isinstance(text, str) else text
    if not -len(ids) <= position < len(ids):
        raise LmtuiError(f"The text has positions from 0 to {len(ids) - 1}, not {position}.")
    position, model = position % len(ids), network.model
    output = network.run(
        ids[: position + 1], head=True, output_hidden_states=True, logits_to_keep=1
    )
    decoder = getattr(model.base_model, "decoder", model.base_model)
    norm = next(
        filter(None, (getattr(decoder, n, None) for n in _FINAL_NORMS)), torch.nn.Identity()
    )
    with torch.inference_mode():
        states = torch.stack([state[0, -1].to(model.device) for state in output.hidden_states[:-1]])
        # The last state has been through the final norm already, so its row is the model's own.
        logits = [
            *model.get_output_embeddings()(norm(states)).float(),
            output.logits[0, -1].float(),
        ]
    answer = int(logits[-1].argmax())
    rows = [
        LensRow(
            layer,
            network.guesses(row, top),
            answer_p=float(row.softmax(0)[answer]),
            answer_rank=int((row > row[answer]).sum()) + 1,
        )
        for layer, row in enumerate(logits)
    ]
    return Lens(
        model=network.name,
        tokens=list(map(network.name_of, ids)),
        position=position,
        answer=network.name_of(answer),
        first_leads=next(row.layer for row in rows if row.answer_rank == 1),
        rows=rows,
    )
