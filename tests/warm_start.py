"""Model processes for the headless app, forked from one that has done the imports already.

Importing is most of what a test on the fake model costs. The tests of `host` and of the terminal
start their processes as the product does.
"""

import asyncio
import multiprocessing
import multiprocessing.forkserver
import os
import socket
from contextlib import contextmanager
from unittest.mock import patch

from lmtui.host import server
from lmtui.host.process import ModelProcess
from lmtui.util import paths

_PRELOADED = [
    *("lmtui.host.server", "lmtui.api.model", "lmtui.decoding.jobs", "lmtui.tasks.building"),
    *("lmtui.backends.llama.backend", "lmtui.text.chat"),
]


def _read_at_import():
    return {name: value for name, value in os.environ.items() if name.startswith(("HF_", "PYTHON"))}


_USUAL = (_read_at_import(), ModelProcess.start)


@contextmanager
def warm_starts():
    if (_read_at_import(), ModelProcess.start) != _USUAL:  # the test has changed how they start
        yield
        return
    multiprocessing.set_forkserver_preload(_PRELOADED)
    multiprocessing.forkserver.ensure_running()  # it cannot start while Textual holds stderr

    async def start_warm(callbacks):
        ours, theirs = socket.socketpair()
        with theirs:
            process = multiprocessing.get_context("forkserver").Process(
                target=_serve, args=(theirs, dict(os.environ))
            )
            process.start()
        reader, writer = await asyncio.open_connection(sock=ours, limit=1 << 28)
        return ModelProcess(_Child(process, reader, writer), callbacks)

    with patch.object(ModelProcess, "start", start_warm):
        yield


def _serve(connection, environment):
    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    paths.log_file().parent.mkdir(parents=True, exist_ok=True)
    log = os.open(paths.log_file(), os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    for source, target in ((connection.fileno(), 0), (connection.fileno(), 1), (log, 2)):
        os.dup2(source, target)
    server.main()


class _Child:
    """What `ModelProcess` uses of asyncio's subprocess."""

    def __init__(self, process, reader, writer):
        self.pid, self.stdout, self.stdin = process.pid, reader, writer
        self._process = process

    async def wait(self):
        while self._process.exitcode is None:
            await asyncio.sleep(0.002)
        return self._process.exitcode
