"""A query and its labels as ids, split where scoring begins."""

from collections.abc import Sequence
from functools import cached_property
from itertools import permutations
from typing import NamedTuple

from lmtui.errors import LmtuiError
from lmtui.fewshot.results import Thinking
from lmtui.prompts import building
from lmtui.prompts.task import Row, Task
from lmtui.text.prompt import Message
from lmtui.text.thinking import THINK, Style, opens_thinking
from lmtui.text.tokenizer import Tokenizer, common_prefix

_ASK = Message("user", "?")


class Encoded(NamedTuple):
    ids: list[int]
    """The prompt, as far as every label shares it."""
    labels: list[list[int]]
    """What follows it for each label."""
    shots: int
    """How many of the shots are in it: the last ones."""
    merged: bool
    """Whether a token runs from the query into a label."""

    @property
    def length(self) -> int:
        """With its longest label."""
        return len(self.ids) + max(map(len, self.labels), default=0)


class Encoder:
    """A prompt ends where the answer goes, unless `thinking` is "on": then thoughts come next.

    `observed` is the style in which the model thinks, if its chat template does not tell.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        task: Task,
        chat: bool | None,
        thinking: bool | None = False,
        observed: Style | None = None,
    ) -> None:
        self.task = task
        self.chat = building.use_chat(tokenizer, chat)
        self.style = observed or THINK
        self.thinking: Thinking | None = None if thinking is None else "unavailable"
        self._tokenizer = tokenizer
        self._switch = False if thinking is None and task.labels else thinking
        self._prefill = ""
        if self.chat:
            self.style = tokenizer.chat.style or self.style
            self._plan_thinking(thinks_unasked=observed is not None)

    def _plan_thinking(self, thinks_unasked: bool) -> None:
        template, style = self._tokenizer.chat, self.style
        messages = [*building.opening(self.task, []), _ASK]
        if self._switch is None:
            if thinks_unasked or template.thinks_by_default(messages):
                self.thinking = "on"
            return
        switch = template.switch(messages, self._switch)
        if switch == "none" and not thinks_unasked:
            return
        if self._switch:
            self.thinking = "on"
            prompt = self._tokenizer.decode(template.encode(messages, thinking=True))
            if self.task.labels and not opens_thinking(prompt):
                self._prefill = style.open + style.padding
        elif switch == "template":
            self.thinking = "off"
        else:
            self.thinking = "skipped"
            if switch == "none":
                self._prefill = style.empty

    def fit(self, shots: Sequence[Row], row: Row, room: int) -> Encoded | None:
        """With as many whole shots as fit in `room` tokens. The first ones are dropped first."""

        def attempt(count: int) -> Encoded | None:
            encoded = self.encode(shots[len(shots) - count :], row)
            return encoded if encoded.length <= room else None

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

    def encode(self, shots: Sequence[Row], row: Row, thoughts: str | None = None) -> Encoded:
        """With `thoughts`, they follow the prompt, and their block is closed."""
        task, tokenizer = self.task, self._tokenizer
        if self.chat:
            messages = [*building.opening(task, shots), Message("user", task.query(row))]
            ids = self._encode_chat(messages, thoughts)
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

    def answer_ids(self, row: Row, encoded: Encoded) -> list[int]:
        """The gold answer as it follows its prompt. A generated one has what ends it."""
        task, tokenizer = self.task, self._tokenizer
        if task.labels:
            return encoded.labels[list(task.labels).index(row[task.answer_key])]
        ids = self.text_ids(task.word(row) + ("" if self.chat else task.ending))
        return ids + tokenizer.chat.end_of_answer if self.chat else ids

    def text_ids(self, answer: str) -> list[int]:
        """Any text, as it stands in the answer's place."""
        if self.chat:
            return self._chat_answer(answer)[0]
        return self._tokenizer.encode_continuation(self.task.gap + answer)

    @cached_property
    def overlapping(self) -> tuple[str, str] | None:
        """Two labels of which the first begins the second, and so could never be less likely."""
        pairs = permutations(self.task.labels.values(), 2)
        return next(((a, b) for a, b in pairs if a != b and b.startswith(a)), None)

    @cached_property
    def _terminator(self) -> str:
        if not self.overlapping:
            return ""
        return self.task.ending[:1].strip(" ") or "\n"

    @cached_property
    def _chat_labels(self) -> list[list[int]]:
        answers = map(self._chat_answer, self.task.labels.values())
        return [ids + end if self.overlapping else ids for ids, end in answers]

    def _chat_answer(self, text: str) -> tuple[list[int], list[int]]:
        """An answer's tokens as the chat template writes them in a shot, and the one after them."""
        tokenizer = self._tokenizer
        prompt = self._encode_chat([_ASK])
        whole = self._encode_chat([_ASK, Message("assistant", text), _ASK])
        if whole[: len(prompt)] == prompt:
            rest = whole[len(prompt) :]
            for length in range(1, len(rest)):
                if tokenizer.decode(rest[:length]).strip() == text:
                    after = rest[length : length + 1]
                    # gpt-oss ends an earlier turn with another token than the one that it writes.
                    is_own = self.thinking in (None, "unavailable")
                    return rest[:length], after if is_own else tokenizer.chat.end_of_answer
        return tokenizer.encode_continuation(text), tokenizer.chat.end_of_answer

    def _encode_chat(self, messages: list[Message], thoughts: str | None = None) -> list[int]:
        prefill = self._prefill
        if thoughts is not None:
            prefill += self._tokenizer.chat.closed(thoughts, self.style)
        return building.encode_chat(
            self._tokenizer, messages, thinking=self._switch, prefill=prefill
        )
