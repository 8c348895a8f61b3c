"""The prefixes that a backend has set aside: in memory, and on disk for sessions."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from threading import Thread

from lmtui.backends import prefix_files
from lmtui.backends.prefix_files import Header, Prefix
from lmtui.text.tokenizer import common_prefix
from lmtui.util import machine
from lmtui.util.errors import LmtuiError, shortened

FEWEST_TOKENS = 16
"""Fewer are read again in about the time of one pass."""
SHORTEST_SAVED = 512
_COPY_COST = 32
"""Reading a token takes at least as long as copying the keys and values of this many."""
_MOST_PREFIXES = 32
_GIGABYTES = 4.0


def is_worth_copying(saved: int, length: int) -> bool:
    """Returns whether to copy a prefix of `length` tokens, so as not to read `saved` of them."""
    return saved >= max(FEWEST_TOKENS, length // _COPY_COST)


class PrefixStore:
    """Prefixes by their key, which stands for all that decides the logits besides the ids."""

    def __init__(self) -> None:
        self.memory_budget = _budget("LMTUI_CACHE_MEMORY_GB")
        self.disk_budget = _budget("LMTUI_CACHE_DISK_GB")
        self._prefixes: list[Prefix] = []  # the least recently used first
        self._unsaved: dict[tuple[Path, str], list[int]] = {}  # by session and key
        self._writer: Thread | None = None

    def __len__(self) -> int:
        return len(self._prefixes)

    @property
    def size(self) -> int:
        """The bytes that it holds in memory."""
        return sum(sum(each.header.sizes) for each in self._prefixes)

    def add(self, key: str, ids: list[int], size: int, copy: Callable[[], Prefix]) -> None:
        """Keeps a copy of about `size` bytes, in place of those that it makes needless and then of
        the least recently used."""
        budget = min(self.memory_budget, (machine.free_memory() + self.size) // 4)
        if size > budget or self.find(key, ids, len(ids) - 1):
            return
        self._prefixes = [
            each
            for each in self._prefixes[1 - _MOST_PREFIXES :]
            if each.header.key != key
            or len(each.header.ids) - common_prefix(each.header.ids, ids) >= FEWEST_TOKENS
        ]
        while self.size + size > budget:
            del self._prefixes[0]
        self._prefixes.append(copy())

    def find(self, key: str, ids: list[int], cached: int) -> Prefix | None:
        """Returns the prefix in memory that covers the most of `ids`, if that is more than
        `cached`."""
        start = ids[: cached + 1]
        places = {
            each.header.covers(ids): at
            for at, each in enumerate(self._prefixes)
            if each.header.key == key and each.header.ids[: cached + 1] == start
        }
        if max(places, default=0) <= cached:
            return None
        self._prefixes.append(self._prefixes.pop(places[max(places)]))
        return self._prefixes[-1]

    def load(self, key: str, ids: list[int], cached: int) -> Prefix | None:
        """Returns the prefix on disk that covers the most of `ids`, if it is worth loading."""
        found = prefix_files.headers(key) if self.disk_budget else ()
        for path, header in sorted(found, key=lambda each: -each[1].covers(ids)):
            is_useful = is_worth_copying(header.covers(ids) - cached, len(header.ids))
            fits = is_useful and _fits_in_memory(sum(header.sizes))
            if fits and (prefix := prefix_files.read(path, header)):
                return prefix
        return None

    def clear(self) -> None:
        """Forgets what is in memory."""
        self._prefixes, self._unsaved = [], {}

    def assign(self, session: Path, key: str, ids: list[int]) -> None:
        """Notes that `ids` are a session's text, for `save`."""
        self._unsaved.pop((session, key), None)
        if self.disk_budget and len(ids) >= SHORTEST_SAVED:
            self._unsaved[session, key] = ids
        if len(self._unsaved) > _MOST_PREFIXES:
            del self._unsaved[next(iter(self._unsaved))]

    def save(self, live: Header, copy: Callable[[], Prefix], is_last: bool) -> bool:
        """Saves the sessions' prefixes: from memory, or the `live` one in the engine by `copy`.

        It starts one file in the background, and returns whether to call again. A file that lacks
        only a little is left as it is. With `is_last`, it finishes all of them.
        """
        if self._writer and is_last:
            self._writer.join()
        if self._writer and self._writer.is_alive():
            return True
        for (session, key), ids in reversed(list(self._unsaved.items())):
            # An answer's last token is read later. With any more, the text may be another's.
            own = [
                header
                for header in (*(each.header for each in self._prefixes), live)
                if header.key == key and common_prefix(header.ids, ids) >= len(header.ids) - 1
            ]
            best = max(own, key=lambda header: len(header.ids), default=None)
            if not best or not session.exists() or not self._is_due(session, best, is_last):
                continue
            del self._unsaved[session, key]
            kept = next((each for each in self._prefixes if each.header is best), None)
            arguments = (session, kept or copy(), self.disk_budget)
            if is_last:
                prefix_files.write(*arguments)
            else:
                self._writer = Thread(target=prefix_files.write, args=arguments)
                self._writer.start()
                return True
        return False

    @property
    def has_work(self) -> bool:
        """Whether `save` may have something to start, or to wait for."""
        return bool(self._unsaved or (self._writer and self._writer.is_alive()))

    def _is_due(self, session: Path, header: Header, is_last: bool) -> bool:
        length, size = len(header.ids), sum(header.sizes)
        if length < SHORTEST_SAVED or size > self.disk_budget or not _fits_in_memory(size):
            return False
        saved = prefix_files.read_header(prefix_files.path_for(session, header.key))
        lacking = length - (saved.covers(header.ids) if saved else 0)
        return lacking > 0 if is_last else is_worth_copying(lacking, length)


def _fits_in_memory(size: int) -> bool:
    return 2 * size < machine.free_memory()


def _budget(variable: str) -> int:
    text = os.environ.get(variable, "").strip()
    try:
        gigabytes = float(text) if text else _GIGABYTES
    except ValueError:
        gigabytes = math.nan
    if not 0 <= gigabytes < 1e6:
        raise LmtuiError(
            f"{variable} must be a number of gigabytes, such as 0.5, not '{shortened(text)}'."
        )
    return int(gigabytes * 1e9)
