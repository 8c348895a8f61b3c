"""The app's end of a model process, and the pool of those that run standalone jobs."""

import asyncio
import itertools
import os
import signal
import subprocess
import sys
from collections.abc import AsyncGenerator, Callable
from contextlib import ExitStack, aclosing, suppress
from typing import NamedTuple, Self

import msgspec

from lmtui.host.wire import Call, WireReply, line
from lmtui.jobs import BaseJob, Event, StandaloneJob
from lmtui.util import paths, storage
from lmtui.util.errors import LmtuiError, OutOfMemoryError
from lmtui.util.progress import Progress

COMMAND = [sys.executable, "-P", "-m", "lmtui.host.server"]

_LONGEST_LINE = 1 << 28
_LONGEST_LOG = 1_000_000
_ADVICE = {
    signal.SIGILL: "llama.cpp was built for another CPU: run `lmtui install-llama --rebuild` here.",
    signal.SIGKILL: "The machine may have run out of memory: try a smaller model or --context.",
}


class Unloaded(LmtuiError):
    """The process was ended on purpose, in the middle of a job."""


class Callbacks(NamedTuple):
    """How the app hears from its processes, apart from the events of a job."""

    on_change: Callable[[], None] = lambda: None
    on_warning: Callable[[str], None] = lambda text: None
    on_use: Callable[[], None] = lambda: None
    """Called in each task that is about to wait for a model."""
    on_job: Callable[[object], None] = lambda job: None
    """Called with each job, as it is sent."""


UNHEARD = Callbacks()


class ModelProcess:
    def __init__(self, child: asyncio.subprocess.Process, callbacks: Callbacks) -> None:
        self.pid = child.pid
        self.memory = 0
        """Bytes in use on the model's device, as of the last job."""
        self.progress: Progress | None = None
        self.failure: LmtuiError | None = None
        """Why the process is gone, if it is."""
        self._child = child
        self._on_change, self._on_warning = callbacks.on_change, callbacks.on_warning
        self._on_job = callbacks.on_job
        self._ids = itertools.count(1)
        self._jobs: dict[int, asyncio.Queue[WireReply | None]] = {}
        self._asides: set[int] = set()
        self._reader = asyncio.create_task(self._read())

    @classmethod
    async def start(cls, callbacks: Callbacks = UNHEARD) -> Self:
        with ExitStack() as stack:
            log = subprocess.DEVNULL
            with suppress(OSError):  # a read-only home costs only the log
                file = stack.enter_context(storage.open_to_append(paths.log_file()))
                if file.tell() > _LONGEST_LOG:
                    file.truncate(0)
                log = file.fileno()
            # In a session of its own it has no terminal to spoil, and gets none of its signals.
            child = await asyncio.create_subprocess_exec(
                *COMMAND,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
                limit=_LONGEST_LINE,
            )
        return cls(child, callbacks)

    @property
    def is_busy(self) -> bool:
        return bool(self._jobs)

    @property
    def has_queue(self) -> bool:
        return len(self._jobs.keys() - self._asides) > 1

    async def run(self, job: BaseJob[Event]) -> AsyncGenerator[Event, None]:
        """Yields a job's events. Leaving the loop early, or cancelling it, cancels the job."""
        if self.failure:
            raise self.failure
        number, decode = next(self._ids), msgspec.json.Decoder(job.event_type()).decode
        replies = self._jobs[number] = asyncio.Queue()
        if job.out_of_band:
            self._asides.add(number)
        self._send(Call.of(number, job))
        self._on_job(job)
        ended = False
        try:
            while reply := await replies.get():
                if ended := reply.kind == "end":
                    return
                if reply.kind != "event":
                    kind = OutOfMemoryError if reply.kind == "out_of_memory" else LmtuiError
                    raise kind(msgspec.json.decode(reply.body))
                self._on_change()  # the frame comes after the caller has taken the event in
                yield decode(reply.body)
            raise self.failure or Unloaded()
        finally:
            del self._jobs[number]
            self._asides.discard(number)
            if not job.out_of_band:
                self.progress = None
            if not ended and not self.failure:
                self._send(Call(number))
            self._on_change()

    async def close(self) -> None:
        """Ends the process. When this returns, its memory is free."""
        self.failure = self.failure or Unloaded("The model was unloaded before the job ended.")
        assert self._child.stdin is not None
        self._child.stdin.close()
        try:
            await asyncio.wait_for(asyncio.shield(self._reader), 1.2)
        except TimeoutError:
            self._kill()
            await self._reader

    def _send(self, call: Call) -> None:
        assert self._child.stdin is not None
        self._child.stdin.write(line(call))

    async def _read(self) -> None:
        assert self._child.stdout is not None
        decode = msgspec.json.Decoder(WireReply).decode
        with suppress(msgspec.DecodeError, ValueError):  # a line that its death cut short
            async for text in self._child.stdout:
                self._deliver(decode(text))
        with suppress(TimeoutError):
            await asyncio.wait_for(self._child.wait(), 1)
        self._kill()  # along with anything that it started
        status = await self._child.wait()
        self.failure = self.failure or LmtuiError(_exit_message(status))
        for replies in self._jobs.values():
            replies.put_nowait(None)
        self._on_change()

    def _deliver(self, reply: WireReply) -> None:
        if reply.kind == "end":
            self.memory = msgspec.json.decode(reply.body)
        if reply.id not in self._jobs:
            return
        if reply.kind == "warning":
            self._on_warning(msgspec.json.decode(reply.body))
        elif reply.kind == "progress":
            self.progress = msgspec.json.decode(reply.body, type=Progress)
            self._on_change()
        else:
            if self.progress and self.progress.unit == "tokens":
                self.progress = None  # the prompt has been read
            self._jobs[reply.id].put_nowait(reply)

    def _kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)


class WorkerPool:
    """Runs jobs that load their own models in other processes, apart from the shared model."""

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
        """Yields a job's events from a process of its own, which ends with the job."""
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


def _exit_message(status: int) -> str:
    if status >= 0:
        return f"The model process ended with status {status}. Its log is {paths.log_file()}."
    number = signal.Signals(-status)
    advice = _ADVICE.get(number, f"Its log is {paths.log_file()}.")
    return f"The model process died of {number.name}. {advice}"
