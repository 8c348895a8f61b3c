"""From a row of logits to the next token of a sequence, with its bars."""

import math
from collections.abc import Sequence

from msgspec import structs

from lmtui.backends.rows import Filters, Rows, Sampled
from lmtui.decoding.candidates import Floats
from lmtui.decoding.events import Candidate, Origin, Prediction, Token
from lmtui.decoding.processors import ADJUSTMENTS, GREEDY_BELOW
from lmtui.decoding.sequence import SequenceState
from lmtui.text.tokenizer import spell_piece


def draw_tokens(sequences: Sequence[SequenceState], rows: Rows) -> list[Token]:
    """Draws each sequence's next token from its row."""
    if all(sequence.has_common_settings for sequence in sequences):
        filters = [_filters(sequence) for sequence in sequences]
        top = max(sequence.request.top for sequence in sequences)
        results = rows.sample(filters, top, sequences[0].tokenizer.size)
        # Logits that are not numbers are left to the sampler below, which knows what to say.
        if results and all(math.isfinite(result.entropy) for result in results):
            drawn = zip(sequences, results, strict=True)
            return [_accept_sampled(sequence, result, rows.width) for sequence, result in drawn]
    pairs = zip(sequences, rows.numpy(), strict=True)
    return [add_token(sequence, row, "drawn") for sequence, row in pairs]


def add_token(
    sequence: SequenceState, row: Floats, origin: Origin, token: int | None = None
) -> Token:
    """Adds a given token, or else the one that the sampler draws."""
    steps = None
    if origin == "beam":
        steps = [name for name in sequence.settings.steps if name in ADJUSTMENTS]
    distribution = sequence.apply_samplers(row, steps)
    token = distribution.draw() if token is None else token
    prediction = distribution.predict(sequence.request.top, also=token)
    return _accept(sequence, prediction, token, distribution.logprob(token), origin)


def _filters(sequence: SequenceState) -> Filters:
    settings, key = sequence.settings, sequence.position.key
    if settings.temperature < GREEDY_BELOW:
        return Filters(1.0, 1, 1.0, 0.0, key)
    top_k = settings.top_k or sequence.tokenizer.size
    return Filters(settings.temperature, top_k, settings.top_p, settings.min_p, key)


def _accept_sampled(sequence: SequenceState, result: Sampled, vocabulary: int) -> Token:
    tokenizer = sequence.tokenizer
    is_greedy = sequence.settings.temperature < GREEDY_BELOW
    cuts = list(
        zip(("greedy" if is_greedy else "top-k", "top-p", "min-p"), result.cuts, strict=True)
    )

    def candidate(entry: int, place: int) -> Candidate:
        token = result.ids[entry]
        cut_by = None
        if token >= tokenizer.size:
            cut_by = "padding"
        elif place >= result.cuts[-1]:
            cut_by = next(name for name, first_cut in cuts if place >= first_cut)
        text, hex = spell_piece(tokenizer.piece(token))
        p, p_sampled = math.exp(result.logprobs[entry]), 0.0 if cut_by else result.p_sampled[entry]
        return Candidate(token, text, p, p_sampled, cut_by, place + 1, hex)

    listed = min(sequence.request.top, len(result.ids) - 1)
    candidates = [candidate(place, place) for place in range(listed)]
    if result.place >= listed:
        candidates.append(candidate(-1, result.place))
    prediction = Prediction(
        entropy_bits=max(0.0, result.entropy) / math.log(2),
        rest=max(0.0, 1 - sum(each.p for each in candidates)),
        vocabulary=vocabulary,
        kept=result.kept,
        constraint_cut=None,
        candidates=candidates,
    )
    return _accept(sequence, prediction, result.ids[-1], result.logprobs[-1], "drawn")


def _accept(
    sequence: SequenceState, prediction: Prediction, token: int, logprob: float, origin: Origin
) -> Token:
    own = next(each for each in prediction.candidates if each.id == token)
    if sequence.request.tools:
        sequence.candidates[len(sequence.ids)] = prediction.candidates
    text = sequence.add(token, own.p_sampled)
    return Token(
        **structs.asdict(prediction),
        id=token,
        text=text,
        p=own.p,
        logprob=logprob,
        rank=own.rank,
        origin=origin,
        turn=sequence.request.turn if origin == "drawn" else None,
        finish=sequence.reason,
        trim=sequence.trim,
        mu=sequence.mu,
    )
