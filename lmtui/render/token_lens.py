"""How one token formed, layer by layer, in a narrow pane."""

from collections.abc import Sequence
from itertools import pairwise

from lmtui.interpret.lens import LensRow
from lmtui.interpret.live import TokenLens
from lmtui.render.lines import Line, fit
from lmtui.text.figures import bar, percent
from lmtui.text.visible import token_label

_FIGURES = 20
"""The layers, the probability and the rank, with their margins."""
_FAINT = 0.01
_STEADY = 0.03
"""A smaller change in probability is no news."""


def token_lens(found: TokenLens, width: int, height: int) -> list[Line]:
    """Draws each layer's likeliest token, then its probability and rank for the one that was
    written. Layers in which nothing happens share a line, which shows the last of them.
    """
    words = min(max((width - _FIGURES) * 2 // 3, 3), 16)
    room = max(width - _FIGURES - words, 1)
    title = "layer top ".ljust(7 + words)
    header = [
        (title, "dim"),
        (fit(token_label(found.answer.encode()), width - len(title) - 5), "title"),
        (" rank", "dim"),
    ]
    return [header, *(_line(run, words, room) for run in _folded(found.rows, height - 1))]


def _folded(rows: Sequence[LensRow], most: int) -> list[list[LensRow]]:
    """Groups the layers into runs. While there are too many, the two most alike become one."""
    runs: list[list[LensRow]] = []
    for row in rows:
        if runs and _is_no_news(runs[-1][0], row, rows[-1]):
            runs[-1].append(row)
        else:
            runs.append([row])
    while len(runs) > max(most, 1):
        gaps = [abs(b[-1].answer_p - a[0].answer_p) for a, b in pairwise(runs)]
        at = gaps.index(min(gaps))
        runs[at : at + 2] = [runs[at] + runs[at + 1]]
    return runs


def _is_no_news(earlier: LensRow, row: LensRow, last: LensRow) -> bool:
    """Returns whether both layers are far from the outcome, or both say the same."""
    tops = {earlier.candidates[0].id, row.candidates[0].id}
    if max(earlier.answer_p, row.answer_p) < _FAINT and last.candidates[0].id not in tops:
        return True
    return len(tops) == 1 and abs(row.answer_p - earlier.answer_p) < _STEADY


def _line(run: Sequence[LensRow], words: int, room: int) -> Line:
    row = run[-1]
    layers = f"{run[0].layer}–{row.layer}" if len(run) > 1 else str(row.layer)
    leads, role = row.answer_rank == 1, "" if row.answer_p >= _FAINT else "dim"
    rank = f"{row.answer_rank // 1000}k" if row.answer_rank >= 10_000 else str(row.answer_rank)
    return [
        (f"{layers:>5} ", "dim"),
        (fit(token_label(row.candidates[0].text.encode()), words), "good" if leads else role),
        (f" {percent(row.answer_p):>6} ", role),
        (bar(row.answer_p, room), "bar"),
        (f"{rank:>6}", "good" if leads else "dim"),
    ]
