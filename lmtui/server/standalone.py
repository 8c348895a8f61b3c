"""A server with a model process of its own, for `lmtui serve` and for Python."""

import asyncio
import threading
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from lmtui.backends.intervention import Ablate, Intervention, Steer
from lmtui.decoding.settings import Settings
from lmtui.host.engine import Engine
from lmtui.host.process import Callbacks
from lmtui.models.options import DEFAULT_MODEL, ModelInfo, ModelOptions
from lmtui.remote.keys import bind_bare_key
from lmtui.server.exchange import Observer, Overrides
from lmtui.server.listening import Endpoint, Listener
from lmtui.util.arguments import checks_arguments
from lmtui.util.errors import LmtuiError, check_keys, warn
from lmtui.util.progress import Report, ignore

IDLE_MINUTES = 30.0


class Server:
    """A server that runs in a thread until it is closed. It is ready when it has been made."""

    info: ModelInfo
    """The model that it serves."""
    url: str
    """The base URL for a client, or `unix:PATH` for a socket."""
    key: str | None
    """None on a socket."""

    def __init__(
        self,
        options: ModelOptions,
        endpoint: Endpoint,
        overrides: Overrides,
        idle_minutes: float = IDLE_MINUTES,
        observer: Observer | None = None,
        report: Report = ignore,
        record: bool | None = None,
        record_mb: float | None = None,
    ) -> None:
        options.check_backend()
        self._report = report
        self.engine = Engine(options, Callbacks(on_change=self._show_progress))
        self.listener = Listener(self.engine, endpoint, observer, record, record_mb)
        self.listener.application.overrides = overrides
        self.url, self.key = self.listener.url, self.listener.key
        self._loaded: Future[ModelInfo] = Future()
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(self._serve(overrides, idle_minutes))
        self._ended = threading.Event()
        threading.Thread(target=self._run, daemon=True).start()
        try:
            self.info = self._loaded.result()
        except BaseException:
            self.close()
            raise
        for warning in self.info.warnings or ():
            warn(warning)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def wait(self) -> None:
        """Blocks until another thread closes it, or until Ctrl+C."""
        self._ended.wait()

    def close(self) -> None:
        """Stops listening, and frees the model."""
        with suppress(RuntimeError):  # its loop is closed already
            self._loop.call_soon_threadsafe(self._cancel)
        self._ended.wait()

    def _cancel(self) -> None:
        if not self._task.cancelling():
            self._task.cancel()

    def _run(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(asyncio.wait([self._task]))
        finally:
            self._ended.set()

    async def _serve(self, overrides: Overrides, idle_minutes: float) -> None:
        engine = self.engine
        try:
            async with self.listener:
                info = await engine.ready()
                await self.listener.override(overrides)
                self._loaded.set_result(info.with_applied(overrides.intervention))
                while True:
                    await asyncio.sleep(1)
                    if engine.holds_idle_gpu(idle_minutes):
                        await engine.release()
        except LmtuiError as error:
            failure = error
        finally:
            await engine.release()
        self._loaded.set_exception(failure)

    def _show_progress(self) -> None:
        if not self._loaded.done() and (progress := self.engine.progress):
            self._report(progress)


@checks_arguments
def serve(
    model: str | Path = DEFAULT_MODEL,
    *,
    port: int | None = None,
    socket: str | Path | None = None,
    key: str | None = None,
    steer: Steer = (),
    ablate: Ablate = (),
    settings: dict[str, Any] | None = None,
    record: bool | None = None,
    record_mb: float | None = None,
    idle_minutes: float = IDLE_MINUTES,
    observer: Observer | None = None,
    report: Report = ignore,
    **options: Any,
) -> Server:
    """Loads a model, and answers OpenAI's API with it until the server is closed.

    `steer`, `ablate` and `settings`, which holds fields of `Settings`, apply to every request.
    The other keyword arguments are the fields of `ModelOptions`.
    """
    check_keys("serve", options, ModelOptions.__struct_fields__, "argument")
    options = {
        name: str(each) if isinstance(each, Path) else each for name, each in options.items()
    }
    wanted = ModelOptions(model=str(model), **options).on_its_server()
    bind_bare_key(wanted.urls)
    endpoint = Endpoint(port=port, socket=socket, key=key)
    checked = Settings().replace(**settings or {})
    overrides = Overrides(
        intervention=Intervention.of(steer, ablate),
        settings={name: getattr(checked, name) for name in settings or ()},
    )
    return Server(wanted, endpoint, overrides, idle_minutes, observer, report, record, record_mb)
