"""A study's workers on this machine. Each is a process, so that a crash costs one cell at most."""

import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct

from lmtui.eval.study.folder import StudyFolder
from lmtui.eval.study.plan import StudyCell, StudyPlan, in_slices
from lmtui.eval.study.worker import CellProgress, CellWorker
from lmtui.util import machine
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import PULSE, Progress, Report

_COMMAND = [sys.executable, "-P", "-c", f"import {__name__} as pool; pool.serve()"]
_TICK_SECONDS = 0.5
_ATTEMPTS = 2
"""How often a worker may die on one cell before that counts as failed."""


class _Assignment(Struct, frozen=True):
    plan: StudyPlan
    cells: list[StudyCell]


class _Stopped(Struct, frozen=True, tag_field="event", tag="stopped"):
    cause: str


_Message = Progress | CellProgress | _Stopped
_Inbox = queue.SimpleQueue[tuple["_Child", _Message | None]]


class RowCount:
    """Counts the rows of some cells that are scored, by any process."""

    def __init__(self, folder: StudyFolder, cells: Sequence[StudyCell]) -> None:
        self._folder, self._rows = folder, {cell.key: cell.rows for cell in cells}
        self._total, self._settled, self._looked = sum(self._rows.values()), 0, 0.0
        self.begun: dict[str, int] = {}
        """The scored rows of the cells that are not yet settled."""

    def progress(self, label: str = "Running the study") -> Progress:
        if time.monotonic() > self._looked + _TICK_SECONDS:
            settled = self._folder.settled_keys()
            self._settled = sum(self._rows.get(key, 0) for key in settled)
            self.begun = {key: done for key, done in self.begun.items() if key not in settled}
            self._looked = time.monotonic()
        done = min(self._settled + sum(self.begun.values()), self._total)
        return Progress(label, done, self._total, "items")


class _Child:
    """A worker's process. What it says goes to the inbox, and then None when it has ended."""

    def __init__(self, assignment: _Assignment, variables: dict[str, str], inbox: _Inbox) -> None:
        self.assignment, self.variables, self.key = assignment, variables, ""
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            _COMMAND, stdin=pipe, stdout=pipe, env=os.environ | variables
        )
        threading.Thread(target=self._talk, args=[inbox], daemon=True).start()

    def _talk(self, inbox: _Inbox) -> None:
        calls, replies = self.process.stdin, self.process.stdout
        assert calls and replies
        with suppress(OSError, msgspec.DecodeError), calls, replies:  # it was killed
            calls.write(msgspec.json.encode(self.assignment) + b"\n")
            calls.flush()
            for line in replies:
                inbox.put((self, msgspec.json.decode(line, type=_Message)))
        inbox.put((self, None))


def run_here(plan: StudyPlan, cells: Sequence[StudyCell], workers: int, report: Report) -> None:
    """Runs cells in so many processes. Each starts on a slice of its own, then helps the others."""
    folder, slices = StudyFolder(plan.folder), in_slices(cells, workers)
    tally, deaths = RowCount(folder, cells), Counter[str]()
    inbox: _Inbox = queue.SimpleQueue()
    children: list[_Child] = []
    is_loading = False
    own = plan.with_threads(machine.allowed_cores() // len(slices)) if slices[1:] else plan
    try:
        for at, variables in enumerate(_cards(plan, cells, len(slices))):
            # From the far end of the others' slices, where their owners come last.
            others = [cell for each in (*slices[:at], *slices[at + 1 :]) for cell in each]
            children.append(_Child(_Assignment(own, slices[at] + others[::-1]), variables, inbox))
        while children:
            try:
                child, message = inbox.get(timeout=_TICK_SECONDS)
            except queue.Empty:
                report(PULSE if is_loading else tally.progress())
                continue
            if isinstance(message, _Stopped):
                raise LmtuiError(message.cause)
            if isinstance(message, CellProgress):
                child.key, tally.begun[message.key] = message.key, message.done
                is_loading = False
                report(tally.progress())
            elif message is not None:
                is_loading = message.unit != "tokens" and len(slices) == 1
                report(message if is_loading else tally.progress())
            else:
                children.remove(child)
                if status := child.process.wait():
                    _count_death(folder, child.key, status, deaths)
                    children.append(_Child(child.assignment, child.variables, inbox))
    finally:
        for child in children:
            child.process.terminate()
        for child in children:
            with suppress(subprocess.TimeoutExpired):
                child.process.wait(2)
            child.process.kill()
            child.process.wait()


def _count_death(folder: StudyFolder, key: str, status: int, deaths: Counter[str]) -> None:
    how = f"died of {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
    deaths[key] += 1
    if deaths[key] < _ATTEMPTS:
        return
    if not key:
        raise LmtuiError(f"A worker {how} before it began a cell.")
    advice = " The machine may have run out of memory." if status == -signal.SIGKILL else ""
    folder.fail(key, f"Its worker {how}, and so did the next.{advice}")


def _cards(plan: StudyPlan, cells: Sequence[StudyCell], workers: int) -> list[dict[str, str]]:
    """Returns each worker's environment. With several cards, each sees one: the freest first."""
    used = (plan.models[at].options for at in {cell.model for cell in cells})
    devices = {each.device or "auto" for each in used if each.capabilities.uses_gpu} - {"cpu"}
    if workers == 1 or not devices or not (cards := machine.gpus()):
        return [{}] * workers
    if named := devices - {"auto", "cuda"}:
        raise LmtuiError(
            f"Each worker takes a card of its own, so leave out the device '{min(named)}'. "
            "CUDA_VISIBLE_DEVICES chooses the cards."
        )
    if workers > len(cards):
        raise LmtuiError(
            f"Each worker takes a card of its own, and there are {len(cards)} for {workers} "
            "workers. Ask for fewer, or add --device cpu."
        )
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else list(map(str, range(len(cards))))
    freest = sorted(range(len(cards)), key=lambda at: -cards[at].free)
    return [{"CUDA_VISIBLE_DEVICES": names[at].strip()} for at in freest[:workers]]


def serve() -> None:
    """A worker's process. It takes its cells on standard input, and ends when that closes."""
    replies = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # libraries print there
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops it
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    assignment = msgspec.json.decode(sys.stdin.buffer.readline(), type=_Assignment)

    def end_with_parent() -> None:
        os.read(0, 1)
        os._exit(1)

    def send(message: _Message) -> None:
        if message != PULSE:
            replies.write(msgspec.json.encode(message) + b"\n")

    threading.Thread(target=end_with_parent, daemon=True).start()
    try:
        CellWorker(assignment.plan, send, send).run(assignment.cells)
    except LmtuiError as error:
        send(_Stopped(str(error)))
    sys.stderr.flush()
    os._exit(0)  # tearing the engines down takes a second, and frees nothing more
