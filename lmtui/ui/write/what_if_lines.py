"""What the Write screen shows of a what-if: its summary, and a token's bars before and after."""

from lmtui.comparison.replay import ReplayedToken
from lmtui.render import replay
from lmtui.render.lines import Line, paragraph, wrap
from lmtui.sessions.records import TokenNode
from lmtui.ui.write.document import Replayed

LEGEND: Line = [(" would differ ", "mark underline")]


_TRAY_BARS = 3


def tray(shown: Replayed | None, node: TokenNode | None, width: int) -> list[Line]:
    """Returns the lines above the field: the summary, under the bars of `node` if it has any."""
    if shown is None:
        return []
    found = shown.found
    lines = wrap([(f"What if {shown.title}? ", "title warn"), (replay.summary(found), "")], width)
    for note in filter(None, (replay.about_noise(found), *found.warnings)):
        lines += paragraph(note, width)
    if token := shown.token_at(node):
        lines[:0] = bars(shown, replay.likeliest(token, _TRAY_BARS), width)
    return lines


def bars(shown: Replayed, token: ReplayedToken, width: int) -> list[Line]:
    """Settings move only the chances in the draw. For other changes, the model's own tell more."""
    return replay.before_and_after(token, width, of_model=not shown.change.settings)
