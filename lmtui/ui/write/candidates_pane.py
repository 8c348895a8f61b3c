"""The bars: the candidates at one place in the text, or the beams of a search."""

from collections.abc import Sequence

from lmtui.decoding.events import Beam, Candidate, Prediction
from lmtui.decoding.settings import Settings
from lmtui.render import bars
from lmtui.render.lines import fit, paragraph
from lmtui.render.replay import likeliest
from lmtui.sessions.records import TokenNode, Turn
from lmtui.sessions.tree import Session
from lmtui.text.figures import percent
from lmtui.ui.widgets.pane import Sheet
from lmtui.ui.write import what_if_lines
from lmtui.ui.write.document import Replayed
from lmtui.ui.write.explorer import CursorPosition

OTHER_ROWS = 4
"""The text before, the header, all the other tokens, and the facts."""
_SHORT = 9
"""Below this height, the text before gives way to a candidate."""
_LEAD_TOKENS = 24
_TOO_EARLY = "After one token, guesses can be junk"


class CandidatesPane(Sheet):
    """Draws the bars, and tracks which candidate is chosen."""

    def __init__(self) -> None:
        super().__init__("candidates")
        self._listed: list[Candidate] = []

    @property
    def candidate(self) -> Candidate | None:
        """The chosen candidate."""
        return self._listed[self.chosen] if self.chosen < len(self._listed) else None

    def show_note(self, text: str) -> None:
        self._listed = []
        self.entitle("Candidates")
        self.show([[(" ", ""), *line] for line in paragraph(text, self.size.width - 2)])

    def show_beams(self, beams: Sequence[Beam]) -> None:
        self._listed = []
        self.entitle("Beams")
        self.show(bars.beams(beams, self.size.width))

    def show_replayed(self, session: Session, position: CursorPosition, shown: Replayed) -> None:
        """Draws a token's bars before and after a change."""
        token, (width, height) = shown.token_at(position.node), self.size
        assert token is not None
        lead = [bars.lead_in(_text_before(session, position), width - 1)] if height > 5 else []
        token = likeliest(token, height - 1 - len(lead))
        self._listed = token.candidates_vs
        self.entitle("Before and after")
        rows = range(len(lead) + 1, len(lead) + 1 + len(self._listed))
        self.show([*lead, *what_if_lines.columns(shown, token, width - 1)], rows)

    def show_position(
        self,
        title: str,
        session: Session,
        position: CursorPosition,
        settings: Settings,
    ) -> None:
        prediction, (width, height) = position.prediction, self.size
        assert prediction is not None
        chosen = position.node.token if position.node else None
        model = session.models[(position.node or session.nodes[position.parent]).model]
        lead = (
            [bars.lead_in(_text_before(session, position), width - 1)] if height >= _SHORT else []
        )
        self._listed = bars.listed(prediction, chosen, height - OTHER_ROWS + 1 - len(lead))
        sampler = _sampler_title(session, position, settings)
        columns = bars.columns(prediction, model.raw_probabilities, sampler, position.intervention)
        lines = [*lead, *bars.candidates(prediction, self._listed, chosen, width - 1, columns)]
        lines += [[]] * (height - len(lines) - 1)
        facts = _facts(prediction, len(session.children(position.parent))) or [model.note]
        while len(facts) > 1 and len(" · ".join(facts)) >= width:
            facts.pop()
        if _follows_one_token(session, position.parent):
            lines.append([(" " + fit(_TOO_EARLY, width - 1), "warn")])
        else:
            lines.append([(" " + fit(" · ".join(facts), width - 1), "dim")])
        self.entitle(title, position.intervention.summary)
        self.show(lines, range(len(lead) + 1, len(lead) + 1 + len(self._listed)))


def _sampler_title(session: Session, position: CursorPosition, now: Settings) -> str:
    """Returns the title of the sampler's column. A prompt's token has no such column."""
    if position.is_fresh or position.node is None:
        return "sampler"
    if position.node.settings is None:
        return ""
    then = session.settings[position.node.settings].replace(
        seed=now.seed, max_tokens=now.max_tokens
    )
    return "sampler" if then == now else "as written"


def _follows_one_token(session: Session, parent: int) -> bool:
    """Returns whether the model has seen only one token.

    Some models were trained with a start token before every text, and falter without it.
    """
    last = session.nodes[parent]
    if isinstance(last, Turn):
        return last.keep + len(last.lead) == 1
    before = session.nodes[last.parent]
    return isinstance(before, Turn) and not before.keep and not before.lead


def _text_before(session: Session, position: CursorPosition) -> str:
    """Returns the text back to the start of the turn, or for a raw answer, of its prompt."""
    pieces: list[bytes] = []
    for node in session.lineage(position.parent):
        if isinstance(node, TokenNode):
            pieces.append(node.piece)
        elif node.chat or node.role != "assistant":
            break
        if len(pieces) == _LEAD_TOKENS:
            break
    return b"".join(reversed(pieces)).decode(errors="ignore")


def _facts(prediction: Prediction, forks: int) -> list[str]:
    facts = []
    if prediction.entropy_bits is not None:
        facts.append(f"entropy {prediction.entropy_bits:.1f} bits")
    if forks > 1:
        facts.append(f"{forks} branches")
    if prediction.constraint_cut is not None:
        facts.append(f"pattern cuts {percent(prediction.constraint_cut)}")
    elif prediction.kept is not None and prediction.kept < prediction.vocabulary:
        facts.append(f"{prediction.kept:,} can be drawn")
    return facts
