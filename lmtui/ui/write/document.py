"""The open session, and the user's place in it."""

from dataclasses import dataclass, field

from lmtui.decoding.events import Beam, Prediction
from lmtui.errors import LmtuiError
from lmtui.sessions.branch import Branch, Passage
from lmtui.sessions.journal import Journal
from lmtui.sessions.records import ROOT, TokenNode
from lmtui.ui.write.transcript import Transcript

NO_TEXT = "There is no text yet. Type a message, and send it."


@dataclass
class Side:
    """One of two branches that are set side by side."""

    title: str
    tip: int = ROOT
    is_waiting: bool = False
    is_writing: bool = False
    """While it is, its end is the session's head."""
    cursor: int | None = None
    """The node under its own cursor."""


@dataclass
class BeamSearch:
    """The latest one."""

    root: int = ROOT
    beams: list[Beam] = field(default_factory=list)
    is_running: bool = False


class Document:
    def __init__(self, journal: Journal) -> None:
        self.is_raw = False
        self.take_up(journal)

    def take_up(self, journal: Journal) -> None:
        self.journal, self.session = journal, journal.session
        self._transcript = Transcript(self.session)
        self._transcript.raw = self.is_raw
        self._cursor: TokenNode | None = None
        self.peek: tuple[int, Prediction] | None = None
        """What follows a node under today's settings."""
        self.changed_from: int | None = None
        """The first token that today's settings would have changed."""
        self.search = BeamSearch()
        self.folded: set[int] = set()
        """The branches that are folded in the tree."""
        self._least_sure: tuple[int, TokenNode | None] = (ROOT, None)
        self.pair: tuple[Side, Side] | None = None

    @property
    def branch(self) -> Branch:
        """The one on the screen."""
        return Branch(self.session, self.session.head)

    @property
    def transcript(self) -> Transcript:
        self._transcript.follow()
        return self._transcript

    @property
    def cursor(self) -> TokenNode | None:
        """The token under the cursor. There is none once its branch has left the screen."""
        if self._cursor and self._cursor.id not in self.transcript.places:
            self._cursor = None
        return self._cursor

    @cursor.setter
    def cursor(self, node: TokenNode | None) -> None:
        self._cursor = node

    @property
    def place(self) -> int | None:
        """The cursor's, in the transcript."""
        return self.transcript.places[self.cursor.id] if self.cursor else None

    @property
    def least_sure(self) -> TokenNode | None:
        """Of a finished answer, the token that the model gave the lowest probability."""
        head = self.session.head
        if self._least_sure[0] != head:
            answer = self.branch.answer if self.session.finish_at(head) else None
            tokens = [each for each in answer.tokens if each.logprob is not None] if answer else []
            drawn = [each for each in tokens if each.origin != "chosen" and each.finish != "end"]
            least = min(drawn or tokens, key=lambda each: each.logprob or 0, default=None)
            self._least_sure = (head, least)
        return self._least_sure[1]

    def fold(self) -> None:
        """The attached file under the cursor, or else the model's thoughts."""
        self.transcript.toggle_fold(self.place)

    def toggle_raw(self) -> None:
        self.is_raw = self._transcript.raw = not self.is_raw

    def here(self) -> int:
        """The node under the cursor, or else the last one."""
        if self.session.head == ROOT:
            raise LmtuiError(NO_TEXT)
        return self.cursor.id if self.cursor else self.session.head

    def passage(self) -> Passage:
        """The answer that the cursor is in, or the last."""
        passages = self.branch.passages
        at = len(Branch(self.session, self.here()).passages) - 1
        if passages[at].turn.role == "user" and at + 1 < len(passages):
            at += 1
        return passages[at]

    def show_text(self) -> None:
        """With no cursor, and no marks."""
        self.pair = self._cursor = self.peek = self.changed_from = None

    def end_of(self, side: Side) -> int:
        return self.session.head if side.is_writing else side.tip
