"""From a row of logits to the next token of a sequence, with its bars."""

from collections.abc import Sequence

from msgspec import structs

from lmtui.backends.rows import Rows
from lmtui.decoding.candidates import Floats
from lmtui.decoding.events import Origin, Prediction, Token
from lmtui.decoding.processors import ADJUSTMENTS
from lmtui.decoding.sequence import SequenceState


def draw_tokens(sequences: Sequence[SequenceState], rows: Rows) -> list[Token]:
    """Draw each sequence's next token from its row."""
    pairs = zip(sequences, rows.numpy(), strict=True)
    return [add_token(sequence, row, "drawn") for sequence, row in pairs]


def add_token(
    sequence: SequenceState, row: Floats, origin: Origin, token: int | None = None
) -> Token:
    """Add a given token, or else the one that the sampler draws."""
    steps = None
    if origin == "beam":
        steps = [name for name in sequence.settings.steps if name in ADJUSTMENTS]
    distribution = sequence.apply_samplers(row, steps)
    token = distribution.draw() if token is None else token
    prediction = distribution.predict(sequence.request.top, also=token)
    return _accept(sequence, prediction, token, distribution.logprob(token), origin)


def _accept(
    sequence: SequenceState, prediction: Prediction, token: int, logprob: float, origin: Origin
) -> Token:
    own = next(each for each in prediction.candidates if each.id == token)
    text = sequence.add(token, own.p_sampled)
    return Token(
        **structs.asdict(prediction),
        id=token,
        text=text,
        p=own.p,
        logprob=logprob,
        rank=own.rank,
        origin=origin,
        finish=sequence.reason,
        trim=sequence.trim,
        mu=sequence.mu,
    )
