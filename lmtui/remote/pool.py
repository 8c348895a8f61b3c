"""The addresses that serve one model: which takes the next job, and which are lost."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import TypeVar

from lmtui.remote.addresses import Address

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")

_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


def concurrently(
    work: Callable[[Job], Outcome], jobs: Iterable[Job], threads: int
) -> list[Outcome]:
    """Runs the jobs in threads that share the caller's date and its record of warnings.

    If one fails, or the caller is interrupted, the others stop waiting for their servers.
    """
    abandoned = threading.Event()

    def run(job: Job) -> Outcome:
        _abandoned.set(abandoned)
        return work(job)

    with ThreadPoolExecutor(threads) as executor:
        try:
            futures = [executor.submit(copy_context().run, run, job) for job in jobs]
            for future in as_completed(futures):
                future.result()
        except BaseException:
            abandoned.set()
            executor.shutdown(cancel_futures=True)
            raise
    return [future.result() for future in futures]


def check_wanted() -> None:
    """Ends a job of `concurrently` whose outcome no one will read."""
    if (abandoned := _abandoned.get()) and abandoned.is_set():
        raise CancelledError


class Pool:
    """The servers of one model. A job keeps to one address, since its requests share a prefix in
    that server's cache."""

    def __init__(self, first: Address) -> None:
        self.addresses = [first]
        self._changed = threading.Condition()
        self._leases: dict[int, Address] = {}
        """By thread."""

    @property
    def slots(self) -> int:
        return sum(each.slots for each in self.addresses)

    @contextmanager
    def job(self, address: Address | None = None) -> Iterator[None]:
        """Sends this thread's requests to that address, or to the least busy once one has a
        slot."""
        with self._changed:
            self._lease(address)
        try:
            yield
        finally:
            with self._changed:
                self._release()

    def current(self) -> Address:
        with self._changed:
            leased = self._leases.get(threading.get_ident())
            if leased is None:
                return self.live()[0]
            if leased.is_lost:
                self._release()
                return self._lease()
            return leased

    def lose(self, address: Address) -> bool:
        """Returns whether another is left. If none is, all get a new chance with the next job."""
        with self._changed:
            address.is_lost = True
            is_any_left = bool(self.live())
            if not is_any_left:
                for each in self.addresses:
                    each.is_lost = False
            self._changed.notify_all()
            return is_any_left

    def live(self) -> list[Address]:
        return [each for each in self.addresses if not each.is_lost]

    def _lease(self, address: Address | None = None) -> Address:
        if address is None:
            self._changed.wait_for(lambda: any(each.busy < each.slots for each in self.live()))
            address = min(self.live(), key=lambda each: each.busy / each.slots)
        address.busy += 1
        self._leases[threading.get_ident()] = address
        return address

    def _release(self) -> None:
        self._leases.pop(threading.get_ident()).busy -= 1
        self._changed.notify_all()
