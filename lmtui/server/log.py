"""The log of served requests, and how another process follows it and the newest one's tokens."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from lmtui.decoding.events import Reason, Token
from lmtui.decoding.settings import Settings
from lmtui.models.options import ModelInfo
from lmtui.server.exchange import Overrides
from lmtui.sessions.served import path_of
from lmtui.text.figures import count
from lmtui.text.prompt import Role
from lmtui.util import paths, storage
from lmtui.util.errors import LmtuiError

Cause = Literal[
    "time", "system", "tool_order", "tools", "reply", "tokens", "message", "overrides", "evicted"
]
CAUSES: dict[Cause, str] = {
    "time": "A date or time changed",
    "system": "The system prompt changed",
    "tool_order": "The tools came in another order",
    "tools": "The tools changed",
    "reply": "The reply was rendered differently from how it was written",
    "tokens": "The same text was split into other tokens",
    "message": "Earlier text changed",
    "overrides": "The steering or the ablated heads changed",
    "evicted": "The text is the same, but the cache no longer held it",
}

_UNREADABLE = (msgspec.DecodeError, ValueError, LmtuiError)


class Miss(Struct, frozen=True, kw_only=True):
    """Why a prompt was read again."""

    cause: Cause
    earlier: str
    """The id of the request that it is compared with."""
    token: int
    """How many tokens the two share: the place of the first that differs, from 0."""
    message: int | None
    """The place in `messages` of the one that holds that token, from 0."""
    role: str
    """That message's role; or `tools`, or `prompt` for a completion."""
    shared: str
    """The text just before that token."""
    was: str
    now: str
    """The earlier text and this one, from that token on. All three are excerpts."""
    tokens: int
    """How many tokens were read again that need not have been."""
    seconds: float | None
    """Their share of the time to the first token, where that is known."""

    @property
    def summary(self) -> str:
        """The cause, the place and the cost, in a line."""
        place = f"the {self.role}"
        if self.message is not None:
            place = f"message {self.message + 1} ({self.role})"
        cost = f"{count(self.tokens, 'token')} again"
        if self.seconds is not None:
            cost += f" in {self.seconds:.2f} s"
        return f"{CAUSES[self.cause]}: read {cost}, from token {self.token + 1:,}, in {place}"


class Doubt(Struct, frozen=True):
    """The token of an answer that the model gave the lowest probability."""

    text: str
    p: float
    node: int = 0
    """In the request's session."""


class ServedRequest(Struct, frozen=True, kw_only=True):
    """A line of the log."""

    id: str
    arrived: float
    """In seconds since 1970."""
    client: str
    """The User-Agent header."""
    model: str = ""
    title: str = ""
    """The start of its last message, or of its prompt."""
    running: bool = False
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    seconds: float = 0.0
    finish: Reason | None = None
    """Why its first answer ended."""
    least_certain: Doubt | None = None
    miss: Miss | None = None
    overrides: Overrides = Overrides()
    fields: dict[str, Any] = {}
    """Its body as it was sent, without the messages, the prompt and the tools."""
    hung_up: bool = False
    error: str | None = None
    warnings: list[str] = []
    session: str = ""
    """The id of its session. A request that failed before it had a prompt has none."""
    node: int = 0
    """The end of its first answer there."""
    session_bytes: int = 0
    """The size of the session's file once it was added."""
    digests: tuple[str, ...] = ()
    """Of its messages, with and without the system prompt. A later turn finds it by these."""

    @property
    def cached_share(self) -> float:
        return self.cached_tokens / self.prompt_tokens if self.prompt_tokens else 0.0

    @property
    def path(self) -> Path | None:
        """Its session's file, if that exists."""
        return path_of(self.session)


class LiveStart(Struct, frozen=True, kw_only=True):
    """The first line of the live file. Each later one is a token of the request's first answer."""

    id: str
    client: str
    model: ModelInfo
    prompt: str
    """The whole text, with the chat template's markers."""
    message: str
    """Its last message."""
    role: Role = "user"
    """Whose that is."""
    settings: Settings
    overrides: Overrides


@dataclass
class _Tail:
    """Reads the new lines of a file that is appended to, and at times replaced."""

    path: Path
    _identity: tuple[int, bytes] = (0, b"")
    _last: bytes = b""
    _offset: int = 0

    def read(self) -> tuple[bool, list[bytes]]:
        """Returns whether the earlier lines are void, and the lines since."""
        try:
            with self.path.open("rb") as file:
                # A new file can have an old one's inode, so its ends are compared too.
                identity = (self.path.stat().st_ino, file.read(32))
                file.seek(self._offset - len(self._last))
                is_same = (identity, file.read(len(self._last))) == (self._identity, self._last)
                start = self._offset if is_same else 0
                file.seek(start)
                lines = [line for line in file if line.endswith(b"\n")]
        except OSError:
            identity, start, lines = (0, b""), 0, []
        is_void = start < self._offset
        self._identity, self._offset = identity, start + sum(map(len, lines))
        self._last = lines[-1] if lines else self._last if start else b""
        return is_void, lines


@dataclass
class RequestLog:
    """Follows the log. A poll reads only what is new."""

    requests: list[ServedRequest] = field(default_factory=list)
    """Those that have ended, in that order. `running_servers` has the others."""
    _tail: _Tail = field(default_factory=lambda: _Tail(paths.requests_file()))

    def poll(self) -> bool:
        """Brings `requests` up to date, and returns whether they changed."""
        is_void, lines = self._tail.read()
        if is_void:
            self.requests = []
        for line in lines:
            with suppress(*_UNREADABLE):
                self.requests.append(msgspec.json.decode(line, type=ServedRequest))
        return is_void or bool(lines)


@dataclass
class LiveRequest:
    """Follows the newest request of any server, token by token."""

    start: LiveStart | None = None
    tokens: list[Token] = field(default_factory=list)
    _tail: _Tail = field(default_factory=lambda: _Tail(paths.live_request_file()))

    def poll(self) -> bool:
        """Brings `start` and `tokens` up to date, and returns whether they changed."""
        is_void, lines = self._tail.read()
        if is_void:
            self.start, self.tokens = None, []
        for line in lines:
            with suppress(*_UNREADABLE):
                if self.start is None:
                    self.start = msgspec.json.decode(line, type=LiveStart)
                else:
                    self.tokens.append(msgspec.json.decode(line, type=Token))
        return is_void or bool(lines)


def served_requests() -> Iterator[ServedRequest]:
    """Yields the recorded requests of every server, in the order that they ended."""
    return storage.read_records(paths.requests_file(), ServedRequest)
