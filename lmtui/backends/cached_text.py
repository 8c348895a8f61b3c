"""The ids of a backend's prefix, and the latest rows of logits that it computed."""

from collections import deque
from dataclasses import dataclass

from lmtui.backends.ids import GrowingIds
from lmtui.backends.rows import Rows
from lmtui.text.tokenizer import common_prefix

_REMEMBERED_ROWS = 16


@dataclass(eq=False, slots=True)
class _RememberedRow:
    """The row after a text, which is the first `shared` ids of the prefix and then `rest`."""

    row: Rows
    length: int
    shared: int
    rest: list[int]


class CachedText:
    """Compares texts with the prefix. For `GrowingIds` that takes time only for what is new."""

    def __init__(self) -> None:
        self.ids: list[int] = []
        """The prefix. It may be appended to, and is shortened only by `cut`."""
        self._rows: deque[_RememberedRow] = deque(maxlen=_REMEMBERED_ROWS)  # oldest first
        self._followed: GrowingIds | None = None
        self._agreed = 0  # how many ids the prefix is known to share with those

    def shared_with(self, ids: list[int]) -> int:
        """Returns how many ids the prefix shares with these."""
        if ids is self.ids:
            return len(ids)
        known = self._agreed if ids is self._followed else 0
        end = min(len(ids), len(self.ids))
        shared = known + common_prefix(self.ids[known:end], ids[known:end])
        if isinstance(ids, GrowingIds):
            self._followed, self._agreed = ids, shared
        return shared

    def equals(self, ids: list[int]) -> bool:
        return len(ids) == len(self.ids) == self.shared_with(ids)

    def cut(self, length: int) -> None:
        """Shortens the prefix. The rows after what goes are still remembered."""
        for each in self._rows:
            if each.shared > length:
                each.shared, each.rest = length, self.ids[length : each.shared] + each.rest
        del self.ids[length:]
        self._agreed = min(self._agreed, length)

    def remember(self, row: Rows) -> None:
        """Remembers the row after the prefix, in place of the least recently used."""
        self.forget_row(self.ids)
        self._rows.append(_RememberedRow(row, len(self.ids), len(self.ids), []))

    def row_after(self, ids: list[int]) -> Rows | None:
        if (found := self._take(ids)) is None:
            return None
        self._rows.append(found)
        return found.row

    def forget_row(self, ids: list[int]) -> None:
        self._take(ids)

    def forget_rows(self) -> None:
        self._rows.clear()

    def _take(self, ids: list[int]) -> _RememberedRow | None:
        length = len(ids)
        for each in self._rows:
            if (
                each.length == length
                and self.shared_with(ids) >= each.shared
                and ids[each.shared :] == each.rest
            ):
                self._rows.remove(each)
                return each
        return None
