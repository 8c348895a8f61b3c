"""Draws a text's heat map and totals, or two sides next to each other."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

from textual.app import ComposeResult

from lmtui.analysis.results import ComparedToken, Comparison, ScoredToken, divergence
from lmtui.text.figures import percent
from lmtui.text.visible import token_label
from lmtui.ui.actions import Action, Tab
from lmtui.ui.compare.actions import View
from lmtui.ui.compare.comparer import SIDES, Comparer
from lmtui.ui.compare.heat_map import heat_of
from lmtui.ui.screen import BaseScreen
from lmtui.ui.shared import Shared
from lmtui.ui.widgets.flow_pane import FlowPane
from lmtui.ui.widgets.pane import Sheet
from lmtui.views import bars
from lmtui.views import scores as views
from lmtui.views.lines import Line, beside, fit, paragraph, wrap

_BIT_STEPS = (4.0, 7.0, 11.0, 15.0)
"""Wider than in Write: a person's text surprises a model more than its own."""
_KL_STEPS = (0.001, 0.01, 0.1, 1.0)
_PURPOSES = {
    View.SCORE: "see how well the model predicts this text.",
    View.CONTRAST: "set this text beside greedy, beam and sampled continuations of its opening.",
    View.SAME_TOKENS: "have both sides score the same tokens, and see where they disagree.",
    View.FREE_RUNNING: "have both sides write from one prompt, with the same random draws.",
    View.LADDER: "convert and measure every quantization of side A. It takes a few minutes.",
}
_TITLES = {View.CONTRAST: "Human against model text", View.LADDER: "Quantization sweep"}


class CompareScreen(BaseScreen):
    NAME = Tab.COMPARE
    comparer: Comparer

    def __init__(self, shared: Shared, actions: Sequence[Action[Any]]) -> None:
        self.comparer = Comparer(shared)
        super().__init__(shared, self.comparer, actions)
        self._text = FlowPane("text", lambda: self.comparer.heat.cursor, self.comparer.move_to)
        self._side, self._main = Sheet("side"), Sheet("main")
        self._key = shared.front.key_of

    def compose_body(self) -> ComposeResult:
        yield from (self._text, self._side, self._main)

    @property
    def row(self) -> int:
        """The chosen row of the table."""
        return self._main.chosen

    def draw_body(self) -> None:
        own = self.comparer
        advice = f"Type or paste a text of your own, or open one with {self._key('open')}"
        self.field.hint(f"Text: {own.measured.source}", advice)
        has_map = own.view in (View.SCORE, View.SAME_TOKENS) and bool(own.heat.tokens)
        self.reveal({self._text: has_map, self._side: has_map, self._main: not has_map})
        if has_map:
            self._draw_map()
        else:
            self._draw_main()

    def _draw_main(self) -> None:
        own, (width, height) = self.comparer, self._main.size
        measured, lines = own.measured, self._notes(width)
        height -= len(lines)
        rows, model = range(0), ""
        if own.view is View.CONTRAST and measured.continuations:
            lines += views.contrast(measured.continuations, width, height)
            model = measured.continued_by
        elif own.view is View.SAME_TOKENS and measured.comparison:
            lines += views.comparison(measured.comparison, width)
            lines += [[], *_side_titles(measured.comparison, width)]
        elif own.view is View.FREE_RUNNING and any(own.partial_run or measured.free_run):
            lines += self._free_run(width)
        elif own.view is View.LADDER and measured.rungs:
            rows = range(len(lines) + 1, len(lines) + 1 + len(measured.rungs))
            lines += views.ladder_table(measured.rungs, width)
            lines += [[], *views.ladder_plot(measured.rungs, width, max(min(height - 10, 13), 5))]
            model = f"against {measured.rungs[0].first.model.summary}"
        elif not own.work.is_running:
            lines += self._invitation(width)[:height]
        self._main.entitle(_TITLES.get(own.view, own.view), model)
        self._main.show(lines, rows)

    def _notes(self, width: int) -> list[Line]:
        notes = self.comparer.measured.notes
        return [line for note in notes for line in paragraph(f"! {note}", width, "warn")]

    def _invitation(self, width: int) -> list[Line]:
        own = self.comparer
        lines = [*paragraph(f"Press {self._key('run')} to {_PURPOSES[own.view]}", width, ""), []]
        if own.view not in (View.SCORE, View.CONTRAST):
            lines += [[(own.side_title(number), f"series{number}")] for number in (0, 1)]
        return [*lines, [], *paragraph(own.measured.text[:600], width)]

    def _draw_map(self) -> None:
        own, width = self.comparer, self._side.size.width
        heat = own.heat
        token = heat.tokens[heat.cursor]
        if isinstance(token, ScoredToken):
            title, measure, steps = "Surprise", "bits", _BIT_STEPS
            lines = self._about_scored(token, width)
        else:
            title, measure, steps = "Disagreement", "KL", _KL_STEPS
            lines = self._about_compared(token, width)

        def role(place: int) -> str:
            return f"heat{bisect_right(steps, heat_of(heat.tokens[place]))}"

        legend = [(f"{measure} ", "dim")]
        legend += [(f" {step:g} ", f"heat{level}") for level, step in enumerate(steps, 1)]
        jumps = f"{self._key('previous_doubt')} {self._key('next_doubt')}"
        self._text.entitle(title, f"tab, then ← → {jumps}")
        self._text.show(heat.flow, role, [legend])
        self._side.show(self._notes(width) + lines)

    def _about_scored(self, token: ScoredToken, width: int) -> list[Line]:
        own, lines = self.comparer, []
        score = own.partial_score or own.measured.score
        assert score is not None
        self._side.entitle("Totals", f"{score.model.short_name} · {score.model.precision}")
        if own.partial_score and not own.work.is_running:
            lines += paragraph("! Unfinished: these cover the text's start alone.", width, "warn")
        lines += [*views.totals(score, width), []]
        if token.logprob is not None:
            told = f"{percent(math.exp(token.logprob))}, rank {token.rank:,}"
            lines.append([(f"{token_label(token.piece)} {told}", "accent")])
            lines += [*bars.guesses(token.candidates, width, token.id), []]
        return lines + views.surprising(score, width)

    def _about_compared(self, token: ComparedToken, width: int) -> list[Line]:
        comparison = self.comparer.measured.comparison
        assert comparison is not None
        self._side.entitle("Totals")
        lines = views.comparison(comparison, width)
        if token.kl is not None:
            lines.append([(f"{token_label(token.piece)} KL {token.kl:.3g}", "accent")])
            lines += views.pairs(token.pairs, token.id, width)
        return [*lines, [], *_side_titles(comparison, width)]

    def _free_run(self, width: int) -> list[Line]:
        own, half = self.comparer, width // 2
        written, titles = own.measured.free_run, own.measured.free_titles
        if own.partial_run:
            written, titles = own.partial_run, own.partial_titles
        at = divergence(*written)
        columns = [
            paragraph(titles[number], half - 2, f"title series{number}")
            + wrap(views.free_text(tokens, at), half - 2)
            for number, tokens in enumerate(written)
        ]
        if at is not None:
            told = f"They part at token {at + 1}."
        elif own.partial_run:
            told = "No token differs so far."
        else:
            told = "They agree throughout."
        return [[(told, "accent")], *beside(columns, half)]


def _side_titles(comparison: Comparison, width: int) -> list[Line]:
    """From the result itself, since the sides may have been changed after it was measured."""
    titles = views.side_titles(comparison)
    return [[(fit(f"{SIDES[n]}: {titles[n]}", width), f"series{n}")] for n in (0, 1)]


SCREEN = CompareScreen
