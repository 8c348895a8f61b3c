"""Using the app in tests: headless, or through a real pseudo-terminal."""

import asyncio
import fcntl
import os
import pty
import select
import struct
import subprocess
import sys
import termios
import time
from contextlib import asynccontextmanager, suppress
from unittest.mock import patch

import psutil
import pyte
from support import GPT2
from textual import events
from textual._compositor import Compositor
from textual.geometry import Size
from textual.keys import _character_to_key
from warm_start import warm_starts

from lmtui import ModelOptions, Settings
from lmtui.sessions.branch import Branch, outline
from lmtui.ui.app import Launch, Lmtui

GREEDY = Settings(temperature=0.0, max_tokens=24)
PATIENCE = 180
"""Seconds after which a condition that has not come about fails its test."""


class User:
    def __init__(self, app, pilot):
        self.app, self.pilot, self.faults = app, pilot, []
        app.context.fault = self.faults.append

    @property
    def own(self):
        return self.app.base.controller

    @property
    def screen(self):
        return "\n".join(
            strip.text.rstrip() for strip in self.app.screen._compositor.render_strips()
        )

    @property
    def workers(self):
        """The work in progress."""
        return [each for each in self.app.workers if each.group != "input"]

    @property
    def message(self):
        return self.app.context.message[0]

    @property
    def branch(self):
        """The one on the Write screen."""
        session = self.app.controller_of("write").session
        return Branch(session, session.head)

    @property
    def answer(self):
        return self.branch.passages[-1].text

    @property
    def leaves(self):
        """Every branch of the session."""
        session = self.branch.session
        return [Branch(session, each.nodes[-1].id) for each in outline(session) if each.is_leaf]

    async def ask(self, text):
        """Send a message, and wait for the end of its answer."""
        await self.send(text)
        await self.rest()

    async def press(self, *keys):
        """The keys arrive in one burst. It returns once they have taken effect and are drawn."""
        await self.post(*map(key_event, keys))

    async def paste(self, text):
        await self.post(events.Paste(text))

    async def click(self, x, y):
        await self.post(*click_events(x, y))

    async def post(self, *inputs):
        for event in inputs:
            event.set_sender(self.app)
            await self.app.on_event(event)
        await self.settle()

    async def send(self, text):
        """Replace the field's text, and press Enter."""
        await self.settle()
        self.app.screen.query_one("#field").put(text)
        await self.press("enter")

    async def command(self, words):
        await self.press("ctrl+p", *words, "enter")

    async def resize(self, width, height):
        self.app._driver._size = size = Size(width, height)
        self.app.post_message(events.Resize(size, size))
        await self.until(lambda: self.app.screen._compositor.size == size)
        await self.draw()

    async def settle(self):
        app = self.app
        await self._wait(lambda: app.input.is_empty and not app.input.is_held, "the input handled")
        await self.draw()
        await self._wait(lambda: not app.screen._callbacks, "the screen woken")

    async def draw(self):
        """Lay out and draw now, and not when the timers say. Drawing can change the layout."""
        for _ in range(2):
            if self.app._exit:
                return
            await self.app.input.drain()
            for screen in self.app.screen_stack:
                screen._on_timer_update()
            self.app.painter.draw()
        await self.app.input.drain()
        self.app.screen._on_timer_update()

    async def until(self, wanted):
        """A text on the screen, or a condition."""
        if callable(wanted):
            await self._wait(wanted, wanted)
        else:
            await self._wait(lambda: wanted in self.screen, wanted, every=0.03)
        assert not self.app._exit, "the app has ended"
        await self.draw()

    async def rest(self):
        """Until no work is left. Work that waits in a dialog never ends."""
        await self.settle()
        await self.until(lambda: not self.workers)

    async def until_saved(self):
        """Until the app's own timer has next saved its work."""
        store, saves = self.app.context.store, []
        with patch.object(store, "save", lambda save=store.save: saves.append(save())):
            await self.until(lambda: saves)

    async def _wait(self, condition, name, every=0.005):
        deadline = time.monotonic() + PATIENCE
        while not self.app._exit and not condition():
            self.check()
            assert time.monotonic() < deadline, f"never saw {name}:\n{self.screen}"
            await asyncio.sleep(every)
        self.check()

    def check(self):
        for fault in [*self.faults, self.app._exception]:
            if fault:
                raise fault


def key_event(key):
    if len(key) == 1:
        return events.Key(_character_to_key(key), key)
    return events.Key(key, {"space": " ", "enter": "\r", "tab": "\t"}.get(key))


def mouse_event(kind, x, y, button=0):
    return kind(None, x, y, 0, 0, button, False, False, False, screen_x=x, screen_y=y)


def click_events(x, y):
    return [mouse_event(kind, x, y, 1) for kind in (events.MouseDown, events.MouseUp)]


def where(user, text):
    rows = enumerate(user.screen.splitlines())
    return next((line.index(text), y) for y, line in rows if text in line)


async def drag(user, start, end):
    await user.post(mouse_event(events.MouseDown, *start, 1))
    await user.post(mouse_event(events.MouseMove, *end, 1))
    await user.post(mouse_event(events.MouseUp, *end, 1))


@asynccontextmanager
async def using(model=GPT2, backend="llama", size=(80, 24), launch=None, **write):
    options = ModelOptions(model=str(model), backend=backend)
    app = Lmtui(Launch(options, {"write": {"settings": GREEDY} | write}, **launch or {}))
    # Frames that nobody sees would take most of a test's time. `User.screen` renders its own.
    with patch.object(Compositor, "render_update", lambda *given, **named: None), warm_starts():
        async with app.run_test(size=size) as pilot:
            user = User(app, pilot)
            await user.until(lambda: app.opened and app.base.is_mounted)
            yield user
            user.check()


class Terminal:
    def __init__(
        self, *arguments, size=(80, 24), controlling=True, program=("-m", "lmtui"), **variables
    ):
        self.fd, child = pty.openpty()
        fcntl.ioctl(child, termios.TIOCSWINSZ, struct.pack("4H", size[1], size[0], 0, 0))
        environment = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES")}
        self.process = subprocess.Popen(
            [sys.executable, *program, *map(str, arguments)],
            **dict.fromkeys(("stdin", "stdout", "stderr"), child),
            env=environment | {"TERM": "xterm-256color", "COLORTERM": "truecolor"} | variables,
            start_new_session=True,
            preexec_fn=(lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)) if controlling else None,
        )
        os.close(child)
        self.display, self.received = pyte.Screen(*size), b""
        self._stream = pyte.ByteStream(self.display)

    @property
    def screen(self):
        return "\n".join(self.display.display)

    def is_readable(self, seconds):
        return bool(select.select([self.fd], [], [], seconds)[0])

    def read(self, seconds, most=65536):
        if self.is_readable(seconds):
            with suppress(OSError):  # the program has ended
                self.received += (data := os.read(self.fd, most))
                self._stream.feed(data)

    def until(self, wanted):
        """A text on the screen, or a condition."""
        deadline = time.monotonic() + PATIENCE
        while not (wanted() if callable(wanted) else wanted in self.screen):
            assert time.monotonic() < deadline, f"never saw {wanted}:\n{self.screen}"
            assert callable(wanted) or self.process.poll() is None, f"it ended:\n{self.screen}"
            self.read(0.02)

    def type(self, keys):
        os.write(self.fd, keys if isinstance(keys, bytes) else keys.encode())

    def status(self):
        """The program's exit status, once it has ended."""
        self.until(lambda: self.process.poll() is not None)
        self.read(0)
        return self.process.returncode

    def family(self):
        own = psutil.Process(self.process.pid)
        return [own, *own.children(recursive=True)]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()
