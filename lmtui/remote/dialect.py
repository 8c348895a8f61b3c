"""What lmtui needs from a server, whichever engine it runs."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from typing import NamedTuple

from lmtui.decoding.settings import Settings
from lmtui.remote.client import Client
from lmtui.text.tokenizer import Tokenizer


class Scored(NamedTuple):
    token: int
    logprob: float
    top: list[tuple[int, float]]
    """The likeliest tokens and their log-probabilities, in any order."""


class Dialect(ABC):
    engine: str
    model: str
    context: int
    tokenizer: Tokenizer
    parameters = 0
    concurrency = 16

    def __init__(self, client: Client) -> None:
        self.client = client

    @abstractmethod
    def sample(self, ids: list[int], settings: Settings, top: int) -> Generator[Scored, None, None]:
        """About `max_tokens` tokens. If it ends early, it is asked again."""

    @abstractmethod
    def score(self, ids: list[int], given: int, top: int) -> list[Scored]:
        """Each of `ids` after the first `given`."""
