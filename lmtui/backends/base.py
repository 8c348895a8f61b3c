"""The contract of a backend, and the bookkeeping of its cache that every backend shares."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from lmtui.backends.branches import MAX_BRANCHES, Branches, Cell, plan
from lmtui.errors import LmtuiError
from lmtui.progress import Progress, Report, ignore
from lmtui.text.tokenizer import common_prefix

Logits = NDArray[np.float32]

_REMEMBERED_ROWS = 16


class Backend(ABC):
    """Turns token ids into logits. What it was asked before changes only how fast it answers."""

    def __init__(
        self, *, device: str, precision: str, context: int, vocabulary: int, chunk: int, cells: int
    ) -> None:
        self.device = device
        self.precision = precision
        self.context = context
        self.vocabulary = vocabulary
        self.chunk = chunk
        """The most tokens in one pass. A job can be cancelled only between passes."""
        self.cells = cells
        """The most tokens that a prefix and its branches can hold; 0 if the cache cannot branch."""
        self.tokens_read = 0
        """How many tokens have gone through the model."""
        self._ids: list[int] = []  # what the cache holds
        self._branches: list[Cell] = []  # what it holds after those
        self._rows: dict[tuple[int, ...], Logits] = {}  # the latest answers, oldest first

    def logits(self, ids: list[int], report: Report = ignore) -> Logits:
        """The read-only row of logits for the token that follows `ids`."""
        self.check_length(len(ids))
        key = tuple(ids)
        if key not in self._rows:
            # A cache holds no logits, so the last token is read again even if it is there.
            self._rewind(min(common_prefix(self._ids, ids), len(ids) - 1))
            self._advance(ids, report)
        self._rows[key] = row = self._rows.pop(key)
        return row

    def rows(
        self, ids: list[int], start: int, report: Report = ignore, block: int | None = None
    ) -> Iterator[Logits]:
        """The rows after ids[:start], ids[:start + 1] and so on to all of `ids`, in blocks."""
        self.check_length(len(ids))
        self.check_length(start)
        block = min(block or self.chunk, self.chunk)
        for done in range(start - 1, len(ids), block):
            self._hold(ids[:done], report)  # the caller may have used the backend between blocks
            tokens = ids[done : done + block]
            yield self._read(tokens, keep=len(tokens))

    def logits_after(
        self, prefix: list[int], tails: Sequence[list[int]], report: Report = ignore
    ) -> Logits:
        """One row for each of `prefix + tail`, in as few passes as the cache allows."""
        self.check_length(len(prefix) + max(map(len, tails)))
        if prefix and not all(tails):
            return self.logits_after(prefix[:-1], [prefix[-1:] + tail for tail in tails], report)
        if len(tails) == 1 or not self.cells:
            return np.stack([self.logits(prefix + tail, report) for tail in tails])
        self.check_length(len(prefix) + min(map(len, tails)))
        if self._ids != prefix:
            self._hold(prefix, report)
        branches = plan(tails, self._branches)
        too_many = len(branches.leaves()) > MAX_BRANCHES
        if too_many or len(prefix) + len(branches.cells) > self.cells:
            halves = (tails[: len(tails) // 2], tails[len(tails) // 2 :])
            return np.concatenate([self.logits_after(prefix, half, report) for half in halves])
        fresh = [cell.token for cell in branches.cells[len(branches.reused) :]]
        with self._passing(fresh):
            rows = self._forward_branches(branches)
        self._branches = branches.cells
        return rows

    def check_length(self, length: int) -> None:
        if length == 0:
            raise LmtuiError("The prompt is empty. Type some text for the model to continue.")
        if length > self.context:
            raise LmtuiError(
                f"The prompt has {length:,} tokens, but the context holds {self.context:,}. "
                "Shorten it, or raise --context if the model was trained on more."
            )

    def reset(self) -> None:
        """Forget everything that was read."""
        self._rows = {}
        self._empty()

    def _empty(self) -> None:
        self._ids, self._branches = [], []
        self._clear()

    def _hold(self, ids: list[int], report: Report) -> None:
        """Make the cache hold exactly `ids`."""
        self._rewind(common_prefix(self._ids, ids))
        self._advance(ids, report)

    def _advance(self, ids: list[int], report: Report) -> None:
        start = len(self._ids)
        for done in range(start, len(ids), self.chunk):
            if len(ids) - start > self.chunk:
                report(Progress("Reading the prompt", done - start, len(ids) - start, "tokens"))
            self._read(ids[done : done + self.chunk], keep=1)

    def _read(self, tokens: list[int], keep: int) -> Logits:
        with self._passing(tokens):
            rows = self._forward(tokens, keep)
        self._ids += tokens
        last = rows[-1].copy() if keep > 1 else rows[0]  # a view would keep its whole block alive
        last.flags.writeable = False
        self._rows[tuple(self._ids)] = last
        if len(self._rows) > _REMEMBERED_ROWS:
            del self._rows[next(iter(self._rows))]
        return rows

    @contextmanager
    def _passing(self, tokens: list[int]) -> Iterator[None]:
        if not 0 <= min(tokens) <= max(tokens) < self.vocabulary:
            raise LmtuiError(
                f"A token id lies outside the model's vocabulary of {self.vocabulary:,}. "
                "The tokenizer may belong to another model."
            )
        try:
            yield
        except BaseException:
            self._empty()  # a pass that fails halfway leaves the layers at different lengths
            raise
        self.tokens_read += len(tokens)

    def _rewind(self, length: int) -> None:
        if length == len(self._ids) and not self._branches:
            return
        if length > 0 and self._truncate(length):
            self._branches = []
            del self._ids[length:]
        else:
            self._empty()

    @abstractmethod
    def close(self) -> None:
        """Free the model."""

    @abstractmethod
    def _forward(self, tokens: list[int], keep: int) -> Logits:
        """Add `tokens` to the cache, and return a fresh array of the last `keep` rows of logits."""

    @abstractmethod
    def _forward_branches(self, branches: Branches) -> Logits:
        """Replace the cached branches with these, and return the row after each of their ends."""

    @abstractmethod
    def _truncate(self, length: int) -> bool:
        """Cut the cache to `length` tokens and no branches, or return False if it cannot be."""

    @abstractmethod
    def _clear(self) -> None: ...
