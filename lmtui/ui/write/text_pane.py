"""The panes that show text: the current branch, or two branches side by side."""

import math
from collections.abc import Callable

from lmtui.render import bars
from lmtui.render.lines import Line, grid, paragraph, wrap
from lmtui.render.surprise import surprise_legend
from lmtui.sessions.records import ROOT, TokenNode, Turn
from lmtui.text.doubt import bits
from lmtui.text.figures import count, sparkline
from lmtui.ui.widgets.flow_pane import FlowPane
from lmtui.ui.write import what_if_lines
from lmtui.ui.write.document import VersusSide, WriteState
from lmtui.ui.write.explorer import Explorer
from lmtui.ui.write.transcript import Transcript

_WELCOME = "Your own text goes below. Unlikely tokens are shaded:"
_FIRST_STEPS = {
    "explore": "walk back; take another token",
    "settings": "change how tokens are drawn",
    "versus": "two answers, side by side",
    "side_panes": "more of the bars, or less",
    "tour": "take a short tour",
}
_SIGNS = {"/": "any command, by name", "@": "attach a file"}
_TALLEST_BITS = 12


class TextPane(FlowPane):
    """The text of the branch on the screen, or a welcome while there is none."""

    def __init__(
        self, document: WriteState, explorer: Explorer, key_of: Callable[[str], str]
    ) -> None:
        super().__init__("text", self._in_sight, self._move)
        self.pointed: list[int] = []
        """Places that another pane points at. They are kept in sight, and not the cursor."""
        self.explained: set[int] = set()
        """The ids of the tokens whose sources are lit."""
        self.marks_explained = True
        """A whole answer needs no mark to be told from the rest."""
        self._document, self._explorer, self._key_of = document, explorer, key_of

    def _in_sight(self) -> int | None:
        return self.pointed[0] if self.pointed else self._document.place

    def _move(self, place: int) -> None:
        self._explorer.move_to(place)
        self.changed()

    def draw(self, example: str, marks_resting: bool) -> None:
        document, explorer = self._document, self._explorer
        transcript, shading = document.transcript, explorer.shading
        self.entitle(" · ".join(filter(None, ("Text", transcript.version))))
        if not transcript.nodes:
            self.paint(self._welcome(example, self.size.width))
            return
        resting = explorer.resting if marks_resting and not self.explained else None
        if replayed := document.replayed:
            shading = "none"
        pointed = transcript.places[resting.id] if resting else None

        def role(place: int) -> str:
            if replayed and (mark := replayed.role(transcript.nodes[place].id)):
                return mark
            if transcript.nodes[place].id in self.explained:
                return "title tile" if self.marks_explained else ""
            own = transcript.role(place, shading)
            if self.pointed and self.pointed[0] <= place <= self.pointed[-1]:
                return f"{own} title underline"
            return f"{own} accent title underline" if place == pointed else own

        foot = [self._surprises(document.cursor or resting), transcript.legend(shading)]
        if replayed and not self.explained:
            foot = [what_if_lines.LEGEND]
        self.show(transcript.flow, role, foot[1:] if self.explained else foot)
        if document.is_finished and document.in_sight != (places := self.places_in_sight):
            document.in_sight = places
            self.changed()  # the bars may rest on another token now

    def _surprises(self, marked: TokenNode | None) -> Line:
        """Returns a sparkline of surprise, for the tokens near the cursor or near the end."""
        nodes, cursor, width = self._document.transcript.nodes, self._document.place, self.size[0]
        end = len(nodes) if cursor is None else min(max(cursor + width // 2, width), len(nodes))
        return [
            (sparkline([bits(node.logprob)], _TALLEST_BITS), "accent" if node is marked else "bar")
            for node in nodes[max(end - width, 0) : end]
            if isinstance(node, TokenNode) and node.logprob is not None
        ]

    def _welcome(self, example: str, width: int) -> list[Line]:
        steps = _SIGNS | {self._key_of(name): label for name, label in _FIRST_STEPS.items()}
        offer = [
            ("Press ", ""),
            (self._key_of("send"), "accent title"),
            (f" to ask “{example}”", ""),
        ]
        return [
            [("Watch a model think.", "title")],
            [],
            *(wrap(offer, width) if example else []),
            *paragraph(_WELCOME, width, ""),
            [],
            *wrap(surprise_legend(), width),
            [],
            *grid(
                ("", ""), [((key, "accent"), (label, "dim")) for key, label in steps.items()], width
            ),
        ]


class PairPane(FlowPane):
    """One of two branches that are side by side, with a cursor of its own."""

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
    """Returns the length and mean surprise of the last answer."""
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
