"""One of two branches that are side by side, with its shading and a cursor of its own."""

import math

from lmtui.render import bars
from lmtui.render.lines import Line, paragraph
from lmtui.sessions.records import ROOT, TokenNode, Turn
from lmtui.text.figures import count
from lmtui.ui.widgets.flow_pane import FlowPane
from lmtui.ui.write.document import VersusSide, WriteState
from lmtui.ui.write.transcript import Transcript


class PairPane(FlowPane):
    def __init__(self, id: str, number: int) -> None:
        super().__init__(id, self._place, self._move)
        self._number = number
        self._side = VersusSide("")
        self._transcript: Transcript | None = None

    def show_side(self, document: WriteState, side: VersusSide, shading: str) -> None:
        self._side, end = side, document.end_of(side)
        self.entitle(f"{self._number} · {side.title}")
        if end == ROOT:
            is_due = side.is_waiting
            self.paint(paragraph("It writes next." if is_due else "No answer.", self.size.width))
            return
        if self._transcript is None or self._transcript.session is not document.session:
            self._transcript = Transcript(document.session)
        transcript = self._transcript
        if transcript.raw != document.is_raw:
            transcript.raw = document.is_raw
        transcript.follow(end)
        node = document.session.nodes[side.cursor or end]
        strip: Line = []
        if isinstance(node, TokenNode) and node.prediction and (side.cursor or side.is_writing):
            strip = bars.strip(node.prediction, node.token, self.size.width)
        foot = [strip, [(_summary(transcript), "dim")]]
        self.show(transcript.flow, lambda place: transcript.role(place, shading), foot)

    def _place(self) -> int | None:
        return self._transcript.places.get(self._side.cursor or ROOT) if self._transcript else None

    def _move(self, place: int) -> None:
        if self._transcript:
            self._side.cursor = self._transcript.nodes[max(place, 0)].id
            self.changed()


def _summary(transcript: Transcript) -> str:
    """Of its last answer."""
    logprobs = []
    for node in reversed(transcript.nodes):
        if isinstance(node, Turn):
            break
        if node.logprob is not None:
            logprobs.append(node.logprob)
    if not logprobs:
        return ""
    bits = -sum(logprobs) / len(logprobs) / math.log(2)
    return f"{count(len(logprobs), 'token')} · mean surprise {bits:.1f} bits"
