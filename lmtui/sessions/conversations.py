"""Puts whole conversations, and their answers, into a session."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from msgspec import structs

from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.decoding.events import Token
from lmtui.decoding.settings import Settings
from lmtui.models.options import ModelInfo
from lmtui.sessions.branch import Branch, Passage, message_of
from lmtui.sessions.records import ROOT, TitleRecord, TokenNode, Turn
from lmtui.sessions.replies import record_reply
from lmtui.sessions.tree import Session, title_of
from lmtui.text.attachments import AttachedFile
from lmtui.text.prompt import Conversation, Message, Prompt, Span, Tool
from lmtui.text.thinking import opens_thinking, split_thinking
from lmtui.text.tokenizer import common_prefix


class NewMessage(NamedTuple):
    """A message to add, with the text and the files that it was made of."""

    message: Message
    text: str
    files: Sequence[AttachedFile]

    @classmethod
    def of(cls, message: Message) -> "NewMessage":
        images = [AttachedFile(each.name, image=each) for each in message.images]
        return cls(message, message.content, images)

    @classmethod
    def again(cls, session: Session, passage: Passage) -> "NewMessage":
        """Returns the entry that repeats a passage on another branch."""
        message, turn = message_of(session, passage), passage.turn
        return cls(message, turn.text, turn.files) if passage.is_prompt else cls.of(message)


def add_conversation(
    session: Session,
    conversation: Conversation,
    prompt: Prompt,
    model: ModelInfo,
    thinking: bool | None = None,
    date: str = "",
) -> int:
    """Adds a conversation and the start of its answer, and returns that answer's turn.

    `prompt` is the conversation as it was rendered. The messages that the session has already
    are not stored again, so a chat that is sent whole with each request grows one branch.
    """
    messages = conversation.messages
    thinking = conversation.thinking if thinking is None else thinking
    parent, shared = _shared_start(session, messages[:-1], model, prompt.tools)
    entries = [NewMessage.of(each) for each in messages[shared:]]
    return add_messages(
        session, parent, entries, prompt, model, thinking_switch=thinking, date=date
    )


def add_messages(
    session: Session,
    parent: int,
    entries: Sequence[NewMessage],
    prompt: Prompt,
    model: ModelInfo,
    left_out: tuple[int, ...] = (),
    is_answered: bool = True,
    **fields: Any,
) -> int:
    """Adds the last messages of a prompt after `parent`, and returns the turn of their answer.

    A last message from the assistant becomes that turn, with its tokens still to be scored.
    `left_out` are the earlier turns that the prompt lacks. `fields` are those of `Turn` that tell
    how the prompt was made.
    """
    if not session.title:
        first = next((each for each in entries if each.message.role == "user"), entries[0])
        session.record(TitleRecord(title_of(first.text, first.files)))
    spans, answer = list(prompt.spans.messages[-len(entries) :]), {}
    if prompt.answer:
        answer = {"given_ids": prompt.answer, **_fields_of(entries[-1])}
        entries, spans = entries[:-1], spans[:-1]
    keep, missing = common_prefix(Branch(session, parent).ids(), prompt.ids), list(left_out)
    asked = max((at for at, e in enumerate(entries) if e.message.role != "assistant"), default=0)
    for at, (entry, span) in enumerate(zip(entries, _in_order(spans), strict=True)):
        own = (len(session.nodes) + 1,) if is_left_out(entry.message, spans[at]) else ()
        missing += own
        start, end = span or (keep, keep)
        session.add_message(
            parent,
            prompt,
            min(keep, start),
            (start, end),
            model,
            entry.files,
            role=entry.message.role,
            given=entry.message.role == "assistant",
            left_out=tuple(missing) if at == asked else own,
            **_fields_of(entry),
            **fields,
        )
        parent, keep = session.head, end
    if is_answered:
        thinking = opens_thinking(prompt.text)
        session.add_answer(
            parent, model, True, keep, prompt.ids[keep:], thinking=thinking, **answer
        )
    return session.head


def is_left_out(message: Message, span: Span) -> bool:
    """Returns whether a message has something to say, and no place in the prompt."""
    return span[0] == span[1] and bool(message.content.strip() or message.tool_calls)


def record_answer(
    session: Session,
    turn: int,
    tokens: Iterable[Token],
    model: ModelInfo,
    settings: Settings,
    intervention: Intervention = UNCHANGED,
    message: Message | None = None,
) -> None:
    """Adds an answer's tokens after its turn. `message` is the answer with its calls parsed."""
    session.move_to(turn)
    for token in tokens:
        session.add_token(token, model, settings, intervention=intervention)
    if message and message.tool_calls:
        record_reply(Branch(session, session.head), message)


def _fields_of(entry: NewMessage) -> dict[str, Any]:
    message = entry.message
    return {
        "text": entry.text,
        "message": message.content,
        "thoughts": message.thinking,
        "tool_calls": message.tool_calls,
        "tool_call_id": message.tool_call_id,
        "name": message.name,
    }


def _in_order(spans: Sequence[Span]) -> list[Span | None]:
    """Drops the spans that are empty or out of place: a template may move the system prompt."""
    kept: list[Span | None] = []
    limit = max((end for _, end in spans), default=0)
    for start, end in reversed(spans):
        kept.append((start, end) if start < end <= limit else None)
        limit = start if kept[-1] else limit
    return kept[::-1]


def _shared_start(
    session: Session, messages: Sequence[Message], model: ModelInfo, tools: tuple[Tool, ...]
) -> tuple[int, int]:
    """Returns the end of the longest branch that the messages begin with, and its length."""
    ends, best = [ROOT], (ROOT, 0)
    for shared, message in enumerate(messages, 1):
        ends = [
            passage.tokens[-1].id if passage.tokens else passage.turn.id
            for end in ends
            for passage in _passages_after(session, end)
            if session.models[passage.turn.model].shares_ids_with(model)
            and not passage.turn.system
            and (not passage.is_prompt or session.setups[passage.turn.setup].tools == tools)
            and _gist(message_of(session, passage), message) == _gist(message, message)
        ]
        if not ends:
            break
        best = (ends[-1], shared)
    return best


def _passages_after(session: Session, node: int) -> Iterator[Passage]:
    """Yields each chat turn that follows a node, once for each place where its tokens end."""
    for child in session.children(node):
        turn = session.nodes[child]
        if not isinstance(turn, Turn) or not turn.chat:
            continue
        tokens: list[TokenNode] = []
        stack: list[tuple[Turn | TokenNode, int]] = [(turn, 0)]
        while stack:
            last, depth = stack.pop()
            if isinstance(last, TokenNode):
                tokens[depth - 1 :] = [last]
            children = [session.nodes[each] for each in session.children(last.id)]
            stack += [(each, depth + 1) for each in children if isinstance(each, TokenNode)]
            if not children or any(isinstance(each, Turn) for each in children):
                yield Passage(turn, tokens[:depth])


def _gist(message: Message, sent: Message) -> Message:
    """Returns what must be equal in a stored message and in one that a client sent back.

    Clients trim an answer, and leave its thoughts out.
    """
    if message.role != "assistant":
        return message
    thoughts, answer = split_thinking(message.content, opened=False)
    has_thoughts = bool(sent.thinking or split_thinking(sent.content, opened=False)[0])
    thoughts = (message.thinking or thoughts or "").strip() if has_thoughts else ""
    return structs.replace(message, content=answer.strip(), thinking=thoughts)
