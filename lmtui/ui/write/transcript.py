"""The branch on the screen, as text. It follows the session's head a token at a time."""

import math
from bisect import bisect_right
from typing import NamedTuple

from lmtui.sessions.records import Node, TokenNode, Turn
from lmtui.sessions.tree import Session
from lmtui.text import thinking
from lmtui.text.detokenizer import decode_piece, leftover
from lmtui.text.doubt import SURPRISE_STEPS, doubt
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


class _State(NamedTuple):
    """After a node."""

    pending: bytes = b""
    thinks: bool = False
    recent: str = ""
    """The end of an answer's text, for finding the tags of its thinking block."""


class Transcript:
    def __init__(self, session: Session, folded: bool = False) -> None:
        self.session, self.folded = session, folded
        self.flow = Flow()
        self.nodes: list[Node] = []
        self.places: dict[int, int] = {}
        self._states: list[_State] = []
        self.seen = [0]
        """For each place, how many ids the model has seen before it."""

    def follow(self) -> None:
        fresh, keep = [], 0
        for node in self.session.lineage(self.session.head):
            if node.id in self.places:
                keep = self.places[node.id] + 1
                break
            fresh.append(node)
        for node in self.nodes[keep:]:
            del self.places[node.id]
        del self.nodes[keep:], self._states[keep:], self.seen[keep + 1 :]
        self.flow.truncate(keep)
        for node in reversed(fresh):
            text, state = (
                (self._heading(node), _State(thinks=node.thinking))
                if isinstance(node, Turn)
                else self._spell(node)
            )
            self.seen.append(
                node.keep + len(node.lead) if isinstance(node, Turn) else self.seen[-1] + 1
            )
            self.places[node.id] = len(self.nodes)
            self.nodes.append(node)
            self._states.append(state)
            self.flow.append(text)

    def role(self, place: int, shading: str) -> str:
        node = self.nodes[place]
        if isinstance(node, Turn):
            return "title accent" if node.role == "user" else "title good"
        if (
            node.finish in ("end", "stop")
            or self._states[place].thinks
            or self._states[place - 1].thinks
        ):
            return "dim" if self.folded or node.finish else f"dim heat{_level(node, shading)}"
        if shading == "backend":
            return f"series{node.model % 6}" * (node.origin != "prompt")
        own = {"prompt": "title", "chosen": "accent title"}.get(node.origin, "")
        return f"{own} heat{_level(node, shading)}"

    def legend(self, shading: str) -> Line:
        if shading == "backend":
            return [
                (f"{model.engine} ", f"series{n % 6}")
                for n, model in enumerate(self.session.models)
            ]
        steps = [(f" {step} ", f"heat{level}") for level, step in enumerate(SHADINGS[shading], 1)]
        unit = " bits" * (shading in ("surprise", "entropy"))
        return [(f"{shading} ", "dim"), *steps, (unit, "dim")] if steps else []

    def _heading(self, turn: Turn) -> str:
        gap = "\n\n" * bool(self.nodes)
        if not turn.chat:
            return gap * (turn.role == "user")
        return (
            f"{gap}{'You' if turn.role == 'user' else self.session.models[turn.model].short_name}\n"
        )

    def _spell(self, node: TokenNode) -> tuple[str, _State]:
        before = self._states[-1]
        text, pending = decode_piece(before.pending, b"" if node.finish == "end" else node.piece)
        text += leftover(pending) * bool(node.finish) + "∎" * (node.finish == "end")
        pending = b"" if node.finish else pending
        if node.origin == "prompt":
            return text, _State(pending)
        recent = before.recent + text
        opens = (
            not before.thinks
            and recent.lstrip().startswith(thinking.OPEN)
            and len(before.recent) < 16
        )
        thinks = (before.thinks or opens) and thinking.CLOSE not in recent
        if self.folded and (thinks or before.thinks):
            text = "▸ thinking…" * (opens or isinstance(self.nodes[-1], Turn))
        elif (
            self.folded
            and len(before.recent) < 16
            and thinking.OPEN.startswith(before.recent.lstrip())
        ):
            text = (
                "" if thinking.OPEN.startswith(recent.lstrip()) else recent
            )  # it may yet be the tag
        return text, _State(pending, thinks, recent[-16:])


def _level(node: TokenNode, shading: str) -> int:
    if node.logprob is None:
        return 0
    if shading == "probability":
        return sum(math.exp(node.logprob) < step for step in _PROBABILITIES)
    if shading == "entropy":
        return bisect_right(_ENTROPIES, node.entropy_bits or 0)
    if shading == "rank":
        return bisect_right(_RANKS, node.rank or _RANKS[-1])
    return doubt(node.logprob) * (shading == "surprise")
