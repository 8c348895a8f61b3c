"""Numbers the versions of a message, such as "2 of 3" for a retry or an edit."""

from collections.abc import Callable

from lmtui.sessions.records import TokenNode, Turn
from lmtui.sessions.tree import Session


class Versions:
    """Edits are sibling turns. Retries share a turn, and its tokens up to where they part."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._read, self._deleted = 0, list[int]()
        self._turns: dict[int, int] = {}
        """For each node with several children, its turn."""
        self._starts: dict[int, list[int]] = {}
        """For each turn that has forked, the first token that each version has to itself."""

    def catch_up(self) -> bool:
        """Takes in the session's new nodes and deletions. Returns whether any number may change."""
        session = self._session
        new = (session.nodes[id] for id in range(self._read + 1, len(session.nodes) + 1))
        forks = [node for node in new if node.parent != node.id - 1]  # or else it is a first child
        turns = {self._turn_of(node) for node in forks if isinstance(node, TokenNode)}
        if has_deleted := self._deleted != session.deleted:
            turns.update(self._starts)
        self._read, self._deleted = len(session.nodes), list(session.deleted)
        self._starts.update({turn: self._find_starts(turn) for turn in turns})
        return bool(forks) or has_deleted

    def number(self, turn: Turn, is_shown: Callable[[int], bool]) -> str:
        """Returns the place of the version on the screen, or nothing if there is no other."""
        for versions in (self._starts.get(turn.id, []), self._session.children(turn.parent)):
            if len(versions) > 1:
                shown = (at for at, id in enumerate(versions, 1) if is_shown(id))
                return next((f"{at} of {len(versions)}" for at in shown), "")
        return ""

    def _turn_of(self, token: TokenNode) -> int:
        """Walks back to the turn, or to an earlier fork, so that many forks cost one walk."""
        lineage = self._session.lineage(token.parent)
        known = next(each for each in lineage if isinstance(each, Turn) or each.id in self._turns)
        self._turns[token.parent] = self._turns.get(known.id, known.id)
        return self._turns[token.parent]

    def _find_starts(self, turn: int) -> list[int]:
        session, starts, waiting = self._session, [], [(turn, turn)]
        while waiting:
            node, start = waiting.pop()
            tokens = [
                id for id in session.children(node) if isinstance(session.nodes[id], TokenNode)
            ]
            waiting += [(id, id if len(tokens) > 1 else start) for id in tokens]
            if not tokens:
                starts.append(start)
        return sorted(starts)
