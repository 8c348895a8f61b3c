"""A scored or compared text, with a cursor on one of its tokens."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lmtui.comparison.comparison import ComparedToken
from lmtui.comparison.perplexity import ScoredToken
from lmtui.render.lines import Line
from lmtui.render.scale import shade
from lmtui.render.scores import turn_gaps
from lmtui.text.doubt import bits
from lmtui.text.tokenizer import decode_piece
from lmtui.ui.flow import Flow

HeatToken = ScoredToken | ComparedToken
_FIRST_CURSOR = 7
"""A model's guesses for a text's first few tokens say little."""


def heat_of(token: HeatToken) -> float:
    """A scored token's surprise in bits, or a compared token's KL in nats."""
    if isinstance(token, ScoredToken):
        return bits(token.logprob or 0)
    return token.kl or 0


class Scale(NamedTuple):
    title: str
    unit: str
    position: Callable[[float], float]
    """Where a token's heat lies, from 0 to 1."""
    stops: tuple[float, ...]

    def role(self, heat: float) -> str:
        """The cube keeps ordinary tokens faint, so that the outliers draw the eye."""
        return shade(max(self.position(heat), 0) ** 3, is_negative=True)

    @property
    def legend(self) -> Line:
        stops = ((f" {stop:g} ", self.role(stop)) for stop in self.stops)
        return [*stops, (f" {self.unit}", "dim")]


SURPRISE = Scale("Surprise", "bits", lambda bits: (bits - 2) / 18, (2, 5, 10, 15, 20))
DISAGREEMENT = Scale(
    "Where A and B disagree",
    "KL",
    lambda kl: 1 + math.log10(max(kl, 1e-9)) / 4,
    (0.001, 0.01, 0.1, 1),
)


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

    def move_to(self, place: int) -> None:
        self.cursor = max(min(place, len(self.tokens) - 1), 0)

    def jump(self, step: int) -> None:
        """Through the tokens from the worst on."""
        if order := sorted(range(len(self.tokens)), key=lambda at: -heat_of(self.tokens[at])):
            self._jumps = min(max(self._jumps + step, 0), len(order) - 1)
            self.cursor = order[self._jumps]
