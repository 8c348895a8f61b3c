"""The one way to run work in the background: Textual's workers, in exclusive groups."""

import asyncio
import itertools
import time
from collections.abc import Callable
from typing import Any

from textual.worker import Worker, get_current_worker

from lmtui.ui.bell import should_ring
from lmtui.ui.context import AppContext, Work

_GROUP_NUMBERS = itertools.count()


class WorkerGroup:
    """Runs background work, one piece at a time: starting another cancels the one before.

    Errors go to the status line. The screen is repainted when the work starts and ends, and after
    each event of a job, so the work only has to change its controller's state.
    """

    def __init__(self, context: AppContext, busy: str = "A job is running on this screen") -> None:
        """`busy` is the title of the question that `make_way` asks."""
        self._context, self._busy = context, busy
        self._name = f"group-{next(_GROUP_NUMBERS)}"
        self._worker: Worker[None] | None = None
        self._label: object = None
        self._idle = asyncio.Event()
        self.on_start: Callable[[], None] = lambda: None
        self.on_end: Callable[[], None] = lambda: None
        """Called once a piece of work has finished, failed or been cancelled."""

    @property
    def worker(self) -> Worker[None] | None:
        """Textual's worker, while it runs."""
        return self._worker if self._worker and is_active(self._worker) else None

    @property
    def is_running(self) -> bool:
        return self.worker is not None

    @property
    def label(self) -> object:
        """What the running work was started as, or None if nothing runs."""
        return self._label if self.is_running else None

    def start(self, work: Work, delay: float = 0.0, label: object = None) -> None:
        """Starts `work` after `delay` seconds, and cancels what was running."""

        async def run() -> None:
            began = time.monotonic()
            try:
                if delay:
                    await asyncio.sleep(delay)
                await work()
            finally:
                app, is_cancelled = self._context.app, get_current_worker().is_cancelled
                if not is_cancelled and should_ring(time.monotonic() - began, app.app_focus):
                    app.bell()
                asyncio.get_running_loop().call_soon(self._ended)  # when `is_running` is false

        self._worker = self._context.start_worker(run, self._name)
        self._label = label
        self._idle.clear()
        self.on_start()

    async def make_way(self, deed: str) -> None:
        """Asks whether running work may be replaced. If not, the caller is cancelled.

        `deed` is the choice that agrees, such as "Stop it, and search". The work runs on until
        the next `start` or `cancel`.
        """
        if self.is_running:
            await self._context.confirm(self._busy, deed)

    def cancel(self) -> None:
        if self._worker:
            self._worker.cancel()
        self._worker = None
        self._idle.set()

    async def wait(self) -> None:
        """Waits until nothing runs, including work that replaces the present piece."""
        while self.is_running:
            await self._idle.wait()

    def _ended(self) -> None:
        if not self.is_running:
            self._idle.set()
        self.on_end()


def is_active(worker: Worker[Any]) -> bool:
    return not (worker.is_finished or worker.is_cancelled)
