"""The contract of a backend, and the bookkeeping of its cache that every backend shares."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

from lmtui.errors import LmtuiError
from lmtui.progress import Progress, Report, ignore
from lmtui.text.tokenizer import common_prefix

Logits = NDArray[np.float32]

_REMEMBERED_ROWS = 16


class Backend(ABC):
    """Turns token ids into logits. What it was asked before changes only how fast it answers."""

    def __init__(
        self, *, device: str, precision: str, context: int, vocabulary: int, chunk: int
    ) -> None:
        self.device = device
        self.precision = precision
        self.context = context
        self.vocabulary = vocabulary
        self.chunk = chunk
        """The most tokens in one pass. A job can be cancelled only between passes."""
        self.tokens_read = 0
        """How many tokens have gone through the model."""
        self._ids: list[int] = []  # what the cache holds
        self._rows: dict[int, Logits] = {}  # length -> the logits that follow _ids[:length]

    def logits(self, ids: list[int], report: Report = ignore) -> Logits:
        """The read-only row of logits for the token that follows `ids`."""
        self.check_length(len(ids))
        shared = common_prefix(self._ids, ids)
        if shared == len(ids) and shared in self._rows:
            return self._rows[shared]
        # A cache holds no logits, so the last token is read again even if it is there.
        self._rewind(min(shared, len(ids) - 1))
        start = len(self._ids)
        for done in range(start, len(ids), self.chunk):
            if len(ids) - start > self.chunk:
                report(Progress("Reading the prompt", done - start, len(ids) - start, "tokens"))
            self._read(ids[done : done + self.chunk])
        return self._rows[len(ids)]

    def check_length(self, length: int) -> None:
        if length == 0:
            raise LmtuiError("The prompt is empty. Type some text for the model to continue.")
        if length > self.context:
            raise LmtuiError(
                f"The prompt has {length:,} tokens, but the context holds {self.context:,}. "
                "Shorten it, or raise --context if the model was trained on more."
            )

    def reset(self) -> None:
        """Empty the cache."""
        self._ids, self._rows = [], {}
        self._clear()

    def _read(self, tokens: list[int]) -> None:
        if not 0 <= min(tokens) <= max(tokens) < self.vocabulary:
            raise LmtuiError(
                f"A token id lies outside the model's vocabulary of {self.vocabulary:,}. "
                "The tokenizer may belong to another model."
            )
        try:
            row = self._forward(tokens)
        except BaseException:
            self.reset()  # a pass that fails halfway leaves the layers at different lengths
            raise
        row.flags.writeable = False
        self.tokens_read += len(tokens)
        self._ids += tokens
        self._rows[len(self._ids)] = row
        if len(self._rows) > _REMEMBERED_ROWS:
            del self._rows[next(iter(self._rows))]

    def _rewind(self, length: int) -> None:
        if length == len(self._ids):
            return
        if length > 0 and self._truncate(length):
            del self._ids[length:]
            self._rows = {at: row for at, row in self._rows.items() if at <= length}
        else:
            self.reset()

    @abstractmethod
    def close(self) -> None:
        """Free the model."""

    @abstractmethod
    def _forward(self, tokens: list[int]) -> Logits:
        """Add `tokens` to the cache, and return a fresh array of the logits after the last."""

    @abstractmethod
    def _truncate(self, length: int) -> bool:
        """Cut the cache to `length` tokens, or return False if that cannot be done exactly."""

    @abstractmethod
    def _clear(self) -> None: ...
