"""Paints the screen on a timer, as often as the link to the terminal allows."""

import asyncio
import time

from textual.app import App

from lmtui.ui.dialogs import Dialog
from lmtui.ui.screen import BaseScreen
from lmtui.ui.terminal import Link, MeteredDriver
from lmtui.ui.textual_internals import driver_of

_ECHO_SECONDS = 0.015


class Painter:
    def __init__(self, app: App[None], link: Link) -> None:
        self._app, self._link = app, link
        self._frame: asyncio.TimerHandle | None = None
        self._painted, self._has_waited = 0.0, False

    @property
    def is_due(self) -> bool:
        """Whether something has changed since the last frame."""
        return self._frame is not None

    def request_frame(self) -> None:
        if self._frame is None and self._app.is_running:
            self._schedule(self._painted + self._link.frame_seconds - time.monotonic())

    def hurry(self) -> None:
        """Paints the next frame at once, so that what a key changes waits for no timer."""
        self._painted = 0.0
        if self._frame:
            self._schedule(0)

    def yield_to_echo(self) -> None:
        """Delays a frame, once, so that a typed character goes out alone and ahead of it."""
        if self._frame and not self._has_waited:
            self._has_waited = True
            self._schedule(max(self._frame.when() - time.monotonic(), _ECHO_SECONDS))

    def draw(self) -> None:
        """Brings the widgets up to date with their controllers."""
        for screen in self._app.screen_stack:
            if isinstance(screen, BaseScreen | Dialog) and screen.is_mounted:
                screen.draw()

    def _schedule(self, wait: float) -> None:
        if self._frame:
            self._frame.cancel()
        loop = asyncio.get_running_loop()
        self._frame = loop.call_later(max(wait, 0), self._app.call_next, self._paint)

    def _paint(self) -> None:
        self._frame, self._painted, self._has_waited = None, time.monotonic(), False
        if not self._app.is_running:  # its widgets are being taken down
            return
        if isinstance(driver := driver_of(self._app), MeteredDriver) and driver.is_behind:
            self._painted += 0.01 - self._link.frame_seconds
            self.request_frame()
        else:
            self.draw()
