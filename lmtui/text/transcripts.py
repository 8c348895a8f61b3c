"""A conversation as ids to score or train on, with the place of each of the assistant's turns."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from lmtui.text.prompt import Conversation
from lmtui.text.spans import Offsets, left_out
from lmtui.text.tokenizer import Tokenizer
from lmtui.util.errors import LmtuiError, warn

if TYPE_CHECKING:
    from lmtui.text.chat import ChatTemplate


class ScoredTurn(NamedTuple):
    """What the model writes for one message: `ids[start:end]`, whose last is the end token."""

    message: int
    """Its place in the conversation."""
    start: int
    end: int


class TurnSequence(NamedTuple):
    """Ids in which each turn follows exactly the prompt that the model would get for it."""

    ids: list[int]
    turns: list[ScoredTurn]


def transcripts(
    tokenizer: Tokenizer, conversation: Conversation, thinking: bool | None = None
) -> list[TurnSequence]:
    """Returns the assistant's turns in order, in as few transcripts as the chat template allows.

    One holds them all, unless the template rewrites earlier turns, as by dropping their thoughts.
    An answer that opens the conversation has no prompt, and is no turn.
    """
    messages = conversation.messages
    thinking = conversation.thinking if thinking is None else thinking
    if tokenizer.chat_template is None:
        raise LmtuiError(
            "A conversation needs a chat template, and this model has none. "
            "Use an instruct model, or give --chat-template."
        )
    if any(each.images for each in messages):
        raise LmtuiError("A conversation with images cannot be scored or trained on.")
    template = tokenizer.chat.with_tools(conversation.tools)
    answers = [at for at, each in enumerate(messages) if at and each.role == "assistant"]
    if not answers:
        return []
    for note in left_out(template, messages[: answers[-1] + 1]):
        warn(note)
    prepared = template.prepared(messages[: answers[-1]])
    folded = answers[-1] - len(prepared)  # a system message may have joined the next
    groups: list[tuple[str, list[ScoredTurn]]] = []
    for at in reversed(answers):  # here a turn counts characters
        prompt, answer = template.answer_text(prepared[: at - folded], messages[at], thinking)
        if not groups or not groups[-1][0].startswith(prompt + answer):
            groups.append((prompt + answer, []))
        groups[-1][1].append(ScoredTurn(at, len(prompt), len(prompt + answer)))
    found = [each for text, turns in groups for each in _encoded(template, text, turns[::-1])]
    return sorted(found, key=lambda each: each.turns[0].message)


def _encoded(
    template: "ChatTemplate", text: str, turns: list[ScoredTurn]
) -> Iterator[TurnSequence]:
    """Encodes a text. A turn whose first token would merge with its prompt's last stands alone."""
    ids = template.masking.encode(text)
    offsets = Offsets(template, text, ids, (at for each in turns for at in (each.start, each.end)))
    shared = []
    for message, start, end in turns:
        if offsets.is_edge(start):
            shared.append(ScoredTurn(message, *offsets.span(start, end)))
        else:
            prompt, answer = template.split_ids(text[:start], text[start:end])
            whole = prompt + answer
            yield TurnSequence(whole, [ScoredTurn(message, len(prompt), len(whole))])
    if shared:
        yield TurnSequence(ids[: shared[-1].end], shared)
