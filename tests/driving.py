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
from contextlib import asynccontextmanager

import psutil
import pyte
from support import GPT2

from lmtui import ModelOptions, Settings
from lmtui.ui.app import Launch, Lmtui

GREEDY = Settings(temperature=0.0, max_tokens=9)


class User:
    def __init__(self, app, pilot):
        self.app, self.pilot, self.faults = app, pilot, []
        app.shared.fault = self.faults.append

    @property
    def own(self):
        return self.app.base.controller

    @property
    def screen(self):
        return "\n".join(
            strip.text.rstrip() for strip in self.app.screen._compositor.render_strips()
        )

    async def press(self, *keys):
        for key in keys:
            await self.pilot.press(key)
            await asyncio.sleep(0.02)

    async def send(self, text):
        self.app.screen.query_one("#field").put(text)
        await self.press("enter")

    async def until(self, wanted):
        """A text on the screen, or a condition."""
        for _ in range(3000):
            assert not self.faults
            if wanted() if callable(wanted) else wanted in self.screen:
                return
            await asyncio.sleep(0.03)
        raise AssertionError(f"never saw {wanted}:\n{self.screen}")

    async def rest(self):
        await asyncio.sleep(0.1)
        await self.until(lambda: not self.app.shared._tasks)
        await asyncio.sleep(0.15)

    async def command(self, words):
        await self.press("ctrl+p")
        await self.send(words)
        await asyncio.sleep(0.1)


@asynccontextmanager
async def using(model=GPT2, backend="llama", size=(80, 24), launch=None, **write):
    options = ModelOptions(model=str(model), backend=backend)
    app = Lmtui(Launch(options, {"write": {"settings": GREEDY} | write}, **launch or {}))
    async with app.run_test(size=size) as pilot:
        await pilot.pause()
        yield (user := User(app, pilot))
        assert not user.faults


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
            self.received += (data := os.read(self.fd, most))
            self._stream.feed(data)

    def until(self, text):
        deadline = time.monotonic() + 90
        while text not in self.screen:
            assert time.monotonic() < deadline, f"never saw {text}:\n{self.screen}"
            self.read(0.05)

    def type(self, text):
        os.write(self.fd, text.encode())

    def family(self):
        own = psutil.Process(self.process.pid)
        return [own, *own.children(recursive=True)]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()
