"""What the Write screen shows of a what-if: its summary, and a token's bars before and after."""

from msgspec import structs

from lmtui.comparison.replay import ReplayedToken
from lmtui.decoding.events import Candidate, Prediction
from lmtui.render import bars, replay
from lmtui.render.lines import Line, fit, paragraph, wrap
from lmtui.sessions.records import TokenNode
from lmtui.ui.write.document import Replayed

LEGEND: Line = [(" would differ ", "mark underline")]
_TRAY_BARS = 3


def tray(shown: Replayed | None, node: TokenNode | None, width: int) -> list[Line]:
    """Returns the lines above the field: the summary, under the bars of `node` if it has any."""
    if shown is None:
        return []
    found = shown.found
    lines = wrap(
        [(f"What if: {shown.title} ", "title warn"), (f"· {replay.summary(found)}", "")], width
    )
    for note in filter(None, (replay.about_noise(found), *found.warnings)):
        lines += paragraph(note, width)
    if token := shown.token_at(node):
        lines[:0] = columns(shown, replay.likeliest(token, _TRAY_BARS), width)
    return lines


def columns(shown: Replayed, token: ReplayedToken, width: int) -> list[Line]:
    """Draws a token's bars before and after.

    Settings move only the chances in the draw. For other changes, the model's own tell more.
    """
    old, new, is_sampled = token.candidates, token.candidates_vs, bool(shown.change.settings)

    def shares(side: list[Candidate]) -> dict[int, float]:
        return {each.id: (each.p_sampled or 0.0) if is_sampled else each.p for each in side}

    cuts = {each.id: each.cut_by for each in new if each.cut_by and is_sampled}
    both = [
        bars.Column("before", shares(old), "bar"),
        bars.Column("after", shares(new), "warn", cuts=cuts),
    ]
    listed = [structs.replace(each, cut_by=cuts.get(each.id)) for each in old]
    unknown = dict.fromkeys(("entropy_bits", "kept", "constraint_cut"))
    prediction = Prediction(rest=0.0, vocabulary=0, candidates=listed, **unknown)
    header, *rows, _ = bars.candidates(prediction, listed, token.id, width, both)
    header[0] = (fit("   chance" if is_sampled else "   model", len(header[0][0])), "dim")
    for each, row in zip(listed, rows, strict=True):
        if each.id == token.instead:
            row[0], row[2] = ("→", "warn"), (row[2][0], "title warn")
    return [header, *rows]
