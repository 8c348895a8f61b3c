"""One path through a session, from its first turn to some node."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.decoding.request import TOP, Request
from lmtui.decoding.settings import Settings
from lmtui.models.options import ModelInfo
from lmtui.sessions.records import ROOT, Node, TokenNode, Turn
from lmtui.sessions.tree import Session
from lmtui.text.images import ImageFile
from lmtui.text.prompt import Message
from lmtui.text.thinking import with_opening


class Passage(NamedTuple):
    """A turn and its tokens."""

    turn: Turn
    tokens: list[TokenNode]

    @property
    def text(self) -> str:
        """The text, without the end token or the stop string."""
        text = join(self.tokens)
        return text[: len(text) - self.tokens[-1].trim] if self.tokens else ""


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
        """The last message."""
        return next(each.turn for each in reversed(self.passages) if each.turn.role == "user")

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
        run = list(takewhile(lambda node: not node.finish, reversed(tokens)))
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
        messages = []
        for passage in self.conversation():
            turn = passage.turn
            if turn.role == "user":
                messages.append(Message("user", turn.message, turn.images))
            else:
                messages.append(Message("assistant", with_opening(passage.text, turn.thinking)))
        return tuple(messages)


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
