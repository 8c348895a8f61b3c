"""How the user's other processes see a running server, and set its overrides.

It goes through files in the private data folder, so nothing that a client sends can reach it.
"""

import secrets
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from lmtui.server.exchange import Overrides
from lmtui.server.log import ServedRequest
from lmtui.util import paths, storage
from lmtui.util.errors import LmtuiError

_WAIT_SECONDS = 120.0
"""A model that was freed has to load before it can try a vector."""


class RunningServer(Struct, frozen=True, kw_only=True):
    """What a server says of itself. It holds no key."""

    id: str
    url: str
    pid: int
    model: str
    records: bool
    overrides: Overrides = Overrides()
    running: list[ServedRequest] = []
    """The requests that are not in the log yet, oldest first. One may be in both for a moment."""
    problem: str = ""
    """Why the last request could not be recorded."""
    answered: str = ""
    """The id of the last `OverridesChange` that it took up."""
    refusal: str = ""
    """Why it did not make that change."""


class OverridesChange(Struct, frozen=True):
    id: str
    overrides: Overrides


def status_file(server: str) -> Path:
    """Names the file of a `RunningServer`. The server holds its lock for as long as it runs."""
    return paths.servers_dir() / f"{server}.json"


def change_file(server: str) -> Path:
    return paths.servers_dir() / f"{server}.change"


def running_servers() -> list[RunningServer]:
    """Returns the user's servers, oldest first, and clears away what killed ones left."""
    servers = []
    for path in sorted(paths.servers_dir().glob("*.json")):
        with suppress(OSError, msgspec.DecodeError, LmtuiError):
            if storage.is_locked(storage.lock_file(path)):
                servers.append(msgspec.json.decode(path.read_bytes(), type=RunningServer))
            else:
                path.unlink()
                change_file(path.stem).unlink(missing_ok=True)
    return servers


def set_overrides(server: str, overrides: Overrides) -> None:
    """Has the server with this id apply overrides from now on. `Overrides()` switches them off.

    It blocks until the server has tried them on its model, and raises if they were refused.
    """
    change, deadline = (
        OverridesChange(secrets.token_hex(8), overrides),
        time.monotonic() + _WAIT_SECONDS,
    )
    with storage.locked(paths.servers_dir() / "changing"):
        storage.write_bytes(change_file(server), msgspec.json.encode(change))
        try:
            while status := next((each for each in running_servers() if each.id == server), None):
                if status.answered == change.id:
                    if status.refusal:
                        raise LmtuiError(status.refusal)
                    return
                if time.monotonic() > deadline:
                    raise LmtuiError(f"The server at {status.url} has not answered.")
                time.sleep(0.02)
        finally:
            storage.remove(change_file(server))
    raise LmtuiError("That server has stopped.")
