"""`lmtui serve`."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from lmtui.backends.intervention import Intervention
from lmtui.cli import options as flags
from lmtui.cli.output import note, reporting, show, show_json, warn
from lmtui.decoding.presets import SAMPLING
from lmtui.decoding.settings import PARAMETERS, Settings
from lmtui.models.options import ModelOptions
from lmtui.server.exchange import Observer, Overrides
from lmtui.server.listening import DEFAULT_PORT, KEY_VARIABLE, RECORD_MB, Endpoint
from lmtui.server.log import ServedRequest
from lmtui.server.standalone import IDLE_MINUTES, Server
from lmtui.text.figures import count
from lmtui.util.errors import LmtuiError

_FIELDS = (
    *("id", "client", "prompt_tokens", "cached_tokens", "completion_tokens", "seconds"),
    *("hung_up", "warnings", "error", "miss", "overrides", "session", "node"),
)


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help=f"Listen on this port of 127.0.0.1; 0 takes a free one [{DEFAULT_PORT}]",
)
@click.option(
    "--socket",
    type=click.Path(path_type=Path),
    metavar="PATH",
    help="Listen on a Unix socket that only you can open. It needs no key.",
)
@flags.configured(
    "idle_minutes", type=click.FloatRange(0), help="Free an idle GPU then; 0 is never."
)
@click.option(
    "--record/--no-record",
    default=None,
    help="Save each request as a session, and list it in the app. On by default.",
)
@click.option(
    "--record-mb",
    type=click.FloatRange(0, min_open=True),
    help=f"Drop the oldest served sessions that you have not touched past this [{RECORD_MB:g}]",
)
@flags.json_flag
@flags.model_options()
@flags.intervention_options
@flags.settings_options
def serve(
    options: ModelOptions,
    intervention: Intervention,
    settings: Settings,
    port: int | None,
    socket: Path | None,
    idle_minutes: float | None,
    record: bool | None,
    record_mb: float | None,
    as_json: bool,
) -> None:
    """Answer OpenAI's API with the model. The key is LMTUI_SERVE_KEY, or else is made and shown."""
    endpoint = Endpoint(port=port, socket=socket)
    idle = IDLE_MINUTES if idle_minutes is None else idle_minutes
    names = (*(SAMPLING if flags.is_typed("preset") else ()), *filter(flags.is_typed, PARAMETERS))
    typed = {name: getattr(settings, name) for name in names}
    overrides, log = Overrides(intervention=intervention, settings=typed), _Log(as_json)
    with reporting() as reporter:
        server = Server(options, endpoint, overrides, idle, log, reporter, record, record_mb)
    with server:
        made_key = server.key if server.listener.has_made_key else None
        if as_json:
            line = {"event": "serving", "url": server.url, "key": made_key, "model": server.info}
            show_json(line | {"overrides": overrides})
        else:
            show(f"Serving {server.info.summary} at {server.url}")
            if server.key:
                show(f"Key: {made_key}" if made_key else f"The key is {KEY_VARIABLE}.")
            if overrides.summary:
                log.overridden(overrides)
            note("Ctrl+C stops it.")
        server.wait()


class _Log(Observer):
    """Prints a line for each request that has ended. Only a miss quotes any of its text."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._last_warnings: list[str] = []

    def overridden(self, overrides: Overrides) -> None:
        if self._as_json:
            _show_event({"event": "overrides", "overrides": overrides})
        else:
            note(f"Applied to every request: {overrides.summary or 'nothing'}")

    def recorded(self, request: ServedRequest) -> None:
        if self._as_json:
            _show_event({"event": "request"} | {name: getattr(request, name) for name in _FIELDS})
            return
        for line in request.warnings:
            if line not in self._last_warnings:
                warn(line)
        self._last_warnings = request.warnings
        parts = (
            request.client or "A client",
            f"{count(request.prompt_tokens, 'token')} in, {request.cached_tokens:,} cached",
            f"{request.completion_tokens:,} out",
            f"{request.seconds:.2f} s",
            request.overrides.summary,
            "hung up" if request.hung_up else request.error,
        )
        note(" · ".join(filter(None, parts)))
        if miss := request.miss:
            note(f"  {miss.summary}")
            if miss.was != miss.now:
                note(f"    was {miss.shared[-24:] + miss.was!r}")
                note(f"    now {miss.shared[-24:] + miss.now!r}")


def _show_event(line: dict[str, Any]) -> None:
    with suppress(OSError, LmtuiError):  # a reader that has left must not cost a client
        show_json(line)
