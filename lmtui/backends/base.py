"""The contract of a backend, and the bookkeeping of its cache that every backend shares."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

import numpy as np

from lmtui.backends.branches import MAX_BRANCHES, Branches, Cell, packs, plan
from lmtui.backends.rows import Logits, Rows
from lmtui.errors import LmtuiError
from lmtui.progress import PULSE, Progress, Report, ignore
from lmtui.text.tokenizer import common_prefix

_REMEMBERED_ROWS = 16


class Backend(ABC):
    """Turns token ids into logits. What it was asked before changes only how fast it answers."""

    parameters: int
    weight_bytes: int
    can_rewind: bool
    """Whether the cache can be cut. If not, going back means reading the text again."""
    pass_cost: tuple[float, float]
    """The time of a pass of several tokens, in single steps: a base, and each further token."""
    note = ""
    """Why it runs slower than it might."""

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
        self._switch_adapter: Callable[[bool], None] | None = None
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
    ) -> Iterator[Rows]:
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
        return np.concatenate([rows.numpy() for rows in self._after(prefix, tails, report)])

    def logprobs_after(
        self, prefix: list[int], picks: Sequence[tuple[list[int], int]], report: Report = ignore
    ) -> list[float]:
        """For each tail and token, the token's log-probability after `prefix + tail`."""
        wanted: dict[tuple[int, ...], list[int]] = {}
        for tail, token in picks:
            wanted.setdefault(tuple(tail), []).append(token)
        found: dict[tuple[tuple[int, ...], int], float] = {}
        for pack in packs(list(wanted), self.chunk):
            report(PULSE)
            tails = iter(pack)
            for rows in self._after(prefix, [list(tail) for tail in pack], report):
                own = list(islice(tails, len(rows)))
                pairs = [(at, token) for at, tail in enumerate(own) for token in wanted[tail]]
                values = rows.logprobs(*zip(*pairs, strict=True))
                found |= {(own[at], t): v for (at, t), v in zip(pairs, values, strict=True)}
        return [found[tuple(tail), token] for tail, token in picks]

    def _after(
        self, prefix: list[int], tails: Sequence[list[int]], report: Report
    ) -> Iterator[Rows]:
        self.check_length(len(prefix) + max(map(len, tails)))
        self.check_length(len(prefix) + min(map(len, tails)))
        if not all(tails):
            prefix, tails = prefix[:-1], [prefix[-1:] + tail for tail in tails]
        if len(tails) == 1 or not self.cells:
            yield from (Rows(self.logits(prefix + tail, report)[None]) for tail in tails)
            return
        if self._ids != prefix:
            self._hold(prefix, report)
        branches = plan(tails, self._branches)
        too_many = len(branches.leaves()) > MAX_BRANCHES
        if too_many or len(prefix) + len(branches.cells) > self.cells:
            yield from self._after(prefix, tails[: len(tails) // 2], report)
            yield from self._after(prefix, tails[len(tails) // 2 :], report)
            return
        fresh = [cell.token for cell in branches.cells[len(branches.reused) :]]
        with self._passing(fresh):
            rows = self._forward_branches(branches)
        self._branches = branches.cells
        yield rows

    def attach_adapter(self, switch: Callable[[bool], None]) -> None:
        """`switch` applies a LoRA adapter to the engine, or takes it off. It starts applied."""
        self._switch_adapter = switch
        switch(True)
        self.reset()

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

    def _read(self, tokens: list[int], keep: int) -> Rows:
        with self._passing(tokens):
            rows = self._forward(tokens, keep)
        self._ids += tokens
        last = rows.last()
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
    def _forward(self, tokens: list[int], keep: int) -> Rows:
        """Add `tokens` to the cache, and return a fresh copy of the last `keep` rows of logits."""

    @abstractmethod
    def _forward_branches(self, branches: Branches) -> Rows:
        """Replace the cached branches with these, and return the row after each of their ends."""

    @abstractmethod
    def _truncate(self, length: int) -> bool:
        """Cut the cache to `length` tokens and no branches, or return False if it cannot be."""

    @abstractmethod
    def _clear(self) -> None: ...
