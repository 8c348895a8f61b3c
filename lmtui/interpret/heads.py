"""The map of all heads: each one's direct effect, induction score and previous-token score."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import islice
from typing import TYPE_CHECKING

from lmtui.backends.intervention import Intervention
from lmtui.inspection.job import InspectionJob, Text, Word
from lmtui.models.rounding import rounding
from lmtui.result import Result
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Progress, Report

if TYPE_CHECKING:
    from lmtui.inspection.network import InspectedModel
    from lmtui.inspection.view import Array, HookedModel


_RANDOM_TOKENS = 50
_ID_RANGE = 1 << 18
ONE_HEAD = 1 / 3
"""The share of a logit difference's rounding that one head's direct effect can have."""
Map = list[list[float]]
"""A row for each layer, from the first. It is empty for a layer with no attention."""


class Heads(Result, frozen=True, kw_only=True):
    model: str
    tokens: list[str]
    answer: str
    versus: str
    answer_id: int
    versus_id: int
    logit_difference: float
    """The logit of `answer` less that of `versus`."""
    direct: Map | None
    """What each head adds to the logit difference by itself, through no later layer."""
    declined: str = ""
    """Why `direct` is None: in some architectures there is no such number."""
    induction: Map
    """On random tokens said twice, the attention to the token after the earlier copy."""
    previous_token: Map
    """On the same tokens, the attention to the token before."""
    rounding: float = 0.0
    """A smaller direct effect may come from the engine's rounding alone."""
    engine: str = ""


class MapHeads(InspectionJob[Heads], frozen=True):
    """Scores every head. Its direct effect is on the logit of `answer` less that of `versus`."""

    text: Text
    answer: Word = None
    versus: Word = None
    """The two default to the likeliest next tokens."""

    def inspect(self, network: InspectedModel, report: Report) -> Iterator[Heads]:
        from lmtui.interpret.direct import NotLinearError, direct_effects

        network.require_next_token()
        ids, view = network.ids_of(self.text), network.view
        require_heads(view)
        (logits,) = view.run(ids)
        first, second = choose_pair(network, ids, (self.answer, logits), (self.versus, logits))

        def difference(rows: Array) -> Array:
            return rows[:, first] - rows[:, second]

        try:
            direct, declined = direct_effects(view, ids, difference, report), ""
        except NotLinearError as error:
            direct, declined = None, f"There are no direct effects. {error} Patching works."
        report(Progress("Scoring the heads on random tokens"))
        induction, previous = attention_scores(network, network.intervention)
        yield Heads(
            model=network.name,
            tokens=list(map(network.name_of, ids)),
            answer=network.name_of(first),
            versus=network.name_of(second),
            answer_id=first,
            versus_id=second,
            logit_difference=float(logits[first] - logits[second]),
            direct=direct,
            declined=declined,
            warnings=[declined] if declined else [],
            induction=induction,
            previous_token=previous,
            rounding=ONE_HEAD * rounding(network.info),
            engine=network.engine,
            provenance=network.provenance(self.text),
        )


def require_heads(view: HookedModel) -> None:
    from lmtui.inspection.view import Point, Site

    for layer in view.attending or [1]:
        view.require(Point(Site.HEADS, layer))


def choose_pair(network: InspectedModel, ids: list[int], *sides: tuple[Word, Array]) -> list[int]:
    """Returns each side's token: the word given, or else its likeliest that is not taken."""
    import numpy as np

    from lmtui.inspection.network import largest

    tokens = [None if word is None else network.token_of(word, ids) for word, _ in sides]
    if tokens[0] is not None and tokens[0] == tokens[1]:
        raise LmtuiError(
            f"Both answers are {network.name_of(tokens[0])!r}. Set one token against another."
        )
    chosen: list[int] = []
    for token, (_, logits) in zip(tokens, sides, strict=True):
        if np.isnan(logits).any():
            raise LmtuiError("The model gives logits that are not numbers. Try another dtype.")
        if token is None:
            best = largest(logits[: network.tokenizer.size], 2)
            token = next(each for each in best if each not in tokens + chosen)
        chosen.append(token)
    return chosen


def repeated_tokens(network: InspectedModel) -> tuple[list[int], int]:
    """Returns distinct random tokens twice over, and their number. They never change."""
    import numpy as np

    tokenizer = network.tokenizer
    size = min(tokenizer.size, network.view.vocabulary)
    # The order does not depend on the size, which a GGUF's padding changes.
    shuffled = np.random.RandomState(0).permutation(_ID_RANGE)
    ids = (int(token) for token in shuffled[shuffled < size])
    ordinary = (t for t in ids if t not in tokenizer.special_ids and tokenizer.piece(t))
    chosen = list(islice(ordinary, min(_RANDOM_TOKENS, (network.limit - 1) // 2)))
    return tokenizer.start_ids + chosen * 2, len(chosen)


@lru_cache(maxsize=1)
def attention_scores(network: InspectedModel, _: Intervention) -> tuple[Map, Map]:
    """Returns the induction and previous-token scores, which do not depend on the user's text."""
    import numpy as np

    from lmtui.inspection.view import Point, Site

    view, (ids, period) = network.view, repeated_tokens(network)
    induction: Map = [[] for _ in range(view.layers)]
    previous: Map = [[] for _ in range(view.layers)]
    second = np.arange(len(ids) - period, len(ids))
    both = np.arange(len(ids) - 2 * period + 1, len(ids))

    def score(layer: int, weights: Array) -> None:
        induction[layer - 1] = weights[second, :, second - period + 1].mean(axis=0).tolist()
        previous[layer - 1] = weights[both, :, both - 1].mean(axis=0).tolist()

    hooks = {Point(Site.WEIGHTS, layer): partial(score, layer) for layer in view.attending}
    view.run(ids, hooks, range(len(ids)) if view.is_trimmed(hooks) else [-1])
    return induction, previous
