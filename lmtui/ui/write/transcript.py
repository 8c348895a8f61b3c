"""The branch on the screen, as text. It follows the session's head a token at a time."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice, takewhile
from typing import NamedTuple

from lmtui.render import pictures
from lmtui.render.lines import Line, flat
from lmtui.render.markdown import CodeBlock
from lmtui.render.scale import shade
from lmtui.render.surprise import heat_legend, surprise_legend
from lmtui.sessions.notes import change_note, out_of_view, view_note
from lmtui.sessions.records import ROOT, Node, ReplyRecord, TokenNode, Turn
from lmtui.sessions.tree import Session
from lmtui.text.doubt import doubt
from lmtui.text.figures import count
from lmtui.text.images import ImageFile
from lmtui.text.thinking import Scan
from lmtui.text.tokenizer import decode_piece, leftover
from lmtui.ui.flow import Flow, Kind
from lmtui.ui.write import headings
from lmtui.ui.write.versions import Versions

_PROBABILITIES, _ENTROPIES, _RANKS = (0.75, 0.5, 0.25, 0.05), (1.5, 3, 5, 8), (2, 3, 6, 21)
SHADINGS: dict[str, Line] = {
    "surprise": surprise_legend(),
    "probability": heat_legend("probability", (f"<{step:.0%}" for step in _PROBABILITIES)),
    "entropy": heat_legend("entropy", (f"{step:g}" for step in _ENTROPIES), "bits"),
    "rank": heat_legend("rank", (f"{step}+" for step in _RANKS)),
    "backend": [],
    "none": [],
}
"""Each with its legend."""
_STRENGTHS = {"weak": 0.05, "some": 0.3, "most": 1.0}
_HEADINGS = {
    "system": "title series4",
    "user": "title accent",
    "assistant": "title good",
    "tool": "title series5",
}
_FOLDED = "▸ thinking…"


class _State(NamedTuple):
    """What the transcript has read, up to and including a node."""

    turn: Turn
    scan: Scan
    written: TokenNode | None
    """The last token that a model drew."""
    pending: bytes = b""
    """The first bytes of a character."""
    is_thought: bool = False


class _File(NamedTuple):
    """An attached file, by the ids of its first and last tokens."""

    first: int
    last: int
    title: str
    rest: str
    """What the last token holds beyond the file."""


class Transcript:
    """The nodes of one branch, with their text and shading."""

    def __init__(self, session: Session, folded: bool = False) -> None:
        self.session, self.folded = session, folded
        self.flow = Flow()
        self.nodes: list[Node] = []
        self.places: dict[int, int] = {}
        self.seen = [0]
        """For each place, how many ids the model has seen before it."""
        self.out_of_view: set[int] = set()
        """The ids of the turns that the model no longer sees."""
        self.lit: Mapping[int, float] = {}
        """By node id, strengths from -1 to 1. While there are any, they replace the shading."""
        self.lit_regions: Mapping[ImageFile, pictures.Lights] = {}
        self._states: list[_State] = []
        self._turns: list[Turn] = []
        self._files: dict[int, list[_File]] = {}
        self._unfolded: set[_File] = set()
        self._looked_into: _File | None = None
        """A file that is unfolded only while another pane points into it."""
        self._versions = Versions(session)
        self._numbers: dict[int, str] = {}
        """By turn, the version that is shown, such as "3 of 3"."""
        self._replies = 0
        """How many of the session's replies it has read."""
        self._in_calls: set[int] = set()
        self._faults: dict[int, str] = {}

    @property
    def raw(self) -> bool:
        """Whether the tokens are shown as they are, and not as Markdown."""
        return self.flow.raw

    @raw.setter
    def raw(self, is_raw: bool) -> None:
        self.flow.raw = is_raw

    @property
    def version(self) -> str:
        """Which version of the last message is shown, such as "3 of 3", if it has several."""
        return self._numbers[self._turns[-1].id] if self._turns else ""

    def follow(self, head: int | None = None) -> None:
        fresh, keep, last_turn = [], 0, self._turns[-1:]
        if self._replies != len(self.session.replies):
            for reply in islice(self.session.replies.values(), self._replies, None):
                self._mark(reply)
            self._replies = len(self.session.replies)
        for node in self.session.lineage(self.session.head if head is None else head):
            if node.id in self.places:
                keep = self.places[node.id] + 1
                break
            fresh.append(node)
        fresh.reverse()
        if self._versions.catch_up() or fresh or keep < len(self.nodes):
            stale = self._renumber(keep, fresh)
            keep, fresh = stale, self.nodes[stale:keep] + fresh
        self._truncate(keep)
        for node in fresh:
            self._append(node)
        if self._turns[-1:] != last_turn:
            self.out_of_view = out_of_view(self._turns)

    def toggle_fold(self, place: int | None) -> None:
        """Opens or closes the attached file at a place, or anywhere else, all the thoughts."""
        if not self.nodes:
            self.folded = not self.folded
            return
        head = self.nodes[-1].id
        if place is not None and (file := self._file_of(self.nodes[place], self._states[place])):
            self._unfolded ^= {file}
            self._truncate(self.places[file.first])
        else:
            self.folded = not self.folded
            self._truncate(0)
        self.follow(head)

    def look_into(self, places: Sequence[int]) -> None:
        """Unfolds the file that holds one of these places, and folds the one before again."""
        files = (self._file_of(self.nodes[at], self._states[at]) for at in places)
        file, before = next(filter(None, files), None), self._looked_into
        if file == before:
            return
        self._looked_into = None if file in self._unfolded else file
        changed = {each for each in (before, self._looked_into) if each}
        self._unfolded = (self._unfolded - {before}) | (changed - {before})
        if starts := [self.places[each.first] for each in changed if each.first in self.places]:
            head = self.nodes[-1].id
            self._truncate(min(starts))
            self.follow(head)

    def code_blocks(self) -> list[CodeBlock]:
        return self.flow.code_blocks()

    def code_at(self, place: int | None) -> str | None:
        """Returns the block of code at a place, or else the one before it, or the one after."""
        if not (blocks := self.code_blocks()):
            return None
        line = self.flow.line_of(len(self.nodes) if place is None else place)
        return next((each for each in blocks[::-1] if each.first_line <= line), blocks[0]).text

    def role(self, place: int, shading: str) -> str:
        node, state = self.nodes[place], self._states[place]
        is_unseen = state.turn.id in self.out_of_view
        if self.lit:
            if strength := self._strength(node, state):
                return shade(abs(strength), strength < 0)
            shading = "none"
        if isinstance(node, Turn):
            if is_unseen:
                return "title dim"
            return _HEADINGS[node.role]
        if node.finish in ("end", "stop") or (state.is_thought and self.folded):
            return "dim"
        if file := self._file_of(node, state):
            if file not in self._unfolded:
                return "dim" if is_unseen else "series5"
            return f"dim heat{_level(node, shading)}"
        if state.is_thought or is_unseen:
            return f"dim heat{_level(node, shading)}"
        if shading == "backend":
            return "" if node.origin == "prompt" else f"series{node.model % 6}"
        own = {"prompt": "title", "chosen": "accent title"}.get(node.origin, "")
        if state.turn.given_ids or (node.origin == "prompt" and state.turn.role != "user"):
            own = ""
        if node.id in self._in_calls:
            own = "series5"
        return f"{own} heat{_level(node, shading)}"

    def legend(self, shading: str) -> Line:
        if self.lit:
            steps = [(f" {word} ", shade(share)) for word, share in _STRENGTHS.items()]
            if any(strength < 0 for strength in self.lit.values()):
                steps.append((" against ", shade(0.5, is_negative=True)))
            return [("support ", "dim"), *steps]
        if shading == "backend":
            return [
                (f"{model.engine} ", f"series{n % 6}")
                for n, model in enumerate(self.session.models)
            ]
        return SHADINGS[shading]

    def _mark(self, reply: ReplyRecord) -> None:
        """Takes in an answer's calls and faults. If it is shown, it is laid out again."""
        lineage = self.session.lineage(reply.node)
        ids = [node.id for node in takewhile(lambda each: isinstance(each, TokenNode), lineage)]
        self._in_calls.update(id for id in ids if any(a <= id <= b for a, b in reply.calls))
        for fault in reply.faults:
            node = reply.node if fault.node == ROOT else fault.node
            self._faults[node] = f"{self._faults.get(node, '')} {flat(fault.text)}".strip()
        if ids and ids[-1] in self.places:
            self._truncate(self.places[ids[-1]])

    def _renumber(self, keep: int, fresh: Sequence[Node]) -> int:
        """Numbers the turns. Returns the place of the first whose number changed, or `keep`."""
        ids, stale = {node.id for node in fresh}, keep

        def is_shown(id: int) -> bool:
            return id in ids or self.places.get(id, keep) < keep

        kept = (turn for turn in self._turns if is_shown(turn.id))
        for turn in (*kept, *(node for node in fresh if isinstance(node, Turn))):
            number = self._versions.number(turn, is_shown)
            if number != self._numbers.get(turn.id):
                self._numbers[turn.id], stale = number, min(stale, self.places.get(turn.id, keep))
        return stale

    def _truncate(self, length: int) -> None:
        for node in self.nodes[length:]:
            del self.places[node.id]
            if isinstance(node, Turn):
                self._turns.pop()
        del self.nodes[length:], self._states[length:], self.seen[length + 1 :]
        self.flow.truncate(length)

    def _append(self, node: Node) -> None:
        kind, note = Kind.PLAIN, ""
        if isinstance(node, Turn):
            written = self._states[-1].written if self._states else None
            text, state = self._heading(node), _State(node, Scan.start(node.thinking), written)
            if node.attachments and node.id not in self._files:
                self._files[node.id] = list(_files_of(self.session, node))
            self.seen.append(node.keep + len(node.lead))
            self._turns.append(node)
        else:
            text, state = self._token_text(node)
            if file := self._file_of(node, state):
                text, kind, note = self._file_text(file, node, text)
            elif state.is_thought and self.folded:
                kind = Kind.PLAIN if text else Kind.FOLDED
            elif node.finish == "end" and text.endswith("∎"):
                kind = Kind.END
            elif node.origin != "prompt" and node.id not in self._in_calls:
                kind = Kind.MARKDOWN if state.turn.chat and not state.is_thought else Kind.PLAIN
            if state.written is node and (earlier := self._states[-1].written):
                note = flat(change_note(self.session, earlier, node))
            notes = (note, self._faults.get(node.id), self._total(node, state.turn))
            note = " · ".join(filter(None, notes))
            self.seen.append(self.seen[-1] + 1)
        self.places[node.id] = len(self.nodes)
        self.nodes.append(node)
        self._states.append(state)
        if isinstance(node, Turn) and node.images:
            self._append_with_pictures(text, node.images)
        else:
            self.flow.append(text, kind, note)

    def _total(self, node: TokenNode, turn: Turn) -> str:
        """Returns the note at the last token of an answer that was given and scored."""
        if not turn.given_ids or len(self.nodes) - self.places[turn.id] != len(turn.given_ids):
            return ""
        nodes = [*self.nodes[self.places[turn.id] + 1 :], node]
        tokens = [each for each in nodes if isinstance(each, TokenNode) and each.origin != "drawn"]
        is_given = [each.token for each in tokens] == turn.given_ids
        return headings.total(tokens) if is_given else ""

    def _append_with_pictures(self, heading: str, images: Sequence[ImageFile]) -> None:
        """Appends a heading, then for each image its name and the rows of its thumbnail."""
        rows: list[Callable[[], Line] | None] = []
        for image in images:
            height = pictures.size_of(image)[1]
            heading += f"{flat(image.name)} · {image.size}" + "\n" * (height + 1)
            rows += [None, *(partial(self._picture_row, image, row) for row in range(height))]
        self.flow.append(heading)
        for lines_back, draw in enumerate(reversed(rows), 1):
            if draw:
                self.flow.draw_over(lines_back, draw)

    def _picture_row(self, image: ImageFile, row: int) -> Line:
        return pictures.thumbnail(image, self.lit_regions.get(image, ()))[row]

    def _file_of(self, node: Node, state: _State) -> _File | None:
        for file in self._files.get(state.turn.id, ()):
            if file.first <= node.id <= file.last:
                return file
        return None

    def _strength(self, node: Node, state: _State) -> float:
        """Returns how strongly a token is lit. A folded file takes its strongest token's."""
        file = self._file_of(node, state)
        if file is None or file in self._unfolded:
            return self.lit.get(node.id, 0)
        inside = (each for id, each in self.lit.items() if file.first <= id <= file.last)
        return max(inside, key=abs, default=0)

    def _file_text(self, file: _File, node: TokenNode, text: str) -> tuple[str, Kind, str]:
        if file in self._unfolded:
            return text, Kind.PLAIN, file.title if node.id == file.first else ""
        if node.id == file.first:
            return f"▸ {file.title}{file.rest}", Kind.PLAIN, ""
        return "", Kind.FOLDED, ""

    def _heading(self, turn: Turn) -> str:
        if not turn.chat and turn.role == "assistant":
            return ""  # it goes on from the prompt's last word
        heading = "\n\n" if self.nodes else ""
        if note := view_note(self._turns, turn):
            heading += f"── {note} ──\n"
        if not turn.chat:
            return heading
        return heading + headings.heading(self.session, self._turns, turn, self._numbers[turn.id])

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
        written = before.written if node.origin == "chosen" else node
        return text, _State(before.turn, scan, written, pending, is_thought)


def _files_of(session: Session, turn: Turn) -> Iterator[_File]:
    ids, ends, texts, pending, last = [], [0], [], b"", turn.id
    while children := session.children(last):
        node = session.nodes[children[0]]
        if not isinstance(node, TokenNode) or node.origin != "prompt":
            break
        text, pending = decode_piece(pending, node.piece)
        ids.append(last := node.id)
        ends.append(ends[-1] + len(text))
        texts.append(text)
    whole = "".join(texts)
    for each in turn.attachments:
        first, final = bisect_right(ends, each.start) - 1, bisect_right(ends, each.end - 1) - 1
        if each.start < each.end and final < len(ids):
            title = f"{flat(each.name)} · {count(final - first + 1, 'token')}"
            yield _File(ids[first], ids[final], title, whole[each.end : ends[final + 1]])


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
