"""Where the server listens, and its life in an event loop that may be the app's."""

import asyncio
import math
import os
import secrets
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import click
import msgspec
import uvicorn
from msgspec import Struct, structs

from lmtui.decoding.jobs import TryIntervention
from lmtui.decoding.settings import PARAMETERS, Settings
from lmtui.host.engine import Engine
from lmtui.server.archive import Archive
from lmtui.server.control import OverridesChange
from lmtui.server.exchange import Observer, Overrides
from lmtui.server.recorder import Recorder
from lmtui.server.routes import MAX_REQUESTS, Application
from lmtui.util.config import read_config
from lmtui.util.errors import LmtuiError, check_keys
from lmtui.util.files import user_path

KEY_VARIABLE = "LMTUI_SERVE_KEY"
DEFAULT_PORT = 8642
RECORD_MB = 500.0

_GRACE_SECONDS = 1
_POLL_SECONDS = 0.1


class Endpoint(Struct, frozen=True, kw_only=True):
    """A port on loopback, or a Unix socket."""

    port: int | None = None
    """By default `DEFAULT_PORT`; 0 takes any that is free."""
    socket: str | Path | None = None
    key: str | None = None
    """For a port. By default it is `LMTUI_SERVE_KEY`, or else one is made."""

    def __post_init__(self) -> None:
        if self.socket is not None and self.port is not None:
            raise LmtuiError("Give a port or a socket, not both.")
        if self.port is not None and not 0 <= self.port <= 65535:
            raise LmtuiError(f"The port must be from 0 to 65535, not {self.port}.")


class Listener:
    """Serves an engine's model inside `async with`. The address is taken as soon as it is made."""

    def __init__(
        self,
        engine: Engine,
        endpoint: Endpoint,
        observer: Observer | None = None,
        record: bool | None = None,
        record_mb: float | None = None,
    ) -> None:
        """`record` and `record_mb` are by default as configured, or else on and `RECORD_MB`."""
        archive = _archive(record, record_mb)
        self._engine, self._observer = engine, observer or Observer()
        self.key: str | None = None
        """None on a socket, which only its owner can open."""
        self.has_made_key = False
        """Whether the user has yet to be told the key."""
        self._path = None if endpoint.socket is None else user_path(endpoint.socket).absolute()
        if self._path:
            self._socket, self.url = _on_path(self._path), f"unix:{self._path}"
        else:
            given = _given_key(endpoint)
            self.key, self.has_made_key = given or f"lmtui-{secrets.token_hex(16)}", not given
            self._socket = _on_port(DEFAULT_PORT if endpoint.port is None else endpoint.port)
            self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/v1"
        self._recorder = Recorder(self.url, self.key, archive, self._observer)
        self.id = self._recorder.id
        """As in its `RunningServer`."""
        self.application = Application(engine, self.key, self._recorder)
        self._uvicorn = _Uvicorn(
            uvicorn.Config(
                self.application,
                interface="asgi3",
                lifespan="off",
                ws="none",
                log_config=None,
                log_level="critical",  # it would quote clients, on the app's screen
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_graceful_shutdown=_GRACE_SECONDS,
            )
        )

    async def __aenter__(self) -> Self:
        self._announce()
        self._recorder.start()
        self._obeying = asyncio.create_task(self._obey())
        self._serving = asyncio.create_task(self._uvicorn.serve([self._socket]))
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._uvicorn.should_exit = True
        self._obeying.cancel()
        try:
            await self._serving
        finally:
            self._socket.close()
            if self._path:
                self._path.unlink(missing_ok=True)
            if cut_off := set(self._uvicorn.server_state.tasks):
                await asyncio.wait(cut_off, timeout=_GRACE_SECONDS)  # so that they are recorded
            await self._recorder.close()

    async def override(self, overrides: Overrides) -> None:
        """Applies overrides to the requests that arrive from now on, unless they are refused."""
        check_keys("The overrides", overrides.settings, PARAMETERS, "setting")
        try:
            checked = msgspec.convert(msgspec.to_builtins(overrides.settings), Settings)
        except msgspec.ValidationError as error:
            raise LmtuiError(f"The settings are not valid: {error}.") from None
        if checked.beams > 1:
            raise LmtuiError("The server does not run a beam search. Leave out beams.")
        if overrides.intervention.summary:
            await self._engine.ask(TryIntervention(intervention=overrides.intervention))
        settings = {name: getattr(checked, name) for name in overrides.settings}
        self.application.overrides = structs.replace(overrides, settings=settings)

    def _announce(self, **fields: str) -> None:
        model = self._engine.info.name if self._engine.info else self._engine.options.model
        self._recorder.announce(model=model, overrides=self.application.overrides, **fields)

    async def _obey(self) -> None:
        """Takes up the changes that `set_overrides` asks for."""
        answered = refusal = ""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            with suppress(OSError, msgspec.DecodeError, LmtuiError):
                change = msgspec.json.decode(
                    self._recorder.change_file.read_bytes(), type=OverridesChange
                )
                if change.id != answered:
                    answered, refusal = change.id, await self._refusal(change.overrides)
            self._announce(answered=answered, refusal=refusal)

    async def _refusal(self, overrides: Overrides) -> str:
        try:
            await self.override(overrides)
        except LmtuiError as error:
            return str(error)
        self._observer.overridden(self.application.overrides)
        return ""


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leaves the signals to the program that it runs in."""
        yield


def _configured(name: str, kind: Callable[[str], Any], given: Any) -> Any:
    """Returns what was given, or else its variable, or else its key in the config file."""
    if given is not None:
        return given
    if not (text := os.environ.get(variable := f"LMTUI_{name.upper()}")):
        return getattr(read_config(), name)
    try:
        return kind(text)
    except click.BadParameter as error:
        raise LmtuiError(f"{variable}: {error.message}") from None


def _archive(record: bool | None, megabytes: float | None) -> Archive | None:
    if _configured("record", click.BOOL, record) is False:
        return None
    if (megabytes := _configured("record_mb", click.FLOAT, megabytes)) is None:
        megabytes = RECORD_MB
    if not 0 < megabytes < math.inf:
        raise LmtuiError(
            f"record_mb must be more than 0, not {megabytes:g}. --no-record records nothing."
        )
    return Archive(int(megabytes * 1e6))


def _given_key(endpoint: Endpoint) -> str:
    key = (endpoint.key or os.environ.get(KEY_VARIABLE, "")).strip()
    if not (key.isascii() and key.isprintable()):
        name = "The key" if endpoint.key else KEY_VARIABLE
        raise LmtuiError(f"{name} holds characters that cannot go in an HTTP header.")
    return key


def _on_port(port: int) -> socket.socket:
    # Without the protocol's number, asyncio would not switch off Nagle's delay.
    listening = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        listening.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listening.bind(("127.0.0.1", port))
        listening.listen(MAX_REQUESTS)
    except OSError as error:
        listening.close()
        raise LmtuiError(
            f"Could not listen on port {port}: {error.strerror}. Choose another with --port."
        ) from None
    return listening


def _on_path(path: Path) -> socket.socket:
    listening = socket.socket(socket.AF_UNIX)
    try:
        if path.is_socket() and _is_abandoned(path):
            path.unlink()
        elif os.path.lexists(path):
            what = "A server is listening at" if path.is_socket() else "There is already a file at"
            raise LmtuiError(f"{what} {path}. Choose another path for the socket.")
        listening.bind(str(path))
        path.chmod(0o600)  # before it listens, so nobody can have connected
        listening.listen(MAX_REQUESTS)
    except OSError as error:
        listening.close()
        raise LmtuiError(f"Could not listen at {path}: {error.strerror or error}.") from None
    except LmtuiError:
        listening.close()
        raise
    return listening


def _is_abandoned(path: Path) -> bool:
    """Returns whether a socket was left by a server that was killed."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(str(path))
        except ConnectionRefusedError:
            return True
    return False
