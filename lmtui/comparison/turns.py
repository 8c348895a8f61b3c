"""Conversations as they are measured: the assistant's turns alone, under the chat template."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from lmtui.text.prompt import Conversation
from lmtui.text.tokenizer import Tokenizer
from lmtui.text.transcripts import transcripts
from lmtui.util.errors import LmtuiError, warn

_NAMED = 3


class Chats(Struct, frozen=True):
    """Conversations to measure, in the place of a text."""

    conversations: tuple[Conversation, ...]

    def __post_init__(self) -> None:
        chats = self.conversations
        if not any(each.role == "assistant" for chat in chats for each in chat.messages[1:]):
            raise LmtuiError("The assistant answers no message, so there is nothing to score.")
        if any(each.images for chat in chats for each in chat.messages):
            raise LmtuiError("Conversations with images cannot be scored. Leave the images out.")


class EncodedChat(NamedTuple):
    number: int
    """Its place among the conversations, from 1."""
    ids: list[int]
    turns: dict[int, tuple[int, int]]
    """Where in `ids` each of the assistant's turns lies, with its end token, by its number."""


def encode_chats(tokenizer: Tokenizer, chats: Chats, context: int) -> Iterator[EncodedChat]:
    """Encodes each conversation, up to the last of its answers that the context holds.

    One comes in several pieces if the template rewrites earlier turns, as by dropping thoughts.
    """
    if tokenizer.chat_template is None:
        raise LmtuiError(
            "This model has no chat template, which conversations need. "
            "Use an instruct model, or give one with --chat-template."
        )
    cut, is_empty = [], True
    for number, conversation in enumerate(chats.conversations, 1):
        answers = [at for at, each in enumerate(conversation.messages) if each.role == "assistant"]
        if not any(answers):  # one that opens the conversation has no prompt
            warn("Conversations in which the assistant answers nothing were left out.")
            continue
        try:
            pieces = transcripts(tokenizer, conversation)
        except LmtuiError as error:
            raise LmtuiError(f"Conversation {number:,}: {error}") from None
        numbers = {message: turn for turn, message in enumerate(answers, 1)}
        if any(turn.end > context for each in pieces for turn in each.turns):
            cut.append(number)
        for each in pieces:
            if fitting := [turn for turn in each.turns if turn.end <= context]:
                is_empty = False
                turns = {numbers[turn.message]: (turn.start, turn.end) for turn in fitting}
                yield EncodedChat(number, each.ids[: fitting[-1].end], turns)
    if is_empty:
        raise LmtuiError(
            f"No answer ends within the context of {context:,} tokens. Raise --context."
        )
    if cut:
        more = f" and {len(cut) - _NAMED:,} more" if cut[_NAMED:] else ""
        warn(
            f"Answers that end past the context of {context:,} tokens were left out, in "
            f"conversation {', '.join(map(str, cut[:_NAMED]))}{more}. Raise --context."
        )
