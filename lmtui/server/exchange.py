"""One request from its arrival to its end, and the ways to watch it and to change it."""

import secrets
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.decoding.events import Done, Token
from lmtui.decoding.request import Request
from lmtui.models.options import ModelInfo
from lmtui.server.errors import ApiError
from lmtui.server.fields import Body, ClientRequest
from lmtui.text.prompt import Prompt

if TYPE_CHECKING:
    from lmtui.server.log import ServedRequest


class Overrides(Struct, frozen=True, kw_only=True):
    """What the server's user applies to every request."""

    intervention: Intervention = UNCHANGED
    settings: dict[str, Any] = {}
    """Fields of `Settings`, which win over the client's."""

    @property
    def summary(self) -> str:
        """All of them, in a few words. Empty if there are none."""
        settings = (f"{name} {value}" for name, value in self.settings.items())
        return ", ".join(filter(None, (self.intervention.summary, *settings)))


@dataclass
class ServedAnswer:
    """One of a request's answers."""

    prompt: Prompt
    request: Request
    """With its seed, and with the overrides."""
    echoed: list[Token] | None = None
    """The prompt's tokens after its first, where their log-probabilities were asked for."""
    tokens: list[Token] = field(default_factory=list)
    done: Done | None = None


@dataclass
class Exchange:
    """A request that passed the key and could be read, and what has come of it. It holds no key."""

    client: str
    """The User-Agent header."""
    body: Body
    """As it was sent, with the fields that are only recorded, such as `user` and `metadata`."""
    asked: ClientRequest
    overrides: Overrides
    id: str = field(default_factory=lambda: secrets.token_hex(12))
    arrived: float = field(default_factory=time.time)
    seconds: float = 0.0
    """From its arrival to its end."""
    model: ModelInfo | None = None
    choices: list[ServedAnswer] = field(default_factory=list)
    """`n` for each prompt in turn. An event's `sample` is its place here."""
    error: ApiError | None = None
    hung_up: bool = False

    @property
    def prompt_tokens(self) -> int:
        return sum(len(each.request.ids) for each in self.choices[:: self.asked.n])

    @property
    def cached_tokens(self) -> int:
        """How many of those needed no pass. A prompt that is scored is read whole."""
        firsts = [each.done for each in self.choices[:: self.asked.n] if each.echoed is None]
        return sum(done.cached_tokens or 0 for done in firsts if done)

    @property
    def completion_tokens(self) -> int:
        return sum(len(each.tokens) for each in self.choices)


class Observer:
    """Hears of each exchange, in the server's event loop. It must be quick, and must not raise."""

    def began(self, exchange: Exchange) -> None:
        """The request has been read."""

    def prompted(self, exchange: Exchange) -> None:
        """It has its `model` and its `choices`. One that fails earlier skips this."""

    def wrote(self, exchange: Exchange, event: Token | Done) -> None:
        """The event has been added to its choice."""

    def ended(self, exchange: Exchange) -> None:
        """It is complete, has failed or was hung up on. Every exchange that began gets here."""

    def recorded(self, request: "ServedRequest") -> None:
        """An exchange that ended has been examined, and logged unless recording is off."""

    def overridden(self, overrides: Overrides) -> None:
        """The user has changed what applies to requests from now on."""
