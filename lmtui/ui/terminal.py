"""The terminal at the far end of a link: what it can take, and what to do when it goes away."""

import asyncio
import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from rich.cells import cell_len
from rich.segment import Segment
from textual.color import Color
from textual.drivers.linux_driver import LinuxDriver
from textual.filter import LineFilter

from lmtui.render.plot import ASCII_FORMS
from lmtui.ui.terminal_input import InputParser
from lmtui.ui.textual_internals import has_unsent_output, unbound_output_queue


class Link(NamedTuple):
    frame_seconds: float
    bytes_per_second: float


LINKS = {"local": Link(0.1, 2e6), "ssh": Link(0.125, 22_000), "slow": Link(0.5, 3_500)}
_PLAIN = {
    "╭╮╰╯┌┐└┘├┤┬┴┼±": "+",
    "─━╌–▁▂": "-",
    "│┊▏▎▍": "|",
    "█▇▉▊▋▌■∎": "#",
    "▓": "%",
    "▒▅▆▃▄": "=",
    "░": ":",
    "·…": ".",
    "▸▶→⇥≥›": ">",
    "←‹": "<",
    "↵": "$",
    "▲↑": "^",
    "↓▾▼": "v",
    "●✓•": "*",
    "○◌": "o",
    "◆◇×✗": "x",
    "\xa0": " ",
    "“”": '"',
    "˙": "'",
}
_ASCII = {char: plain for chars, plain in _PLAIN.items() for char in chars} | ASCII_FORMS


def choose_link(name: str | None) -> Link:
    remote = "SSH_CONNECTION" in os.environ or "SSH_TTY" in os.environ
    return LINKS.get(name or "", LINKS["ssh" if remote else "local"])


class MeteredDriver(LinuxDriver):
    """Counts the bytes sent, so that frames can be skipped and a slow terminal blocks nothing."""

    link = LINKS["local"]
    _paid_until = 0.0

    def write(self, data: str) -> None:
        seconds = len(data.encode()) / self.link.bytes_per_second
        self._paid_until = max(self._paid_until, time.monotonic()) + seconds
        # No frames are painted while the terminal is not being read, so only keys' echoes pile up.
        unbound_output_queue(self)
        super().write(data)

    def run_input_thread(self) -> None:
        parser = InputParser()
        while not self.exit_event.is_set():
            if select.select([self.fileno], [], [], 0.1)[0]:
                data = self._read_burst()
                if not data:
                    return  # the terminal is gone, as `watch_for_the_end` is about to find
                for message in parser.feed(data):
                    self.process_message(message)
            for message in parser.tick():
                self.process_message(message)

    def _read_burst(self) -> bytes:
        data = bytearray()
        with suppress(OSError):
            while chunk := os.read(self.fileno, 1 << 16):
                data += chunk
                if not select.select([self.fileno], [], [], 0)[0]:
                    break
        return bytes(data)

    @property
    def is_behind(self) -> bool:
        return time.monotonic() < self._paid_until or has_unsent_output(self)


class AsciiFilter(LineFilter):
    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [each._replace(text=as_ascii(each.text)) for each in segments]


def as_ascii(text: str) -> str:
    def plain(char: str) -> str:
        return _ASCII.get(char) or "?" * cell_len(char)

    return text if text.isascii() else "".join(c if c.isascii() else plain(c) for c in text)


def watch_for_the_end(save: Callable[[], None], leave: Callable[[], None]) -> None:
    """Saves on a hang-up or SIGTERM. The model processes end when their pipes close."""
    loop = asyncio.get_running_loop()

    def hang_up() -> None:
        try:
            save()
        finally:
            os._exit(128 + signal.SIGHUP)

    def terminate() -> None:
        save()
        leave()
        timer = threading.Timer(0.8, os._exit, [128 + signal.SIGTERM])  # the terminal may be stuck
        timer.daemon = True
        timer.start()

    def watch_terminal() -> None:
        poll = select.poll()
        poll.register(0, select.POLLHUP)
        if poll.poll()[0][1] & select.POLLHUP:  # macOS cannot poll a terminal, and says so
            with suppress(RuntimeError):  # the app has ended already
                loop.call_soon_threadsafe(hang_up)

    loop.add_signal_handler(signal.SIGHUP, hang_up)
    loop.add_signal_handler(signal.SIGTERM, terminate)
    threading.Thread(target=watch_terminal, daemon=True).start()


def copy_through_tmux(text: str) -> None:
    """Sets the clipboard through tmux, which by default ignores a program's own request."""
    if "TMUX" in os.environ:
        with suppress(OSError, subprocess.SubprocessError):
            command = ["tmux", "load-buffer", "-w", "-"]
            subprocess.run(command, input=text.encode(), capture_output=True, timeout=2)
