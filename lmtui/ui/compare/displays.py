"""What each Compare view shows of its results."""

import math
from collections.abc import Sequence
from functools import partial

from lmtui.comparison.comparison import ComparedToken, Comparison, Ladder
from lmtui.comparison.perplexity import ScoredToken
from lmtui.render import bars
from lmtui.render import scores as views
from lmtui.render.circuits import drift_sides, drift_summary, drift_table
from lmtui.render.display import ClickTarget, Display
from lmtui.render.lines import Line, fit, paragraph, wrap
from lmtui.result import Result
from lmtui.text.figures import percent
from lmtui.text.visible import beginning, token_label
from lmtui.ui.compare.controller import CompareController
from lmtui.ui.compare.sides import SIDES
from lmtui.ui.views import CompareView
from lmtui.util.progress import file_size

_PURPOSES = {
    CompareView.SCORE: "see how well the model predicts this text.",
    CompareView.CONTRAST: "set this text beside the model's own continuations of its opening.",
    CompareView.SAME_TOKENS: "have A and B score this text, and see where they disagree.",
    CompareView.LAYERS: "see in which layers B drifts from A, on the opening of this text.",
    CompareView.LADDER: "have A and B score this text, and see how far apart they are.",
}
_TITLES = {
    CompareView.CONTRAST: "The text, and what the model writes",
    CompareView.LAYERS: "Where B drifts from A",
    CompareView.LADDER: "How far B is from A",
}
_SMALLEST_PLOT = 5
_ARTEFACT = "It is not shaded: with no start token, a guess from the first position says little."


def titles(own: CompareController) -> tuple[str, str]:
    measured, model = own.measured, ""
    if own.view is CompareView.CONTRAST:
        model = measured.continued_by
    elif own.view is CompareView.LAYERS and (drift := measured.drift):
        model = "A: {}  B: {}".format(*drift_sides(drift))
    return _TITLES.get(own.view, own.view), model


def results(own: CompareController, width: int, height: int) -> Display:
    """Returns the display of a view that has no heat map, or none yet."""
    notes = _notes(own, width)
    return _results(own, width, height - len(notes)).under(notes)


def beside_map(own: CompareController, width: int) -> Display:
    """Returns the totals, and the token under the cursor."""
    token = own.heat.tokens[own.heat.cursor]
    if isinstance(token, ScoredToken):
        return _about_scored(own, token, width).under(_notes(own, width))
    return Display(_about_compared(own, token, width)).under(_notes(own, width))


def _results(own: CompareController, width: int, height: int) -> Display:
    measured = own.measured
    if own.view is CompareView.CONTRAST and any(each.tokens for each in measured.continuations):
        return Display(views.contrast(measured.continuations, width, height))
    if own.view is CompareView.SAME_TOKENS and (comparison := own.chosen):
        return Display([*views.comparison(comparison, width), [], *_sides(comparison, width)])
    if own.view is CompareView.LAYERS and (drift := measured.drift):
        return Display(drift_summary(drift, width), drift_table(drift, width - 1))
    if own.view is CompareView.LADDER and measured.rows:
        return _table(own, width, height)
    return Display(_invitation(own, width)[:height] if own.is_empty else [[("Measuring…", "dim")]])


def _table(own: CompareController, width: int, height: int) -> Display:
    """Returns every comparison; under them any ladder's advice and plot, or how to get those."""
    rows, rungs = own.measured.rows, own.measured.rungs
    start = next((at for at, each in enumerate(rows) if each is own.chosen), 0)
    firsts = {each.first.model.summary: each.first for each in rows}
    lines: list[Line] = []
    for name, each in firsts.items():
        told = f" · {file_size(each.weight_bytes)} · perplexity {each.perplexity:,.2f}"
        if any(row.mean_kl is None for row in rows):
            told += f" · {each.bits_per_byte:.4f} bits/byte"
        lines += wrap([(f"A: {name}", "series0"), (told, "dim")], width)
    if rungs:
        advice = "" if own.work.is_running else Ladder.of(rungs).recommendation
        after = paragraph(advice, width, "accent title") if advice else []
        if (room := min(height - len(lines + after) - len(rows) - 4, 21)) >= _SMALLEST_PLOT:
            after += [[], *views.ladder_plot(rungs, min(width, 110), room)]
    else:
        after = [[], *_other_rows(own, width)]
    return Display(lines, views.comparison_table(rows, width, start), after)


def _other_rows(own: CompareController, width: int) -> list[Line]:
    key_of = own.app.key_of
    told = f"{key_of('settings')} chooses other sides. "
    told += f"{key_of('ladder')} measures every quantization of A, which takes a few minutes."
    return paragraph(told, width)


def _notes(own: CompareController, width: int) -> list[Line]:
    results: Sequence[Result | None] = [own.result]
    if own.view is CompareView.CONTRAST:
        results = own.measured.continuations
    elif own.view is CompareView.LADDER:
        results = own.measured.rows
    notes = [*own.measured.notes, *(note for each in results if each for note in each.warnings)]
    notes += [note for each in results if isinstance(each, Comparison) for note in each.mismatches]
    return [line for note in dict.fromkeys(notes) for line in paragraph(f"! {note}", width, "warn")]


def _invitation(own: CompareController, width: int) -> list[Line]:
    lines = [*paragraph(f"Press {own.app.key_of('send')} to {_PURPOSES[own.view]}", width, ""), []]
    if own.view not in (CompareView.SCORE, CompareView.CONTRAST):
        lines += [[(own.sides.title(number), f"series{number}")] for number in (0, 1)]
        lines += [*_other_rows(own, width), []]
    return lines + paragraph(beginning(own.measured.text, 600), width)


def _about_scored(own: CompareController, token: ScoredToken, width: int) -> Display:
    score, lines = own.partial_score or own.measured.score, []
    assert score is not None
    if own.partial_score and not own.work.is_running:
        lines += paragraph("! Unfinished: these cover the text's start alone.", width, "warn")
    lines += [*views.totals(score, width), []]
    if token.logprob is not None:
        told = f" had {percent(math.exp(token.logprob))}, rank {token.rank:,}"
        lines.append([(f"“{token_label(token.piece)}”", "accent title"), (told, "accent")])
        if own.heat.is_artefact(own.heat.cursor):
            lines += paragraph(_ARTEFACT, width)
        lines += [*bars.guesses(token.candidates, width, token.id), []]
    targets = [
        ClickTarget(row, range(width), partial(own.move_to_index, each.index))
        for row, each in enumerate(views.telling(score), 1)
    ]
    return Display(views.surprising(score, width), targets=targets).under(lines)


def _about_compared(own: CompareController, token: ComparedToken, width: int) -> list[Line]:
    comparison = own.chosen
    assert comparison is not None
    lines = views.comparison(comparison, width)
    if token.kl is not None:
        told = f": KL {token.kl:.3g}"
        lines += [[], [(f"At “{token_label(token.piece)}”", "accent title"), (told, "accent")]]
        lines += views.pairs(token.pairs, token.id, width)
    return [*lines, [], *_sides(comparison, width)]


def _sides(comparison: Comparison, width: int) -> list[Line]:
    """Names the sides as the result has them, since they may have been changed since."""
    names = views.side_titles(comparison)
    return [[(fit(f"{SIDES[n]}: {names[n]}", width), f"series{n}")] for n in (0, 1)]
