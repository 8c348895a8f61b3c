"""A scored or compared text, with a cursor on one of its tokens."""

from bisect import bisect_right
from collections.abc import Sequence

from lmtui.comparison.comparison import ComparedToken
from lmtui.comparison.perplexity import ScoredToken
from lmtui.render.lines import Line
from lmtui.render.scores import turn_gaps
from lmtui.render.surprise import heat_legend, surprise_role
from lmtui.text.doubt import bits
from lmtui.text.tokenizer import decode_piece
from lmtui.ui.flow import Flow

HeatToken = ScoredToken | ComparedToken
_FIRST_CURSOR = 7
"""A model's guesses for a text's first few tokens say little."""
_KL_STEPS = (0.001, 0.01, 0.1, 1)


def heat_of(token: HeatToken) -> float:
    """A scored token's surprise in bits, or a compared token's KL in nats."""
    if isinstance(token, ScoredToken):
        return bits(token.logprob or 0)
    return token.kl or 0


def role_of(token: HeatToken) -> str:
    if isinstance(token, ScoredToken):
        return surprise_role(token.logprob)
    return f"heat{bisect_right(_KL_STEPS, token.kl or 0)}"


def kl_legend() -> Line:
    return heat_legend("KL", (f"{step:g}" for step in _KL_STEPS), "nats")


class HeatMap:
    def __init__(self, tokens: Sequence[HeatToken] = ()) -> None:
        self.tokens: list[HeatToken] = []
        self.flow, self.cursor = Flow(), 0
        self._pending, self._jumps = b"", -1
        self.extend(tokens)

    def extend(self, tokens: Sequence[HeatToken]) -> None:
        for token, gap in zip(tokens, turn_gaps(tokens, self.tokens[-1:]), strict=True):
            text, self._pending = decode_piece(self._pending, token.piece)
            self.flow.append(gap + text)
        if tokens and not self.tokens:
            self.cursor = min(_FIRST_CURSOR, len(tokens) - 1)
        self.tokens += tokens

    def is_artefact(self, place: int) -> bool:
        """Whether a token was predicted from the first position, with no start token there."""
        first = self.tokens[0]
        return place == 1 and isinstance(first, ScoredToken) and first.logprob is None

    def role(self, place: int) -> str:
        return surprise_role(None) if self.is_artefact(place) else role_of(self.tokens[place])

    def move_to(self, place: int) -> None:
        self.cursor = max(min(place, len(self.tokens) - 1), 0)

    def jump(self, step: int) -> None:
        """Through the tokens from the worst on."""
        places = (at for at in range(len(self.tokens)) if not self.is_artefact(at))
        if order := sorted(places, key=lambda at: -heat_of(self.tokens[at])):
            self._jumps = min(max(self._jumps + step, 0), len(order) - 1)
            self.cursor = order[self._jumps]
