"""The model that the screens share: loaded when it is needed, and replaced or freed on request."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from typing import Literal

from msgspec import structs

from lmtui.backends.llama.status import APP_COMMAND, llama_status
from lmtui.host.jobs import Load
from lmtui.host.process import UNHEARD, Callbacks, ModelProcess, Unloaded
from lmtui.jobs import Event, Job
from lmtui.models.options import ModelInfo, ModelOptions
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Progress

State = Literal["unloaded", "loading", "ready", "failed"]


class Engine:
    def __init__(self, options: ModelOptions, callbacks: Callbacks = UNHEARD) -> None:
        self.options = options
        self.attempted = options
        """What was last asked for, whether or not it loaded."""
        self.info: ModelInfo | None = None
        """The model that was loaded last."""
        self.process: ModelProcess | None = None
        self._callbacks, self._on_change = callbacks, callbacks.on_change
        self._working = options
        """The last options that loaded, to fall back on."""
        self._loading: asyncio.Task[ModelInfo] | None = None
        self._failure: LmtuiError | None = None
        self._used = time.monotonic()
        self._device = options.device
        self._listeners: list[Callable[[], None]] = []

    def listen(self, on_switch: Callable[[], None]) -> None:
        """Calls back when another model or engine is chosen, which makes results stale."""
        self._listeners.append(on_switch)

    @property
    def state(self) -> State:
        if self._loading and not self._loading.done():
            return "loading"
        if self.problem:
            return "failed"
        return "ready" if self.process and not self.process.failure else "unloaded"

    @property
    def problem(self) -> str | None:
        failure = self._failure or (self.process and self.process.failure)
        return str(failure) if failure and not isinstance(failure, Unloaded) else None

    @property
    def progress(self) -> Progress | None:
        starting = Progress("Starting") if self.state == "loading" else None
        return (self.process and self.process.progress) or starting

    @property
    def idle_seconds(self) -> float:
        is_idle = self.state == "ready" and self.process and not self.process.is_busy
        return time.monotonic() - self._used if is_idle else 0.0

    def holds_idle_gpu(self, minutes: float) -> bool:
        """Returns whether the model has sat unused on a GPU for that long. Zero is never."""
        on_gpu = self.info is not None and self.info.device.startswith(("cuda", "mps"))
        return on_gpu and 0 < 60 * minutes < self.idle_seconds

    async def ready(self) -> ModelInfo:
        """Loads the model if need be, and describes it. Cancelling this leaves it loading."""
        self._callbacks.on_use()
        if self.state in ("unloaded", "failed"):
            self._start_loading()
        while True:
            loading = self._loading
            assert loading is not None
            await asyncio.wait([loading])
            if loading is self._loading:  # or else another model was chosen meanwhile
                if loading.cancelled():
                    raise asyncio.CancelledError
                return loading.result()

    async def run(self, job: Job[Event]) -> AsyncIterator[Event]:
        await self.ready()
        assert self.process is not None
        try:
            async with aclosing(self.process.run(job)) as events:
                async for event in events:
                    yield event
        finally:
            self.mark_used()

    def mark_used(self) -> None:
        """Starts the idle time anew, after work that was given to `process` directly."""
        self._used = time.monotonic()

    async def ask(self, job: Job[Event]) -> Event:
        """Runs a job, and returns its last event."""
        return [event async for event in self.run(job)][-1]

    async def switch(self, options: ModelOptions) -> ModelInfo:
        """Loads another model. If that fails or is cancelled, the next job loads the old one."""
        options.check_backend()
        if options.backend == "llama":
            llama_status().check(APP_COMMAND)  # now, so that the model in use stays loaded
        is_other = options != self.options
        self.options = self.attempted = options
        self._start_loading()
        for listener in self._listeners if is_other else ():
            listener()
        return await self.ready()

    def other_backend(self) -> ModelOptions:
        """Returns the options for the same model on the other of PyTorch and llama.cpp."""
        now = self.options.backend
        if now == "auto" and self.info:
            now = self.info.backend
        if now == "torch":
            self._device = self.options.device
            return self.options.on("llama")
        return structs.replace(self.options.on("torch"), device=self._device)

    def cancel_loading(self) -> None:
        if self._loading:
            self._loading.cancel()

    async def release(self) -> None:
        """Ends the model process, which is the only way to free all of a GPU's memory."""
        self.cancel_loading()
        if self._loading:
            await asyncio.wait([self._loading])
        if self.process:
            await self.process.close()
        self._on_change()

    def _start_loading(self) -> None:
        self.cancel_loading()
        self._failure = None
        self._loading = asyncio.create_task(self._load(self.options, self._loading))
        self._loading.add_done_callback(self._loaded)
        self._on_change()

    def _loaded(self, task: asyncio.Task[ModelInfo]) -> None:
        if not task.cancelled():
            task.exception()  # or else asyncio logs a failure that nobody was waiting for
        self._on_change()

    async def _load(
        self, options: ModelOptions, before: asyncio.Task[ModelInfo] | None
    ) -> ModelInfo:
        try:
            if before:
                await asyncio.wait([before])
            if self.process:
                await self.process.close()  # first, so that both are never in memory together
            self.process = await ModelProcess.start(self._callbacks)
            (self.info,) = [info async for info in self.process.run(Load(options))]
        except (LmtuiError, asyncio.CancelledError) as error:
            if self._loading is asyncio.current_task():
                self.options = self._working
                self._failure = error if isinstance(error, LmtuiError) else None
            if self.process:
                await self.process.close()
            raise
        self._working, self._used = options, time.monotonic()
        return self.info
