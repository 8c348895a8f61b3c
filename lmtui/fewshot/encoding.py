"""A query and its labels as ids, split where scoring begins."""

from collections.abc import Sequence
from functools import cached_property
from itertools import permutations
from typing import NamedTuple

from lmtui.errors import LmtuiError
from lmtui.prompts import building
from lmtui.prompts.task import Row, Task
from lmtui.text.prompt import Message
from lmtui.text.tokenizer import Tokenizer, common_prefix


class Encoded(NamedTuple):
    ids: list[int]
    """The prompt, as far as every label shares it."""
    labels: list[list[int]]
    """What follows it for each label."""
    shots: int
    """How many of the shots are in it: the last ones."""
    merged: bool
    """Whether a token runs from the query into a label."""


class Encoder:
    def __init__(self, tokenizer: Tokenizer, task: Task, chat: bool | None) -> None:
        self.task = task
        self.chat = building.use_chat(tokenizer, chat)
        self._tokenizer = tokenizer

    def fit(self, shots: Sequence[Row], row: Row, room: int) -> Encoded | None:
        """With as many whole shots as fit in `room` tokens. The first ones are dropped first."""

        def attempt(count: int) -> Encoded | None:
            encoded = self.encode(shots[len(shots) - count :], row)
            length = len(encoded.ids) + max(map(len, encoded.labels), default=0)
            return encoded if length <= room else None

        best, low, high = attempt(len(shots)), 0, len(shots) - 1
        if best:
            return best
        while low <= high:
            middle = (low + high) // 2
            if found := attempt(middle):
                best, low = found, middle + 1
            else:
                high = middle - 1
        return best

    def encode(self, shots: Sequence[Row], row: Row) -> Encoded:
        task, tokenizer = self.task, self._tokenizer
        if self.chat:
            messages = [*building.opening(task, shots), Message("user", task.query(row))]
            ids = building.encode_chat(tokenizer, messages)
            return Encoded(ids, self._chat_labels, len(shots), False)
        text = building.preamble(task, shots) + task.query(row)
        ids = building.encode_raw(tokenizer, text.rstrip(" "))
        wholes = [
            building.encode_raw(tokenizer, text + task.gap + word + self._terminator)
            for word in task.labels.values()
        ]
        shared = min((common_prefix(ids, whole[:-1]) for whole in wholes), default=len(ids))
        if not shared:
            raise LmtuiError("A query is empty, so nothing comes before its label. Fill it in.")
        labels = [whole[shared:] for whole in wholes]
        return Encoded(ids[:shared], labels, len(shots), shared < len(ids))

    @cached_property
    def overlapping(self) -> tuple[str, str] | None:
        """Two labels of which the first begins the second, and so could never be less likely."""
        pairs = permutations(self.task.labels.values(), 2)
        return next(((a, b) for a, b in pairs if a != b and b.startswith(a)), None)

    @cached_property
    def _terminator(self) -> str:
        return (self.task.ending[:1].strip(" ") or "\n") if self.overlapping else ""

    @cached_property
    def _chat_labels(self) -> list[list[int]]:
        """Each label's tokens as the chat template writes them in a shot's answer."""
        tokenizer, ask = self._tokenizer, Message("user", "?")
        prompt, labels = building.encode_chat(tokenizer, [ask]), []
        for word in self.task.labels.values():
            whole = building.encode_chat(tokenizer, [ask, Message("assistant", word), ask])
            rest = whole[len(prompt) :]
            ends = (n for n in range(len(rest)) if tokenizer.decode(rest[:n]).strip() == word)
            if whole[: len(prompt)] != prompt or (length := next(ends, None)) is None:
                own = tokenizer.encode_continuation(word)
                rest, length = own + sorted(tokenizer.end_ids), len(own)
            labels.append(rest[: length + bool(self.overlapping)])
        return labels
