"""A second process, for jobs that load their own models, so that the shared one stays as it is."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from lmtui.host.process import UNHEARD, Callbacks, ModelProcess
from lmtui.jobs import Event, StandaloneJob


class WorkerPool:
    def __init__(self, callbacks: Callbacks = UNHEARD) -> None:
        self.process: ModelProcess | None = None
        """For light jobs, and kept between them."""
        self._heavy: set[ModelProcess] = set()
        self._callbacks = callbacks
        self._starting = asyncio.Lock()

    @property
    def processes(self) -> list[ModelProcess]:
        return [*self._heavy, *filter(None, [self.process])]

    async def ask(self, job: StandaloneJob[Event]) -> Event:
        async with self._starting:
            if self.process is None or self.process.failure:
                self.process = await ModelProcess.start(self._callbacks)
        return [event async for event in self.process.run(job)][-1]

    async def run(self, job: StandaloneJob[Event]) -> AsyncGenerator[Event, None]:
        """In a process of its own, which ends with the job and so frees all that it took."""
        self._callbacks.on_use()
        self._heavy.add(process := await ModelProcess.start(self._callbacks))
        try:
            async with aclosing(process.run(job)) as events:
                async for event in events:
                    yield event
        finally:
            await asyncio.shield(process.close())
            self._heavy.discard(process)

    async def close(self) -> None:
        await asyncio.gather(*(process.close() for process in self.processes))
