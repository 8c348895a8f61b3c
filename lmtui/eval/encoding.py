"""A query and its labels as ids, split where scoring begins."""

from collections.abc import Sequence
from functools import cached_property
from itertools import permutations, repeat
from typing import NamedTuple

from lmtui.eval.results import Thinking
from lmtui.tasks import building
from lmtui.tasks.task import Row, Task
from lmtui.text.prompt import Message
from lmtui.text.thinking import THINK, Style, opens_thinking
from lmtui.text.tokenizer import Tokenizer, common_prefix
from lmtui.util.errors import LmtuiError

_ASK = Message("user", "?")


class EncodedQuery(NamedTuple):
    ids: list[int]
    """The prompt, as far as every label shares it."""
    labels: list[list[int]]
    """What follows it for each label."""
    shots: int
    """How many of the shots are in it: the last ones."""
    merged: bool
    """Whether a token runs from the query into a label."""
    given: tuple[int, ...] = ()
    """For the channel, how many of each label's ids come before the text that is scored."""

    @property
    def continuations(self) -> list[tuple[list[int], int]]:
        """For each label, all of the ids, and the place where scoring begins."""
        pairs = zip(self.labels, self.given or repeat(0), strict=False)
        return [(self.ids + label, len(self.ids) + given) for label, given in pairs]

    @property
    def length(self) -> int:
        """With its longest label."""
        return len(self.ids) + max(map(len, self.labels), default=0)


class Encoder:
    """Turns a task's queries and labels into ids.

    A prompt ends where the answer goes, unless `thinking` is "on": then thoughts come next.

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
        self.chat = building.use_chat(tokenizer, chat, task)
        self.style = observed or THINK
        self.thinking: Thinking | None = None if thinking is None else "unavailable"
        self._tokenizer = tokenizer
        self._switch = thinking
        if task.reasoning or (thinking is None and task.kind != "text"):
            self._switch = False
        self._chat_answers: dict[str, tuple[list[int], list[int]]] = {}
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
            if self.task.kind != "text" and not opens_thinking(prompt):
                self._prefill = style.open + style.padding
        elif switch == "template":
            self.thinking = "off"
        else:
            self.thinking = "skipped"
            if switch == "none":
                self._prefill = style.empty

    def fit(self, shots: Sequence[Row], row: Row, room: int) -> EncodedQuery | None:
        """Encodes a query with as many whole shots as fit in `room` tokens.

        The first ones are dropped first.
        """

        def attempt(count: int) -> EncodedQuery | None:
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

    def encode(self, shots: Sequence[Row], row: Row, thoughts: str | None = None) -> EncodedQuery:
        """Encodes a query after its shots.

        With `thoughts`, they follow the prompt, up to the answer's place: in a thinking block that
        is closed, or as the task's reasoning with the words that lead to the answer.
        """
        task, tokenizer, words = self.task, self._tokenizer, self.words(row)
        reasoned, gap = "", task.gap
        if task.reasoning and thoughts is not None:
            reasoned, gap = thoughts.strip() + task.lead_in.rstrip(" "), self.answer_gap
        if self.chat:
            messages = [*building.opening(task, shots), Message("user", task.user_turn(row))]
            if reasoned:
                ids = self._encode_chat(messages, begun=reasoned)
                labels = [tokenizer.encode_continuation(gap + word) for word in words]
            else:
                ids = self._encode_chat(messages, thoughts)
                labels = [self._chat_answer(word)[0] for word in words]
            if self._overlap(words):
                labels = [a + self._chat_answer(b)[1] for a, b in zip(labels, words, strict=True)]
            return EncodedQuery(ids, labels, len(shots), False)
        text = building.preamble(task, shots) + task.query(row)
        if reasoned:
            text += task.gap + reasoned
        if task.channel:
            return self._encode_channel(text, row, len(shots))
        if not text and task.begins_with_answer:
            start = self.start_ids
            labels = [self._encode_raw(text, gap + word)[len(start) :] for word in words]
            return EncodedQuery(start, labels, 0, False)
        ids = building.encode_raw(tokenizer, text.rstrip(" "))
        end = (task.ending[:1].strip(" ") or "\n") if self._overlap(words) else ""
        wholes = [building.encode_raw(tokenizer, text + gap + word + end) for word in words]
        shared = min((common_prefix(ids, whole[:-1]) for whole in wholes), default=len(ids))
        if not shared:
            raise LmtuiError("A query is empty, so nothing comes before its label. Fill it in.")
        labels = [whole[shared:] for whole in wholes]
        return EncodedQuery(ids[:shared], labels, len(shots), shared < len(ids))

    def _encode_channel(self, text: str, row: Row, shots: int) -> EncodedQuery:
        """Encodes the text after the answer, under each label or option."""
        task, wholes, starts = self.task, [], []
        after = task.after_answer(row)
        for word in self.words(row):
            wholes.append(whole := self._encode_raw(text, task.gap + word + after))
            starts.append(common_prefix(self._encode_raw(text, task.gap + word), whole))
        if not all(starts):
            raise LmtuiError("One token runs from the answer into the text after it. Add a space.")
        shared = min(*starts, *(common_prefix(wholes[0], whole) for whole in wholes))
        given = tuple(start - shared for start in starts)
        labels = [whole[shared:] for whole in wholes]
        return EncodedQuery(wholes[0][:shared], labels, shots, False, given)

    def _encode_raw(self, before: str, text: str) -> list[int]:
        """Encodes a prompt and its answer. An answer that is first in it follows a start token."""
        if before or not self.task.begins_with_answer:
            return building.encode_raw(self._tokenizer, before + text)
        return self.start_ids + self._tokenizer.encode(text)

    @cached_property
    def start_ids(self) -> list[int]:
        """What comes before a text that is scored from its first token: BOS, or else EOS."""
        tokenizer = self._tokenizer
        eos = tokenizer.encode(tokenizer.named_tokens.get("eos_token", ""), special=True)[-1:]
        ends = [each for each in eos if each in tokenizer.end_ids] or sorted(tokenizer.end_ids)[:1]
        if not (start := building.encode_raw(tokenizer, "") or ends):
            raise LmtuiError("This model has no start or end token to score a whole text after.")
        return start

    @property
    def answer_gap(self) -> str:
        """The spaces just before an answer that follows its reasoning."""
        return self.task.lead_in[len(self.task.lead_in.rstrip(" ")) :]

    def words(self, row: Row) -> list[str]:
        """Returns the words whose probabilities are wanted."""
        task = self.task
        if task.kind == "likelihood" and task.answer_key in row:
            return [task.word(row)]
        return task.options(row)

    def unconditional(self, row: Row) -> EncodedQuery:
        """Encodes the row's options with no prompt at all, but for the token that starts a text."""
        tokenizer, gap = self._tokenizer, "" if self.chat else self.task.gap
        labels = [tokenizer.encode_continuation(gap + word) for word in self.words(row)]
        return EncodedQuery(self.start_ids, labels, 0, False)

    def answer_ids(self, row: Row, encoded: EncodedQuery) -> list[int]:
        """Encodes the gold response as it follows its prompt. A generated one has what ends it."""
        task, tokenizer = self.task, self._tokenizer
        if (task.labels or task.choices) and not task.reasoning:
            return encoded.labels[task.gold_place(row)]
        ids = self.text_ids(task.response(row) + ("" if self.chat else task.ending))
        return ids + tokenizer.chat.end_of_answer if self.chat else ids

    def text_ids(self, answer: str) -> list[int]:
        """Encodes any text, as it stands in the answer's place."""
        if self.chat:
            return self._chat_answer(answer)[0]
        return self._tokenizer.encode_continuation(self.task.gap + answer)

    def _overlap(self, words: Sequence[str]) -> bool:
        """Whether one label begins another, and so could never be the less likely.

        Such labels are scored with what ends them. The texts of options never are, as in lm-eval.
        """
        if self.task.choices and not self.task.letters:
            return False
        return any(a != b and b.startswith(a) for a, b in permutations(words, 2))

    def _chat_answer(self, text: str) -> tuple[list[int], list[int]]:
        """Returns an answer's tokens as the chat template writes them in a shot, and the one after
        them.
        """
        if not (self.task.labels or self.task.letters):
            return self._find_chat_answer(text)
        if text not in self._chat_answers:
            self._chat_answers[text] = self._find_chat_answer(text)
        return self._chat_answers[text]

    def _find_chat_answer(self, text: str) -> tuple[list[int], list[int]]:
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

    def _encode_chat(
        self, messages: list[Message], thoughts: str | None = None, begun: str = ""
    ) -> list[int]:
        prefill = self._prefill + begun
        if thoughts is not None:
            prefill += self._tokenizer.chat.closed(thoughts, self.style)
        return building.encode_chat(
            self._tokenizer, messages, thinking=self._switch, prefill=prefill
        )
