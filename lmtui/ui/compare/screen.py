"""Draws a text's heat map and totals, or two sides next to each other."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

from textual.app import ComposeResult

from lmtui.analysis.results import ScoredToken, divergence
from lmtui.text.doubt import bits
from lmtui.text.figures import percent
from lmtui.text.visible import token_label
from lmtui.ui.actions import Action
from lmtui.ui.compare.comparer import Comparer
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
_EMPTY = {
    "Score": "Press ^r to see how well the model predicts this text.",
    "Human": (
        "Press ^r to set this text beside the greedy, "
        "beam and sampled continuations of its opening."
    ),
    "Same tokens": (
        "Press ^r to have both sides score the same tokens, and see where they disagree."
    ),
    "Free running": (
        "Press ^r to have both sides write from one prompt, with the same random draws."
    ),
    "Ladder": (
        "Press ^r to convert and measure every quantization of side A. It takes a few minutes."
    ),
}


class CompareScreen(BaseScreen):
    NAME = "compare"

    def __init__(self, shared: Shared, actions: Sequence[Action]) -> None:
        self.comparer = Comparer(shared)
        super().__init__(shared, self.comparer, actions)
        self._text, self._side, self._main = (
            FlowPane("text", lambda: self.comparer.heat.cursor, self.comparer.move_to),
            Sheet("side"),
            Sheet("main"),
        )

    def compose_body(self) -> ComposeResult:
        yield from (self._text, self._side, self._main)

    def arguments(self, action: str) -> tuple[Any, ...]:
        return (self._main.chosen,) * (action == "take")

    def draw_body(self) -> None:
        own = self.comparer
        self.field.hint(
            f"Text: {own.source}", "Type or paste a text of your own, or open one with ^k"
        )
        has_map = own.view in ("Score", "Same tokens") and bool(own.heat.tokens)
        self.reveal({self._text: has_map, self._side: has_map, self._main: not has_map})
        if has_map:
            self._draw_map()
            return
        width, height = self._main.size
        lines, rows = [], range(0)
        if own.view == "Human" and own.continuations:
            lines = views.contrast(own.continuations, width, height)
        elif own.view == "Same tokens" and own.comparison:
            lines = views.comparison(own.comparison, width)
        elif own.view == "Free running" and any(own.raced):
            lines = self._race(width)
        elif own.view == "Ladder" and own.rungs:
            lines, rows = views.ladder_table(own.rungs, width), range(1, len(own.rungs) + 1)
            lines += [[], *views.ladder_plot(own.rungs, width, min(height - 10, 13))]
        elif not own.work.is_running:
            sides = [[(own.side_title(n), f"series{n}")] for n in (0, 1)] * (
                own.view in own.VIEWS[2:]
            )
            lines = [
                *paragraph(_EMPTY[own.view], width, ""),
                [],
                *sides,
                [],
                *paragraph(own.text[:600], width),
            ][:height]
        self._main.entitle(own.view)
        self._main.show(lines, rows)

    def _draw_map(self) -> None:
        own, heat, width = self.comparer, self.comparer.heat, self._side.size.width
        token = heat.tokens[heat.cursor]

        def role(place: int) -> str:
            each = heat.tokens[place]
            is_score = isinstance(each, ScoredToken)
            size = bits(each.logprob or 0) if isinstance(each, ScoredToken) else each.kl or 0
            return f"heat{bisect_right(_BIT_STEPS if is_score else _KL_STEPS, size)}"

        name, lines = token_label(token.piece), []
        if isinstance(token, ScoredToken) and own.score:
            lines = [*views.totals(own.score, width), []]
            if token.logprob is not None:
                lines.append(
                    [(f"{name} {percent(math.exp(token.logprob))}, rank {token.rank:,}", "accent")]
                )
                lines += [*bars.guesses(token.candidates, width, token.id), []]
            lines += views.surprising(own.score, width)
        elif not isinstance(token, ScoredToken) and own.comparison:
            lines = views.comparison(own.comparison, width)
            if token.kl is not None:
                lines += [
                    [(f"{name} KL {token.kl:.3g}", "accent")],
                    *views.pairs(token.pairs, token.id, width),
                ]
            lines += [[], *([(fit(own.side_title(n), width), f"series{n}")] for n in (0, 1))]
        measure, steps = ("bits", _BIT_STEPS) if own.view == "Score" else ("KL", _KL_STEPS)
        legend = [
            (f"{measure} ", "dim"),
            *((f" {step:g} ", f"heat{n}") for n, step in enumerate(steps, 1)),
        ]
        self._text.entitle(
            "Surprise" if own.view == "Score" else "Disagreement", "tab, then ← → [ ]"
        )
        self._text.show(heat.flow, role, [legend])
        self._side.entitle("Totals")
        self._side.show(lines)

    def _race(self, width: int) -> list[Line]:
        own, half = self.comparer, width // 2
        at = divergence(*own.raced)
        columns = [
            [
                [(fit(own.side_title(number), half - 2), f"title series{number}")],
                *wrap(
                    [
                        (t.text, "cursor" if n == at else "dim" * (at is not None and n < at))
                        for n, t in enumerate(tokens)
                    ],
                    half - 2,
                ),
            ]
            for number, tokens in enumerate(own.raced)
        ]
        told = "No token differs so far." if at is None else f"They part at token {at + 1}."
        return [[(told, "accent")], *beside(columns, half)]


SCREEN = CompareScreen
