"""The batch of a server, whose requests come and go, and belong to conversations that go on."""

from collections import deque
from collections.abc import Iterable

from lmtui.backends.loading import LocalModel
from lmtui.decoding.batching import Batch, Member, OnError
from lmtui.decoding.events import Done, Token
from lmtui.text.tokenizer import common_prefix
from lmtui.util.progress import Report


class OpenBatch(Batch):
    """A batch that also looks after the cache, which remembers prefixes and no tails.

    The last sequence of a batch becomes the prefix again. A request that is cached apart from the
    running ones would have to be read again to join them, so it first waits for them to end, for
    as many steps as that reading would cost.
    """

    def __init__(self, model: LocalModel, report: Report, on_error: OnError) -> None:
        super().__init__(model, report, on_error)
        self._deferred: dict[Member, float] = {}  # each with the steps that it will yet wait

    def __bool__(self) -> bool:
        return super().__bool__() or bool(self._deferred)

    def add(self, member: Member) -> None:
        ahead = self._running or self._waiting
        if ahead and (lost := self._unshared(member, common_prefix(member.ids, ahead[0].ids))):
            self._deferred[member] = lost * self._backend.pass_cost[1]
        else:
            super().add(member)

    def remove(self, samples: Iterable[int]) -> None:
        if gone := set(samples):
            self._running = [each for each in self._running if each.sample not in gone]
            self._waiting = deque(each for each in self._waiting if each.sample not in gone)
            self._deferred = {k: v for k, v in self._deferred.items() if k.sample not in gone}
            self._is_planned = False

    def step(self) -> list[Token | Done]:
        self._release_deferred()
        if not self._running or not self._is_planned:
            self._backend.start_job()  # so that the last request's text is set aside
        before = list(self._running)
        events = super().step()
        if self._prefix is not None and len(self._running) <= 1 and not self._waiting:
            last = max(self._running or before, key=lambda each: each.read, default=None)
            tail = tuple(last.ids[len(self._prefix) : last.read]) if last else ()
            if tail and self._backend.adopt_tail(self._prefix, tail):
                self._prefix = None
        return events

    def _release_deferred(self) -> None:
        is_idle = not super().__bool__()
        first = next(iter(self._deferred), None)
        for member in list(self._deferred):
            self._deferred[member] -= 1
            if self._deferred[member] <= 0 or (is_idle and first and member.ids == first.ids):
                del self._deferred[member]
                super().add(member)
