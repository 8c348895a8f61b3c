"""The branch on the screen, as text. It follows the session's head a token at a time."""

import math
from bisect import bisect_right
from typing import NamedTuple

from lmtui.sessions.records import Node, TokenNode, Turn
from lmtui.sessions.tree import Session
from lmtui.sessions.view import out_of_view, view_note
from lmtui.text.detokenizer import decode_piece, leftover
from lmtui.text.doubt import SURPRISE_STEPS, doubt
from lmtui.text.thinking import Scan
from lmtui.ui.flow import Flow
from lmtui.views.lines import Line

_PROBABILITIES, _ENTROPIES, _RANKS = (0.75, 0.5, 0.25, 0.05), (1.5, 3, 5, 8), (2, 3, 6, 21)
SHADINGS = {
    "surprise": [f"{step:g}" for step in SURPRISE_STEPS],
    "probability": [f"<{step:.0%}" for step in _PROBABILITIES],
    "entropy": [f"{step:g}" for step in _ENTROPIES],
    "rank": [f"{step}+" for step in _RANKS],
    "backend": [],
    "none": [],
}
_FOLDED = "▸ thinking…"


class _State(NamedTuple):
    """After a node."""

    turn: int
    """The id of the turn that it is in."""
    scan: Scan
    pending: bytes = b""
    """The first bytes of a character."""
    is_thought: bool = False


class Transcript:
    def __init__(self, session: Session, folded: bool = False) -> None:
        self.session, self.folded = session, folded
        self.flow = Flow()
        self.nodes: list[Node] = []
        self.places: dict[int, int] = {}
        self.seen = [0]
        """For each place, how many ids the model has seen before it."""
        self.out_of_view: set[int] = set()
        """The ids of the turns that the model no longer sees."""
        self._states: list[_State] = []
        self._turns: list[Turn] = []

    def follow(self) -> None:
        fresh, keep, last_turn = [], 0, self._turns[-1:]
        for node in self.session.lineage(self.session.head):
            if node.id in self.places:
                keep = self.places[node.id] + 1
                break
            fresh.append(node)
        self._truncate(keep)
        for node in reversed(fresh):
            self._append(node)
        if self._turns[-1:] != last_turn:
            self.out_of_view = out_of_view(self._turns)

    def role(self, place: int, shading: str) -> str:
        node, state = self.nodes[place], self._states[place]
        is_unseen = state.turn in self.out_of_view
        if isinstance(node, Turn):
            if is_unseen:
                return "title dim"
            return "title accent" if node.role == "user" else "title good"
        if node.finish in ("end", "stop") or (state.is_thought and self.folded):
            return "dim"
        if state.is_thought or is_unseen:
            return f"dim heat{_level(node, shading)}"
        if shading == "backend":
            return "" if node.origin == "prompt" else f"series{node.model % 6}"
        own = {"prompt": "title", "chosen": "accent title"}.get(node.origin, "")
        return f"{own} heat{_level(node, shading)}"

    def legend(self, shading: str) -> Line:
        if shading == "backend":
            return [
                (f"{model.engine} ", f"series{n % 6}")
                for n, model in enumerate(self.session.models)
            ]
        steps = [(f" {step} ", f"heat{level}") for level, step in enumerate(SHADINGS[shading], 1)]
        unit = " bits" if shading in ("surprise", "entropy") else ""
        return [(f"{shading} ", "dim"), *steps, (unit, "dim")] if steps else []

    def _truncate(self, length: int) -> None:
        for node in self.nodes[length:]:
            del self.places[node.id]
            if isinstance(node, Turn):
                self._turns.pop()
        del self.nodes[length:], self._states[length:], self.seen[length + 1 :]
        self.flow.truncate(length)

    def _append(self, node: Node) -> None:
        if isinstance(node, Turn):
            text, state = self._heading(node), _State(node.id, Scan.start(node.thinking))
            self.seen.append(node.keep + len(node.lead))
            self._turns.append(node)
        else:
            text, state = self._token_text(node)
            self.seen.append(self.seen[-1] + 1)
        self.places[node.id] = len(self.nodes)
        self.nodes.append(node)
        self._states.append(state)
        self.flow.append(text)

    def _heading(self, turn: Turn) -> str:
        if not turn.chat and turn.role == "assistant":
            return ""  # it goes on from the prompt's last word
        heading = "\n\n" if self.nodes else ""
        if note := view_note(self._turns, turn):
            heading += f"── {note} ──\n"
        if not turn.chat:
            return heading
        speaker = "You" if turn.role == "user" else self.session.models[turn.model].short_name
        return f"{heading}{speaker}\n"

    def _token_text(self, node: TokenNode) -> tuple[str, _State]:
        before = self._states[-1]
        if node.finish == "end":
            text, pending = leftover(before.pending) + "∎", b""
        else:
            text, pending = decode_piece(before.pending, node.piece)
            if node.finish:
                text, pending = text + leftover(pending), b""
        if node.origin == "prompt":
            return text, before._replace(pending=pending)
        scan = before.scan.after(text)
        is_thought = "thinking" in (before.scan.phase, scan.phase)
        if self.folded and is_thought:
            text = "" if before.is_thought else _FOLDED
        elif self.folded and before.scan.phase == "undecided":
            # Text that may yet turn out to be an opening marker is held back.
            text = "" if scan.phase == "undecided" else before.scan.recent + text
        return text, _State(before.turn, scan, pending, is_thought)


def _level(node: TokenNode, shading: str) -> int:
    if node.logprob is None:
        return 0
    if shading == "probability":
        return sum(math.exp(node.logprob) < step for step in _PROBABILITIES)
    if shading == "entropy":
        return bisect_right(_ENTROPIES, node.entropy_bits or 0)
    if shading == "rank":
        return bisect_right(_RANKS, node.rank or _RANKS[-1])
    return doubt(node.logprob) if shading == "surprise" else 0
