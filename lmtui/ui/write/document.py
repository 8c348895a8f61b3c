"""Write's state: the open session, the user's place in it, and the options of the next answer."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from msgspec import structs

from lmtui.backends.intervention import Intervention
from lmtui.comparison.replay import Answer, Change, Replay, ReplayedToken
from lmtui.decoding.events import Beam, Prediction
from lmtui.decoding.settings import Settings
from lmtui.sessions.branch import Branch, Passage
from lmtui.sessions.journal import Journal
from lmtui.sessions.records import ROOT, TokenNode
from lmtui.sessions.tree import Session
from lmtui.tasks.building import Question
from lmtui.text.prompt import ToolCall
from lmtui.ui.write.closest_call import closest_call
from lmtui.ui.write.transcript import Transcript
from lmtui.util.errors import LmtuiError

NO_TEXT = "There is no text yet. Type a message, and send it."
FULL_SPEED = "full speed"
SPEEDS = {FULL_SPEED: 0.0, "10 tokens/s": 0.1, "3 tokens/s": 1 / 3, "1 token/s": 1.0}
"""Each with the fewest seconds between tokens."""
FEWEST_CANDIDATES, MOST_CANDIDATES = 12, 20


@dataclass
class VersusSide:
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
    """The beams of the latest beam search."""

    root: int = ROOT
    beams: list[Beam] = field(default_factory=list)
    is_running: bool = False


@dataclass
class Replayed:
    """The last answer under a change."""

    title: str
    answer: Answer
    change: Change
    found: Replay
    nodes: list[TokenNode]

    @cached_property
    def tokens(self) -> dict[int, ReplayedToken]:
        """By node id. A very long answer's last tokens are not among them."""
        return {node.id: each for node, each in zip(self.nodes, self.found.tokens, strict=False)}

    @property
    def first(self) -> TokenNode | None:
        """The token at which a rerun parts from the answer."""
        return None if self.found.first is None else self.nodes[self.found.first]

    def token_at(self, node: TokenNode | None) -> ReplayedToken | None:
        return self.tokens.get(node.id) if node else None

    def role(self, node: int) -> str:
        """Returns how a node is marked, if it would be another or would not be written."""
        ends, token = self.found.ends, self.tokens.get(node)
        if token and token.instead is not None:
            return "mark underline"
        return "dim strike" if ends is not None and node >= self.nodes[ends].id else ""


class WriteState:
    """The open session, the cursor in it, and what is shown about it."""

    def __init__(self, journal: Journal) -> None:
        self.is_raw = False
        self.on_show_text: list[Callable[[], None]] = []
        """What else is put away with the cursor and the marks."""
        self.load(journal)

    def load(self, journal: Journal) -> None:
        self.journal, self.session = journal, journal.session
        self._transcript = Transcript(self.session)
        self._transcript.raw = self.is_raw
        self._cursor: TokenNode | None = None
        self.peek: tuple[int, Prediction, Intervention] | None = None
        """What follows a node under today's settings, and what was applied to the model."""
        self._replayed: Replayed | None = None
        self.search = BeamSearch()
        self.folded: set[int] = set()
        """The branches that are folded in the tree."""
        self.in_sight = range(0)
        """The places in the transcript that the screen shows of a finished answer."""
        self._closest_call: tuple[object, TokenNode | None] = (None, None)
        self._open_calls: tuple[object, list[ToolCall]] = (None, [])
        self.pair: tuple[VersusSide, VersusSide] | None = None
        self.show_text()

    @property
    def branch(self) -> Branch:
        """The branch on the screen."""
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
    def replayed(self) -> Replayed | None:
        """The what-if that is shown. There is none once the head has left its answer's end."""
        shown = self._replayed
        return shown if shown and shown.nodes[-1].id == self.session.head else None

    @replayed.setter
    def replayed(self, shown: Replayed | None) -> None:
        self._replayed = shown

    @property
    def place(self) -> int | None:
        """The cursor's index in the transcript."""
        return self.transcript.places[self.cursor.id] if self.cursor else None

    @property
    def is_finished(self) -> bool:
        return self.session.finish_at(self.session.head) is not None

    @property
    def closest_call(self) -> TokenNode | None:
        """Of a finished answer's tokens that are in sight, the one whose choice mattered most."""
        if choice := self.tool_choice:
            return choice
        if not self.is_finished:
            return None
        if self._closest_call[0] != (key := (self.session.head, self.in_sight)):
            nodes = self.transcript.nodes[self.in_sight.start : self.in_sight.stop]
            self._closest_call = (key, closest_call(nodes))
        return self._closest_call[1]

    @property
    def tool_choice(self) -> TokenNode | None:
        """Of an answer that calls a tool, the token that decided which."""
        reply = self.session.replies.get(self.session.head)
        node = self.session.nodes.get(reply.choice) if reply else None
        return node if isinstance(node, TokenNode) else None

    @property
    def open_calls(self) -> list[ToolCall]:
        """The calls that wait for their results."""
        key = (self.session.head, len(self.session.replies))
        if self._open_calls[0] != key:
            self._open_calls = (key, self.branch.open_calls())
        return self._open_calls[1]

    def fold(self) -> None:
        """Folds or unfolds the attached file under the cursor, or else the model's thoughts."""
        self.transcript.toggle_fold(self.place)

    def toggle_raw(self) -> None:
        self.is_raw = self._transcript.raw = not self.is_raw

    def here(self) -> int:
        """Returns the node under the cursor, or else the last one."""
        if self.session.head == ROOT:
            raise LmtuiError(NO_TEXT)
        return self.cursor.id if self.cursor else self.session.head

    def passage(self) -> Passage:
        """Returns the answer that the cursor is in, or else the last."""
        passages = self.branch.passages
        at = len(Branch(self.session, self.here()).passages) - 1
        while passages[at].turn.role != "assistant" and at + 1 < len(passages):
            at += 1
        return passages[at]

    def show_text(self) -> None:
        """Returns to the plain text: no cursor, marks, second answer or explanation."""
        self.pair = self._cursor = self.peek = self._replayed = None
        for put_away in self.on_show_text:
            put_away()

    def end_of(self, side: VersusSide) -> int:
        return self.session.head if side.is_writing else side.tip


def random_seed() -> int:
    return secrets.randbelow(100_000)


@dataclass
class WriteSetup:
    """What the user has chosen for the next answer."""

    chosen: Settings
    asking: Question
    """How the next message is sent: its system prompt, template and mode."""
    speed_name: str = FULL_SPEED
    seed: int = field(default_factory=random_seed)
    """Used while the settings name none."""
    top: int = FEWEST_CANDIDATES
    """How many candidates are kept with each token. A tall pane asks for more."""

    @property
    def effective(self) -> Settings:
        return self.chosen if self.chosen.seed is not None else self.chosen.replace(seed=self.seed)

    def next_seed(self) -> None:
        self.seed += 1
        if self.chosen.seed is not None:
            self.chosen = self.chosen.next_seed()

    def take_seed_from(self, session: Session) -> None:
        """Takes a session's last seed, so that a cut answer goes on as it would have."""
        if (last := session.last_settings()) and last.seed is not None:
            self.seed = last.seed

    def ask_like(self, branch: Branch) -> None:
        """Takes the system prompt, the tools and the switches of a branch's last message."""
        message = branch.question
        self.asking = structs.replace(
            self.asking,
            tools=branch.setup.tools,
            system=message.system,
            thinking=message.thinking_switch,
            chat=None if message.chat or message.rendered else False,
        )

    def make_room_for(self, candidates: int) -> None:
        self.top = min(max(candidates, FEWEST_CANDIDATES), MOST_CANDIDATES)
