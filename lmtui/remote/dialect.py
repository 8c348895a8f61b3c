"""What lmtui needs from a server, whichever engine it runs."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from typing import NamedTuple

from lmtui.decoding.events import Reason
from lmtui.decoding.runner import Continuation
from lmtui.decoding.settings import Settings
from lmtui.remote.client import Client
from lmtui.text.tokenizer import Tokenizer

MOST_LOGPROBS = 20
"""The OpenAI API's limit on candidates, which vLLM and Ollama share."""
SPARE_TOKENS = 4
"""Asked for beyond the limit, since servers hold back a text that ends inside a character."""


class Scored(NamedTuple):
    token: int
    logprob: float
    """NaN if the server wrote the token without it."""
    top: list[tuple[int, float]]
    """The likeliest tokens and their log-probabilities, in any order."""


Draws = Generator[Scored | Reason, None, None]
"""A server that keeps its end token to itself gives the reason for the ending instead."""


class Dialect(ABC):
    engine: str
    model: str
    context: int
    tokenizer: Tokenizer
    parameters = 0
    concurrency = 16
    build: object = None
    """Whatever tells two files of one model apart, such as two quantizations."""
    most_candidates = MOST_LOGPROBS
    """How many a request may ask for. `probing` finds that out."""
    is_repeatable = True
    """Whether a prompt gets the same probabilities each time."""
    is_raw = True
    """Whether its probabilities come before its sampler. `connecting` finds that out."""
    has_ids = True
    """False for a server that takes and gives only text."""
    seed_doubt = ""
    """For a server that may ignore the seed: what to say if it does."""
    also_takes: tuple[str, ...] = ()
    """Settings that it follows, though most servers do not."""

    def __init__(self, client: Client) -> None:
        self.client = client

    @abstractmethod
    def sample(self, ids: list[int], settings: Settings, top: int) -> Draws:
        """Draws about `max_tokens` tokens. If it ends early with no reason, it is asked again."""

    @abstractmethod
    def score(self, ids: list[int], given: int, top: int) -> list[Scored]:
        """Scores each of `ids` after the first `given`."""

    def predict(self, ids: list[int], top: int, also: int | None) -> Scored:
        """Returns the next position. Its token is `also`, if the server can tell that one's
        probability."""
        token = self.tokenizer.encode("a")[-1] if also is None else also
        return self.score([*ids, token], len(ids), top)[0]

    def totals(self, group: Sequence[Continuation]) -> list[float]:
        """Returns the log-probability of each of several continuations of one prompt."""
        return [sum(scored.logprob for scored in self.score(*each, 1)) for each in group]

    def totals_by_step(self, group: Sequence[Continuation]) -> list[float]:
        """Computes `totals` from a request for each token that is not among an earlier one's
        candidates."""
        known: dict[tuple[int, ...], dict[int, float]] = {}
        top = self.most_candidates if len(group) > 1 else 1

        def step(ids: list[int], given: int, at: int) -> float:
            found = known.setdefault(tuple(ids[given:at]), {})
            if ids[at] not in found:
                (scored,) = self.score(ids[: at + 1], at, top)
                found.update([*scored.top, (scored.token, scored.logprob)])
            return found[ids[at]]

        return [sum(step(ids, given, at) for at in range(given, len(ids))) for ids, given in group]

    def prompt(self, text: str) -> list[int]:
        """Returns ids that the server takes, for a probe."""
        return self.tokenizer.encode(text)

    def check_settings(self, settings: Settings) -> None:  # noqa: B027
        """Refuses the settings that most servers have, and this one lacks."""

    def check_scoring(self) -> None:  # noqa: B027
        """Refuses if the server cannot give the probability of any text."""

    @property
    def limits(self) -> list[str]:
        """What it cannot do, in a few words each."""
        return []
