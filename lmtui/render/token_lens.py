"""How one token formed, layer by layer, in a narrow pane."""

from lmtui.interpret.lens import LensRow
from lmtui.interpret.live import TokenLens
from lmtui.render.lines import Line, fit
from lmtui.text.figures import bar, percent
from lmtui.text.visible import token_label

_FIGURES = 17
"""The layer, the probability and the rank, with their margins."""


def token_lens(found: TokenLens, width: int) -> list[Line]:
    """Draws each layer's likeliest token, then its probability and rank for the one that was
    written.
    """
    words = min(max((width - _FIGURES) * 3 // 5, 5), 16)
    room = max(width - _FIGURES - words, 1)
    title = "layer's top ".ljust(4 + words)
    header = [
        (title, "dim"),
        (fit(token_label(found.answer.encode()), 12 + words + room - len(title)), "title"),
        (" rank", "dim"),
    ]
    return [header, *(_row(row, words, room) for row in found.rows)]


def _row(row: LensRow, words: int, room: int) -> Line:
    leads = row.answer_rank == 1
    rank = f"{row.answer_rank // 1000}k" if row.answer_rank >= 10_000 else str(row.answer_rank)
    return [
        (f"{row.layer:>2} ", "dim"),
        (fit(token_label(row.candidates[0].text.encode()), words), "good" if leads else ""),
        (f" {percent(row.answer_p):>6} ", "" if row.answer_p >= 0.01 else "dim"),
        (bar(row.answer_p, room), "bar"),
        (f"{rank:>6}", "good" if leads else "dim"),
    ]
