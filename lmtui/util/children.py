"""One function call in a process of its own, which can be cancelled and may crash."""

import os
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import IO, Any, Self

from lmtui.util.errors import LmtuiError
from lmtui.util.progress import PULSE, Progress, Report

_OWN_FAULTS = (signal.SIGABRT, signal.SIGSEGV, signal.SIGFPE)


class ChildError(LmtuiError):
    """The child ended with no answer. The message holds its last words."""

    def __init__(self, last_words: str, status: int) -> None:
        name = signal.Signals(-status).name if status < 0 else f"status {status}"
        self.would_recur = status >= 0 or -status in _OWN_FAULTS
        """False where something outside ended it, such as a lack of memory."""
        super().__init__(last_words if last_words and self.would_recur else name)


class Child:
    """Starts a module that ends in `serve(function)`. Leaving the `with` kills it."""

    def __init__(self, module: str, *arguments: object, env: Mapping[str, str] = {}) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        ours, theirs = socket.socketpair()
        self._connection = Connection(ours.detach())
        with theirs:
            self._process = _start(module, theirs.fileno(), self._log, os.environ | dict(env))
        with suppress(ConnectionError):  # `result` tells why
            self._connection.send(arguments)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()
        self._log.close()

    def result(self, report: Report) -> Any:
        """Waits for the function's value, and passes on its progress and its `LmtuiError`."""
        while isinstance(message := self._receive(), Progress):
            report(message)
        self._process.kill()  # so that its memory is free on return
        self._process.wait()
        if isinstance(message, LmtuiError):
            raise message
        return message

    def _receive(self) -> object:
        try:
            return self._connection.recv() if self._connection.poll(0.1) else PULSE
        except (EOFError, ConnectionError):
            status = self._process.wait()
            self._log.seek(0)
            output = self._log.read().decode(errors="replace").strip()
            return ChildError(output.rpartition("\n")[2][:300], status)


def _start(module: str, connection: int, log: IO[bytes], env: dict[str, str]) -> Any:
    command = [sys.executable, "-P", "-m", module]
    return subprocess.Popen(command, stdin=connection, stdout=log, stderr=log, env=env)


def serve(function: Callable[..., object]) -> None:
    """Calls the function with the parent's arguments and a `Report`, and sends back its value."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    connection = Connection(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    arguments = connection.recv()

    def end_with_parent() -> None:
        connection.poll(None)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    try:
        connection.send(function(*arguments, connection.send))
    except LmtuiError as error:
        connection.send(error)
