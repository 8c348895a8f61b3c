"""The addresses that serve one model: which takes the next job, and which are lost."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import httpx2


@dataclass(eq=False)
class Address:
    url: str
    slots: int = 16
    """How many requests it works on at once."""
    busy: int = 0
    is_lost: bool = False

    @property
    def host(self) -> str:
        return host_of(self.url)


def host_of(url: str) -> str:
    return httpx2.URL(url).netloc.decode()


class Pool:
    """A job keeps to one address, since its requests share a prefix in that server's cache."""

    def __init__(self, first: Address) -> None:
        self.addresses = [first]
        self._changed = threading.Condition()
        self._leases: dict[int, Address] = {}
        """By thread."""

    @property
    def slots(self) -> int:
        return sum(each.slots for each in self.addresses)

    @contextmanager
    def job(self) -> Iterator[None]:
        """This thread's requests go to the least busy address, once one has a free slot."""
        with self._changed:
            self._lease()
        try:
            yield
        finally:
            with self._changed:
                self._release()

    def current(self) -> Address:
        with self._changed:
            leased = self._leases.get(threading.get_ident())
            if leased is None:
                return self._live()[0]
            if leased.is_lost:
                self._release()
                return self._lease()
            return leased

    def lose(self, address: Address) -> bool:
        """Returns whether another is left. If none is, all get a new chance with the next job."""
        with self._changed:
            address.is_lost = True
            is_any_left = bool(self._live())
            if not is_any_left:
                for each in self.addresses:
                    each.is_lost = False
            self._changed.notify_all()
            return is_any_left

    def _live(self) -> list[Address]:
        return [each for each in self.addresses if not each.is_lost]

    def _lease(self) -> Address:
        self._changed.wait_for(lambda: any(each.busy < each.slots for each in self._live()))
        address = min(self._live(), key=lambda each: each.busy / each.slots)
        address.busy += 1
        self._leases[threading.get_ident()] = address
        return address

    def _release(self) -> None:
        self._leases.pop(threading.get_ident()).busy -= 1
        self._changed.notify_all()
