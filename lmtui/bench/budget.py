"""Runs a benchmark's rows within a time limit, whatever they do.

They run in another process. One that hangs is killed, and after a failure the process is replaced,
since a CUDA error can leave the card unusable for all that follows.
"""

import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from time import monotonic
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Progress, Report

Status = Literal["ok", "skipped", "failed"]

_PATIENCE = 4
"""A row has hung once it has taken this many times as long as was expected."""
_LEAST_LIMIT = 120
_OUT_OF_TIME = "the time ran out"


class BenchFinding(NamedTuple):
    result: str
    figures: dict[str, float] | None = None
    status: Status = "ok"


class BenchTrial(NamedTuple):
    """The work for one row."""

    name: str
    seconds: float
    """About how long it takes. It is not started with less time left."""
    run: Callable[[], BenchFinding]
    target: str = ""


class BenchRow(Struct, frozen=True, kw_only=True):
    name: str
    status: Status
    result: str
    """The figures in words, or why there are none."""
    figures: dict[str, float] = {}
    target: str = ""


def attempt(trial: BenchTrial) -> BenchFinding:
    try:
        return trial.run()
    except Exception as error:  # which is what a benchmark on a new machine is there to find
        traceback.print_exc()
        cause = " ".join(str(error).split())[:300]
        return BenchFinding(f"{type(error).__name__}: {cause}", status="failed")


def run_within(
    seconds: float, plan: Callable[[], list[BenchTrial]], report: Report
) -> Iterator[BenchRow]:
    """Yields a row for each of the trials that `plan` lists, as it ends. `plan` is pickled."""
    deadline, worker = monotonic() + seconds, _Worker(plan)
    try:
        report(Progress("Starting PyTorch"))
        listing = worker.ask(None, seconds)
        if not isinstance(listing, list):
            raise LmtuiError(listing.result if listing else "PyTorch did not start in time.")
        for number, (name, expected, target) in enumerate(listing):
            left, limit = deadline - monotonic(), max(_PATIENCE * expected, _LEAST_LIMIT)
            found = BenchFinding(_OUT_OF_TIME, status="skipped")
            if expected <= left:
                report(Progress(name))
                if (answer := worker.ask(number, min(limit, left))) is not None:
                    found = answer
                elif limit < left:
                    found = BenchFinding(f"it was stopped after {limit:.0f} s", status="failed")
                if answer is None or found.status == "failed":
                    worker.stop()
            yield BenchRow(
                name=name,
                status=found.status,
                result=found.result,
                figures=found.figures or {},
                target=target,
            )
    finally:
        worker.stop()


class _Worker:
    """The other process, which starts when it is first asked."""

    def __init__(self, plan: Callable[[], list[BenchTrial]]) -> None:
        self._plan = plan
        self._process: Any = None

    def ask(self, number: int | None, seconds: float) -> Any:
        """Returns a trial's finding, or with no number the list of trials. Returns None if it takes
        too long."""
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(self._plan, theirs))
            self._process.start()
            theirs.close()
        try:
            self._pipe.send(number)
            return self._pipe.recv() if self._pipe.poll(seconds) else None
        except (EOFError, OSError):
            self._process.join(5)
            ending = f"its process ended with status {self._process.exitcode}"
            return BenchFinding(ending, status="failed")

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join(5)  # a driver that has hung may never let it go
            self._pipe.close()
            self._process = None


def _serve(plan: Callable[[], list[BenchTrial]], pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends it
    os.dup2(2, 1)  # what a library prints stays out of the table
    trials: list[BenchTrial] = []
    with suppress(EOFError, BrokenPipeError):
        while True:
            number = pipe.recv()
            try:
                trials = trials or plan()
            except LmtuiError as error:
                pipe.send(BenchFinding(str(error), status="failed"))
                return
            if number is None:
                pipe.send([(each.name, each.seconds, each.target) for each in trials])
            else:
                pipe.send(attempt(trials[number]))
