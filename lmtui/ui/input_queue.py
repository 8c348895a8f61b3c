"""Keys, pastes and clicks take effect one at a time, in the order that they came.

Textual passes each event along its widgets' own queues, and opens a dialog some time after the key
that asked for it. Left to that, the later keys of a burst overtake the earlier ones.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from textual import events
from textual.app import App
from textual.dom import DOMNode
from textual.worker import NoActiveWorker, Worker, get_current_worker

from lmtui.ui.workers import is_active

_GRACE_SECONDS = 0.5
"""How long input still waits for an action that has turned to the model."""
PATIENCE_SECONDS = 3.0
"""After this long, a key that means "stop" cancels the action that input is waiting for."""
_GIVING_UP = ("escape", "ctrl+c", "ctrl+q")


class InputQueue:
    def __init__(self, app: App[None], dispatch: Callable[[events.Event], Awaitable[None]]) -> None:
        self._app, self._dispatch = app, dispatch
        self._events: deque[events.Event] = deque()
        self._holders: dict[Worker[Any], float] = {}
        """The workers that input waits for, each until its deadline."""
        self._changed = asyncio.Event()
        self._drained_screen: DOMNode | None = None
        self._is_dispatching = False

    @property
    def is_empty(self) -> bool:
        return not self._events and not self._is_dispatching

    @property
    def is_held(self) -> bool:
        return bool(self._pending_holders())

    def put(self, event: events.Event) -> None:
        self._events.append(event)
        self._changed.set()

    def hold(self, worker: Worker[Any]) -> None:
        """Makes input wait until the worker ends or is released: it may be opening a dialog."""
        self._holders[worker] = math.inf

    def release(self, worker: Worker[Any]) -> None:
        self._holders.pop(worker, None)
        self._changed.set()

    def release_soon(self) -> None:
        """Stops waiting for the current worker, which has begun something that may take long."""
        with suppress(NoActiveWorker):
            if (worker := get_current_worker()) in self._holders:
                deadline = time.monotonic() + _GRACE_SECONDS
                self._holders[worker] = min(self._holders[worker], deadline)

    async def run(self) -> None:
        while True:
            while not self._events:
                await self._wait_for_change(None)
            await self.wait_for(self._pending_holders)
            if self._app.screen is not self._drained_screen:
                await self.drain()
            self._is_dispatching = True
            event = self._events.popleft()
            await self._dispatch(event)
            if not isinstance(event, events.MouseMove):
                await self.drain()
            self._is_dispatching = False

    async def wait_for(self, pending: Callable[[], list[Worker[Any]]]) -> bool:
        """Waits until no worker is pending. Returns False if the user gave up on them."""
        started = time.monotonic()
        while workers := pending():
            if time.monotonic() > started + PATIENCE_SECONDS and self._skip_to_giving_up():
                for worker in workers:
                    worker.cancel()
                return False
            await self._wait_for_change(0.02)
        return True

    async def drain(self) -> None:
        """Lets the widgets finish with what they have been sent.

        An event bubbles from the focused widget up to the app, which runs any binding for it. That
        can post a message to the widget again, so it takes two rounds.
        """
        screen = self._app.screen
        for _ in range(2):
            start = self._app.focused or self._app.screen
            for node in start.ancestors_with_self:
                await _handled_all(node)
        self._drained_screen = screen

    def _pending_holders(self) -> list[Worker[Any]]:
        now = time.monotonic()
        return [each for each, until in self._holders.items() if now < until and is_active(each)]

    def _skip_to_giving_up(self) -> bool:
        """Drops the keys before one that means "stop": their dialog will now not open."""
        for at, event in enumerate(self._events):
            if isinstance(event, events.Key) and event.key in _GIVING_UP:
                for _ in range(at):
                    self._events.popleft()
                return True
        return False

    async def _wait_for_change(self, seconds: float | None) -> None:
        self._changed.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()


async def _handled_all(node: DOMNode) -> None:
    """Waits until a widget has emptied its queue, or has been closed."""
    reached: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    if node.call_later(lambda: reached.set_result(None)):
        ends = [reached] if isinstance(node, App) else [reached, node.task]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
