"""What each Compare view shows of its results."""

import math
from functools import partial

from lmtui.comparison.comparison import ComparedToken, Comparison, Ladder
from lmtui.comparison.perplexity import ScoredToken
from lmtui.comparison.race import divergence
from lmtui.render import bars
from lmtui.render import scores as views
from lmtui.render.circuits import drift_sides, drift_summary, drift_table
from lmtui.render.display import ClickTarget, Display
from lmtui.render.lines import Line, beside, fit, paragraph, wrap
from lmtui.text.figures import percent
from lmtui.text.visible import beginning, token_label
from lmtui.ui.compare.controller import CompareController
from lmtui.ui.compare.sides import SIDES
from lmtui.ui.views import CompareView

_PURPOSES = {
    CompareView.SCORE: "see how well the model predicts this text.",
    CompareView.CONTRAST: "set this text beside the model's own continuations of its opening.",
    CompareView.SAME_TOKENS: "have A and B score this text, and see where they disagree.",
    CompareView.FREE_RUNNING: "have A and B write from one prompt, with the same random draws.",
    CompareView.LAYERS: "see in which layers B drifts from A, on the opening of this text.",
    CompareView.LADDER: "convert and measure every quantization of A. It takes a few minutes.",
}
_TITLES = {
    CompareView.CONTRAST: "The text, and what the model writes",
    CompareView.FREE_RUNNING: "One prompt, the same random draws",
    CompareView.LAYERS: "Where B drifts from A",
    CompareView.LADDER: "What each quantization costs",
}


def titles(own: CompareController) -> tuple[str, str]:
    measured, model = own.measured, ""
    if own.view is CompareView.CONTRAST:
        model = measured.continued_by
    elif own.view is CompareView.LAYERS and (drift := measured.drift):
        model = "A: {}  B: {}".format(*drift_sides(drift))
    elif own.view is CompareView.LADDER and measured.rungs:
        model = f"against {measured.rungs[0].first.model.summary}"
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
    if own.view is CompareView.SAME_TOKENS and (comparison := measured.comparison):
        return Display([*views.comparison(comparison, width), [], *_sides(comparison, width)])
    if own.view is CompareView.FREE_RUNNING and any(own.partial_run or measured.free_run):
        return Display(_free_run(own, width))
    if own.view is CompareView.LAYERS and (drift := measured.drift):
        return Display(drift_summary(drift, width), drift_table(drift, width - 1))
    if own.view is CompareView.LADDER and (rungs := measured.rungs):
        advice = "" if own.work.is_running else Ladder.of(rungs).recommendation
        told = paragraph(advice, width, "accent title") if advice else []
        room = min(height - len(rungs) - len(told) - 4, 21)
        plot = views.ladder_plot(rungs, min(width, 110), room)
        return Display(table=views.ladder_table(rungs), after=[*told, [], *plot])
    return Display([] if own.work.is_running else _invitation(own, width)[:height])


def _notes(own: CompareController, width: int) -> list[Line]:
    results = own.measured.continuations if own.view is CompareView.CONTRAST else [own.result]
    notes = [*own.measured.notes, *(note for each in results if each for note in each.warnings)]
    if isinstance(own.result, Comparison):
        notes += own.result.mismatches
    return [line for note in dict.fromkeys(notes) for line in paragraph(f"! {note}", width, "warn")]


def _invitation(own: CompareController, width: int) -> list[Line]:
    key_of = own.app.key_of
    lines = [*paragraph(f"Press {key_of('run')} to {_PURPOSES[own.view]}", width, ""), []]
    if own.view not in (CompareView.SCORE, CompareView.CONTRAST):
        lines += [[(own.sides.title(number), f"series{number}")] for number in (0, 1)]
        lines += [[(f"{key_of('settings')} chooses others.", "dim")], []]
    return lines + paragraph(beginning(own.measured.text, 600), width)


def _about_scored(own: CompareController, token: ScoredToken, width: int) -> Display:
    score, lines = own.partial_score or own.measured.score, []
    assert score is not None
    if own.partial_score and not own.work.is_running:
        lines += paragraph("! Unfinished: these cover the text's start alone.", width, "warn")
    lines += [*views.totals(score, width), []]
    if token.logprob is not None:
        told = f" had {percent(math.exp(token.logprob))}, rank {token.rank:,}"
        lines.append([(token_label(token.piece), "accent title"), (told, "accent")])
        lines += [*bars.guesses(token.candidates, width, token.id), []]
    targets = [
        ClickTarget(row, range(width), partial(own.move_to_index, each.index))
        for row, each in enumerate(score.surprising, 1)
    ]
    return Display(views.surprising(score, width), targets=targets).under(lines)


def _about_compared(own: CompareController, token: ComparedToken, width: int) -> list[Line]:
    comparison = own.measured.comparison
    assert comparison is not None
    lines = views.comparison(comparison, width)
    if token.kl is not None:
        told = f": KL {token.kl:.3g}"
        lines += [[], [(f"At {token_label(token.piece)}", "accent title"), (told, "accent")]]
        lines += views.pairs(token.pairs, token.id, width)
    return [*lines, [], *_sides(comparison, width)]


def _free_run(own: CompareController, width: int) -> list[Line]:
    written, names, half = own.measured.free_run, own.measured.free_titles, width // 2
    if own.partial_run:
        written, names = own.partial_run, own.partial_titles
    at = divergence(*written)
    heads = [paragraph(names[number], half - 2, f"title series{number}") for number in (0, 1)]
    texts = [wrap(views.free_text(tokens, at), half - 2) for tokens in written]
    if at is not None:
        told = f"They first differ at token {at + 1}."
    elif own.partial_run:
        told = "No token differs so far."
    else:
        told = "They agree throughout."
    return [[(told, "accent")], *beside(heads, half), *beside(texts, half)]


def _sides(comparison: Comparison, width: int) -> list[Line]:
    """Names the sides as the result has them, since they may have been changed since."""
    names = views.side_titles(comparison)
    return [[(fit(f"{SIDES[n]}: {names[n]}", width), f"series{n}")] for n in (0, 1)]
