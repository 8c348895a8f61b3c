"""The model process. It runs jobs in order, and ends when the app's end of the pipe closes."""

import os
import queue
import signal
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Iterator
from typing import Any, BinaryIO

import msgspec

from lmtui.host.jobs import Load
from lmtui.host.wire import Call, WireReply, line, raw
from lmtui.jobs import BaseJob, Job, LoadedModel, StandaloneJob
from lmtui.util import machine, process
from lmtui.util.errors import LmtuiError, OutOfMemoryError, recording_warnings, showing_warnings
from lmtui.util.progress import Progress

_UNWIND_SECONDS = 1.0
"""How long a job gets to clean up after itself, once the app is gone."""
_PROGRESS_SECONDS = 0.05
_IDLE_SECONDS = 2.0


class _Cancelled(BaseException):
    pass


class JobServer:
    def __init__(self, calls: BinaryIO, replies: BinaryIO) -> None:
        self._model: LoadedModel | None = None
        self._inbox: queue.SimpleQueue[Call | None] = queue.SimpleQueue()
        # Unbounded, so that an app which is slow to read never holds the model up.
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._asides: deque[Call] = deque()
        self._cancelled: set[int] = set()
        self._closing = False
        self._current = 0
        self._reported = ("", 0.0)
        threading.Thread(target=self._listen, args=[calls], daemon=True).start()
        threading.Thread(target=self._speak, args=[replies], daemon=True).start()

    def serve(self) -> None:
        while (call := self._next_call()) and not self._closing:
            if call.out_of_band:
                self._answer_asides()
            else:
                self._reported = ("", 0.0)
                self._answer(call)
        if self._model:
            self._model.runner.save_cache()

    def _answer(self, call: Call) -> None:
        outer, self._current = self._current, call.id
        try:
            self._do(call.decode())
        except _Cancelled:
            pass
        except (OutOfMemoryError, MemoryError) as error:
            self._send("out_of_memory", str(error) or "The machine ran out of memory.")
        except LmtuiError as error:
            self._send("error", str(error))
        except Exception as error:  # a fault of ours or a library's must not cost the model
            traceback.print_exc()
            self._send("error", f"Unexpected {type(error).__name__}: {error}. See the log.")
        if not self._closing:  # an end would tell the app that the job had finished
            device = self._model.info.device if self._model else "cpu"
            self._send("end", machine.memory_in_use(device))
        self._cancelled.discard(call.id)
        self._current = outer

    def _answer_asides(self) -> None:
        for _ in range(len(self._asides)):  # those that come meanwhile wait for the next event
            self._answer(self._asides.popleft())

    def _next_call(self) -> Call | None:
        while self._model:
            try:
                return self._inbox.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                if not self._use_idle_time(self._model):
                    break
        return self._inbox.get()

    def _use_idle_time(self, model: LoadedModel) -> bool:
        try:
            return model.runner.use_idle_time()
        except Exception:  # it only gains speed, so it must not cost the model
            traceback.print_exc()
            return False

    def _do(self, job: BaseJob[Any]) -> None:
        self._check_cancelled()
        with showing_warnings(lambda text: self._send("warning", text)), recording_warnings([]):
            for event in self._run(job):
                if event is not None:
                    self._send("event", event)
                self._check_cancelled()
                if not job.out_of_band:
                    self._answer_asides()

    def _run(self, job: BaseJob[Any]) -> Iterator[object]:
        if isinstance(job, Load):
            self._model = LoadedModel(job.options, self._report)
            return iter([self._model.info])
        if isinstance(job, StandaloneJob):
            return job.events(self._report)
        assert isinstance(job, Job) and self._model, "the job needs a loaded model"
        return self._model.events(job)

    def _report(self, progress: Progress) -> None:
        self._check_cancelled()
        label, when = self._reported
        is_due = progress.label != label or time.monotonic() > when + _PROGRESS_SECONDS
        if progress.label and is_due:
            self._reported = (progress.label, time.monotonic())
            self._send("progress", progress)

    def _check_cancelled(self) -> None:
        if self._closing or self._current in self._cancelled:
            raise _Cancelled

    def _send(self, kind: Any, body: object) -> None:
        self._outbox.put(line(WireReply(self._current, kind, raw(body))))

    def _listen(self, calls: BinaryIO) -> None:
        try:
            for text in calls:
                call = msgspec.json.decode(text, type=Call)
                if not call.kind:
                    self._cancelled.add(call.id)
                else:
                    if call.out_of_band:
                        self._asides.append(call)
                    self._inbox.put(call)  # for an aside, this only wakes an idle server
        finally:
            self._closing = True
            self._inbox.put(None)
            time.sleep(_UNWIND_SECONDS)
            os.killpg(os.getpid(), signal.SIGKILL)

    def _speak(self, replies: BinaryIO) -> None:
        try:
            while True:
                replies.write(self._outbox.get())
                replies.flush()
        except OSError:
            pass  # the app is gone, as `_listen` is about to find


def main() -> None:
    # Libraries print to standard output, so the pipe moves to where only we know it.
    calls, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    process.claim()
    JobServer(calls, replies).serve()
    sys.stderr.flush()
    os._exit(0)  # tearing the engines down politely takes seconds, and frees nothing more


if __name__ == "__main__":
    main()
