"""One path through a session, from its first turn to some node."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

from msgspec import structs

from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.decoding.request import TOP, Request
from lmtui.decoding.settings import Settings
from lmtui.models.options import ModelInfo
from lmtui.sessions.records import ROOT, Node, ReplyRecord, TokenNode, ToolSetup, Turn
from lmtui.sessions.tree import Session
from lmtui.text.images import ImageFile
from lmtui.text.prompt import Conversation, Message, ToolCall
from lmtui.text.thinking import split_thinking, with_opening


class Passage(NamedTuple):
    """A turn and its tokens."""

    turn: Turn
    tokens: list[TokenNode]

    @property
    def text(self) -> str:
        """The text, without the end token or the stop string."""
        text = join(self.tokens)
        return text[: len(text) - self.tokens[-1].trim] if self.tokens else ""

    @property
    def is_prompt(self) -> bool:
        """Whether it is a message as it was sent, with nothing written into it."""
        turn, tokens = self
        if turn.given_ids:
            return not tokens or [node.token for node in tokens] == turn.given_ids
        if turn.given:
            return not tokens or tokens[-1].origin == "prompt"
        return turn.role != "assistant"


class Branch:
    def __init__(self, session: Session, end: int) -> None:
        self.session = session
        self.end = end
        self.passages: list[Passage] = []
        for node in reversed(list(session.lineage(end))):
            if isinstance(node, Turn):
                self.passages.append(Passage(node, []))
            else:
                self.passages[-1].tokens.append(node)

    @property
    def answer(self) -> Passage | None:
        """The last passage, if it is an answer."""
        last = self.passages[-1] if self.passages else None
        return last if last and last.turn.role == "assistant" else None

    @property
    def question(self) -> Turn:
        """The last message that is not the assistant's, or else the first."""
        turns = (each.turn for each in reversed(self.passages))
        return next((turn for turn in turns if turn.role != "assistant"), self.passages[0].turn)

    @property
    def setup(self) -> ToolSetup:
        """The tools of its last prompt."""
        return self.session.setups[self.question.setup if self.passages else 0]

    @property
    def reply(self) -> ReplyRecord | None:
        """What is recorded about the answer that ends here."""
        return self.session.replies.get(self.end)

    @property
    def model(self) -> ModelInfo:
        """The model whose ids these are."""
        return self.session.models[self.passages[-1].turn.model]

    @property
    def turn(self) -> int:
        """How many answers come before the one at its end, even those that the model cannot see."""
        return sum(each.turn.role == "assistant" for each in self.passages[:-1])

    def ids(self) -> list[int]:
        """Returns what the model sees at the end of the branch."""
        ids: list[int] = []
        for turn, tokens in self.passages:
            ids[turn.keep :] = [*turn.lead, *(node.token for node in tokens)]
        return ids

    def images(self) -> list[ImageFile]:
        """The images that its ids hold placeholders for."""
        if not self.passages:
            return []
        asked = self.question
        turns = [each.turn for each in self.conversation()] if asked.chat else [asked]
        return [image for turn in turns if turn.id not in asked.left_out for image in turn.images]

    def request(
        self, settings: Settings, top: int = TOP, intervention: Intervention = UNCHANGED
    ) -> Request:
        ids, intervention = self.ids(), intervention.with_images(self.images())
        vocabulary = self.model.vocabulary_key if self.passages else ""
        if self.answer is None:
            return Request.after(
                ids,
                settings,
                vocabulary=vocabulary,
                turn=self.turn,
                top=top,
                intervention=intervention,
            )
        turn, tokens = self.answer
        # Going on after an ending starts afresh, both the count and the pattern.
        run = list(
            takewhile(lambda node: not node.finish and node.settings is not None, tokens[::-1])
        )
        constraints = (self.session.settings[node.settings or 0].constraint for node in run)
        return Request(
            ids=ids,
            answer_start=len(ids) - len(tokens),
            vocabulary=vocabulary,
            turn=self.turn,
            settings=settings,
            intervention=intervention,
            top=top,
            stop=turn.stop,
            tools=self.setup.tools,
            spent=len(run),
            constrained=len(list(takewhile(settings.constraint.__eq__, constraints))),
            mu=tokens[-1].mu if tokens else None,
        )

    def seed_after(self, message: Turn) -> int | None:
        """Returns the seed of the answer that one of its messages has on this branch, if it has
        one."""
        for asked, (_, tokens) in pairwise(self.passages):
            if asked.turn is message and tokens and tokens[-1].settings is not None:
                return self.session.settings[tokens[-1].settings].seed
        return None

    def conversation(self) -> list[Passage]:
        """Returns the chat turns since the last raw completion, which is no part of a
        conversation."""
        return list(takewhile(lambda each: each.turn.chat, reversed(self.passages)))[::-1]

    def history(self) -> tuple[Message, ...]:
        """Returns one message for each passage of `conversation`."""
        return tuple(message_of(self.session, passage) for passage in self.conversation())

    def as_conversation(self) -> Conversation:
        """Returns the branch as an application would send it, with its last answer if it has one.

        A raw prompt counts as a user's message. Turns that were dropped to make room are left out.
        """
        if not self.passages:
            return Conversation(messages=())
        asked, setup = self.question, self.setup
        passages = self.conversation() or self.passages[-2 if self.answer else -1 :]
        if self.answer and not self.answer.tokens and not self.answer.is_prompt:
            passages = passages[:-1]
        messages = [message_of(self.session, each) for each in passages]
        messages = [_with_thoughts_apart(each) for each in without_oldest(messages, asked.dropped)]
        if asked.system:
            messages.insert(0, Message("system", asked.system))
        tokens = (node for each in reversed(self.passages) for node in reversed(each.tokens))
        used = next(
            (self.session.settings[t.settings] for t in tokens if t.settings is not None), None
        )
        settings = used.changed() if used else {}
        return Conversation(
            messages=tuple(messages),
            tools=setup.tools,
            tool_choice=settings.pop("tool_choice", "auto"),
            settings=settings,
            thinking=asked.thinking_switch,
        )

    def open_calls(self) -> list[ToolCall]:
        """Returns the calls of the last answer that no tool's message has answered yet."""
        for answered, passage in enumerate(reversed(self.passages)):
            if passage.turn.role == "assistant":
                return list(message_of(self.session, passage).tool_calls[answered:])
            if passage.turn.role != "tool":
                break
        return []


def message_of(session: Session, passage: Passage) -> Message:
    """Returns a passage as a message. An answer that calls no tool holds its thoughts inline."""
    if passage.is_prompt:
        return passage.turn.as_message
    if passage.tokens and (reply := session.replies.get(passage.tokens[-1].id)):
        return reply.message
    return Message("assistant", with_opening(passage.text, passage.turn.thinking))


def without_oldest(messages: Sequence[Message], dropped: int) -> tuple[Message, ...]:
    """Drops the oldest messages. A system prompt always stays."""
    return (*(each for each in messages[:dropped] if each.role == "system"), *messages[dropped:])


def _with_thoughts_apart(message: Message) -> Message:
    thoughts, answer = split_thinking(message.content, opened=False)
    if message.role != "assistant" or thoughts is None:
        return message
    return structs.replace(message, content=answer, thinking=thoughts)


class Stretch(NamedTuple):
    """The nodes from one fork to the next, or to a branch's end."""

    nodes: list[Node]
    last_child: tuple[bool, ...]
    """For itself and the nearest stretches above it, whether each is the last of its siblings."""
    depth: int
    total: float
    """The log-probability of the answers up to its end."""
    is_leaf: bool

    @property
    def logprob(self) -> float:
        return answer_logprob(self.nodes)


def outline(session: Session, guides: int = 8) -> Iterator[Stretch]:
    """Yields the whole tree, depth first."""
    stack: list[tuple[int, tuple[bool, ...], int, float]] = []

    def push(parent: int, above: tuple[bool, ...], depth: int, total: float) -> None:
        for at, child in enumerate(reversed(session.children(parent))):
            stack.append((child, (*above, at == 0)[-guides:], depth, total))

    push(ROOT, (), 0, 0.0)
    while stack:
        first, last_child, depth, total = stack.pop()
        nodes = [session.nodes[first]]
        while len(children := session.children(nodes[-1].id)) == 1:
            nodes.append(session.nodes[children[0]])
        total += answer_logprob(nodes)
        yield Stretch(nodes, last_child, depth, total, not children)
        push(nodes[-1].id, last_child, depth + 1, total)


def answer_logprob(nodes: Sequence[Node]) -> float:
    tokens = (node for node in nodes if isinstance(node, TokenNode) and node.origin != "prompt")
    return sum(node.logprob or 0.0 for node in tokens)


def join(nodes: Sequence[Node]) -> str:
    pieces = (node.piece for node in nodes if isinstance(node, TokenNode) and node.finish != "end")
    return b"".join(pieces).decode(errors="backslashreplace")
