"""Supervised fine-tuning on conversations: a LoRA, with loss on the assistant's turns."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from msgspec import structs

from lmtui.tasks.building import use_chat
from lmtui.tasks.task import Row
from lmtui.text.prompt import Conversation, Message
from lmtui.text.transcripts import transcripts
from lmtui.training.dpo import encode_pair
from lmtui.training.lora import LanguageLora
from lmtui.training.micro_batches import RowSize
from lmtui.training.objective import BaseModel, EvalResult
from lmtui.training.preferences import Preference
from lmtui.util.errors import LmtuiError, warn
from lmtui.util.progress import PULSE


class _Answer(NamedTuple):
    message: int
    """Its index in the conversation."""
    places: range


_Sequence = tuple[list[int], list[_Answer]]


class LoraOnChats(LanguageLora):
    learning_rate = 5e-4
    prefers_adapter = True

    def __init__(self, base: BaseModel, chat: bool | None) -> None:
        self._is_chat = use_chat(base.tokenizer, chat)  # before the slow load
        if chat is None and not self._is_chat:
            warn(
                "The model has no chat template, so it learns each answer as the plain "
                "continuation of its prompt. To teach it a template, give --chat-template."
            )
        if earlier := base.checkpoint.adapter:
            warn(
                f"The new LoRA builds on {earlier.name}, and one adapter applies at a time. "
                "So both are merged, and saved as a whole model."
            )
        super().__init__(base)

    def truncate(self, example: Conversation) -> Conversation | None:
        """Ends a conversation before its first answer that does not fit. No answer is cut."""
        answers = sorted(each for _, own in self._encode(example) for each in own)
        late = next(
            (at for at, each in enumerate(answers) if each.places.stop > self.context), None
        )
        if late is None:
            return example
        if not late:
            return None
        shorter = example.messages[: answers[late - 1].message + 1]
        return self.truncate(structs.replace(example, messages=shorter))

    def evaluate(
        self, examples: Sequence[Conversation], shots: Sequence[Row]
    ) -> Iterator[EvalResult]:
        for conversation in examples:
            self.report(PULSE)
            with torch.no_grad():
                losses = self._losses([conversation]).tolist()
            yield from map(EvalResult, losses)

    def loss(self, batch: Sequence[Conversation]) -> torch.Tensor:
        return self._losses(batch).mean()

    def size(self, example: Conversation) -> RowSize:
        sequences = self._scored(example)
        longest = max(len(ids) for ids, _ in sequences)
        return RowSize(len(sequences) * longest, sum(len(places) for _, places in sequences))

    def _losses(self, batch: Sequence[Conversation]) -> torch.Tensor:
        return self._losses_at([each for one in batch for each in self._scored(one)])

    def _scored(self, conversation: Conversation) -> list[tuple[list[int], list[int]]]:
        """Returns each sequence of a conversation, with the places of its answers' tokens."""
        return [
            (ids[: answers[-1].places.stop], [at for each in answers for at in each.places])
            for ids, answers in self._encode(conversation)
        ]

    def _encode(self, conversation: Conversation) -> list[_Sequence]:
        if not self._is_chat:
            return [self._encode_raw(conversation)]
        sequences = []
        for each in transcripts(self.tokenizer, conversation):
            ids, answers = each.ids + self._line_end, []
            for message, start, end in each.turns:
                has_line_end = end < len(ids) and ids[end] in self._line_end
                answers.append(_Answer(message, range(start, end + has_line_end)))
            sequences.append((ids, answers))
        return sequences

    @cached_property
    def _line_end(self) -> list[int]:
        """The newline after an answer's end token, if the template has one. TRL trains on it."""
        last = self.tokenizer.chat.encode_whole([Message("user", "a"), Message("assistant", "b")])
        return last[-1:] if self.tokenizer.decode(last[-1:]) == "\n" else []

    def _encode_raw(self, conversation: Conversation) -> _Sequence:
        """Encodes a prompt and its completion as TRL does: as one text, with an end token."""
        *before, answer = conversation.messages
        roles = [each.role for each in before]
        if roles not in (["user"], ["system", "user"]) or answer.tool_calls or answer.thinking:
            raise LmtuiError(
                "A conversation of several turns, or with calls or thoughts, needs a chat "
                "template. Tune an instruct model without --raw, or give --chat-template."
            )
        system = before[0].content if before[1:] else ""
        pair = Preference(before[-1].content, answer.content, answer.content, True, system=system)
        ids, _, given = encode_pair(self.tokenizer, pair, False)
        return ids, [_Answer(len(before), range(given, len(ids)))]
