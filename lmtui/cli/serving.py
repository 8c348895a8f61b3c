"""`lmtui serve`."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from lmtui.backends.intervention import Intervention
from lmtui.cli import options as flags
from lmtui.cli.output import note, reporting, show, show_json, warn
from lmtui.models.options import ModelOptions
from lmtui.server.exchange import Exchange, Observer
from lmtui.server.listening import DEFAULT_PORT, KEY_VARIABLE, Endpoint
from lmtui.server.standalone import IDLE_MINUTES, Server
from lmtui.text.figures import count
from lmtui.util.errors import LmtuiError, shortened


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
@flags.json_flag
@flags.model_options()
@flags.intervention_options
def serve(
    options: ModelOptions,
    intervention: Intervention,
    port: int | None,
    socket: Path | None,
    idle_minutes: float | None,
    as_json: bool,
) -> None:
    """Answer OpenAI's API with the model. The key is LMTUI_SERVE_KEY, or else is made and shown."""
    endpoint = Endpoint(port=port, socket=socket)
    idle = IDLE_MINUTES if idle_minutes is None else idle_minutes
    with reporting() as reporter:
        server = Server(options, endpoint, intervention, idle, _Log(as_json), reporter)
    with server:
        made_key = server.key if server.listener.has_made_key else None
        if as_json:
            show_json(
                {"event": "serving", "url": server.url, "key": made_key, "model": server.info}
            )
        else:
            show(f"Serving {server.info.summary} at {server.url}")
            if server.key:
                show(f"Key: {made_key}" if made_key else f"The key is {KEY_VARIABLE}.")
            note("Ctrl+C stops it.")
        server.wait()


class _Log(Observer):
    """Prints a line for each request that has ended. It holds none of the request's text."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._last_notes: list[str] = []

    def ended(self, exchange: Exchange) -> None:
        notes = list(exchange.asked.notes)
        for choice in exchange.choices:
            notes += [*choice.prompt.notes, *(choice.done.warnings if choice.done else ())]
        notes = list(dict.fromkeys(notes))
        if self._as_json:
            self._show_json(exchange, notes)
            return
        for line in notes:
            if line not in self._last_notes:
                warn(line)
        self._last_notes = notes
        outcome = "hung up" if exchange.hung_up else exchange.error
        parts = (
            shortened(exchange.client) or "A client",
            f"{count(exchange.prompt_tokens, 'token')} in, {exchange.cached_tokens:,} cached",
            f"{exchange.completion_tokens:,} out",
            f"{exchange.seconds:.2f} s",
        )
        note(" · ".join([*parts, str(outcome)] if outcome else parts))

    def _show_json(self, exchange: Exchange, notes: list[str]) -> None:
        line: dict[str, Any] = {"event": "request"}
        for name in ("id", "client", "prompt_tokens", "cached_tokens", "completion_tokens"):
            line[name] = getattr(exchange, name)
        line |= {"seconds": exchange.seconds, "hung_up": exchange.hung_up, "warnings": notes}
        with suppress(OSError, LmtuiError):  # a reader that has left must not cost a client
            show_json(line | {"error": exchange.error and str(exchange.error)})
