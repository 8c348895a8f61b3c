"""Lays out the text, its candidates and the settings, and has each of them drawn."""

from collections.abc import Awaitable, Sequence
from enum import StrEnum
from typing import Any

from textual.app import ComposeResult
from textual.containers import Vertical

from lmtui.decoding.events import Candidate
from lmtui.render import bars
from lmtui.render.lines import Line, fit
from lmtui.text.figures import count
from lmtui.ui.actions import Action, Tab
from lmtui.ui.context import AppContext
from lmtui.ui.screen import BaseScreen
from lmtui.ui.widgets.pane import Pane, literal
from lmtui.ui.write import what_if_lines
from lmtui.ui.write.candidates_pane import OTHER_ROWS, CandidatesPane
from lmtui.ui.write.controller import WriteController
from lmtui.ui.write.controls import SettingRow
from lmtui.ui.write.document import MOST_CANDIDATES
from lmtui.ui.write.explain_pane import ExplainPane
from lmtui.ui.write.lens import LensPane
from lmtui.ui.write.settings_pane import SettingsPane
from lmtui.ui.write.text_pane import PairPane, TextPane
from lmtui.ui.write.tray import FileCost

_NO_BARS = (
    "The likeliest next tokens appear here. Each has two bars: the model's own probability, "
    "and its chance of being drawn under the settings below."
)
_FIRST_TOKEN = "Nothing comes before this token, so it has no probability."
_MOST_FILES = 3
_ROOM_FOR_ALL = 120
"""In fewer columns, the lens takes the place of the side panes, and the bars become a strip."""


class PaneLayout(StrEnum):
    """How much of the side panes is shown."""

    WHOLE = "whole"
    STRIP = "strip"
    AWAY = "away"


class WriteScreen(BaseScreen):
    """Draws the controller's state, and moves the focus among the panes."""

    NAME = Tab.WRITE
    DEFAULT_CSS = f"""
    WriteScreen #strip, WriteScreen #what-if, WriteScreen #tray {{ height: 0; padding: 0 1; }}
    WriteScreen #body #right {{ width: 50%; max-width: 72; }}
    WriteScreen #body #candidates {{ height: 3fr; max-height: {MOST_CANDIDATES + OTHER_ROWS + 2}; }}
    WriteScreen #body #decoding {{ height: 4; }}
    WriteScreen #body #decoding:focus {{ height: 3fr; }}
    WriteScreen #body #lens {{ width: 38; max-width: 50%; }}
    WriteScreen #body #right.beside-lens {{ width: 36%; }}
    WriteScreen.tall #body #decoding {{ height: 2fr; }}
    """
    controller: WriteController

    def __init__(self, context: AppContext, actions: Sequence[Action[Any]], **opening: Any) -> None:
        super().__init__(context, own := WriteController(context, **opening), actions)
        self._explain_pane = ExplainPane()
        self._arrangement = context.store.persist("side-panes", PaneLayout, PaneLayout.WHOLE)
        self._text = TextPane(own.document, own.explorer, context.app.key_of)
        self._sides = PairPane("first", 1), PairPane("second", 2)
        self._bars, self._settings = CandidatesPane(), SettingsPane()
        self._right = Vertical(self._bars, self._settings, id="right")
        self._lens = LensPane("lens")
        self._strip, self._files = Pane("strip"), Pane("tray")
        self._what_if = Pane("what-if")
        self._told = ""
        self._right.display = self._arrangement.value is PaneLayout.WHOLE
        for pane in (*self._sides, self._lens):
            pane.display = False

    def compose_body(self) -> ComposeResult:
        yield from (self._text, *self._sides, self._lens, self._right)

    def compose_tray(self) -> ComposeResult:
        yield from (self._explain_pane, self._what_if, self._strip, self._files)

    @property
    def candidate(self) -> Candidate | None:
        """The candidate that is chosen in the bars."""
        return self._bars.candidate

    @property
    def setting(self) -> SettingRow:
        """The row that is chosen in the settings pane."""
        return self._settings.row

    @property
    def side(self) -> int:
        """Of two answers, the one that has the focus: 1 or 2."""
        return 2 if self.focused is self._sides[1] else 1

    def submit(self) -> None:
        self._text.follow()
        super().submit()

    def page(self, pages: int) -> None:
        for pane in self._sides if self.controller.document.pair else (self._text,):
            pane.page(pages)

    def focus_side(self, number: int) -> None:
        self.set_focus(self._sides[number - 1])

    def open_settings(self) -> None:
        """Focuses the settings. Folded side panes come out for as long as they have the focus."""
        if self.controller.document.pair:
            self.controller.writer.stop()
        self._right.display = True
        self.set_focus(self._settings)

    def next_layout(self) -> None:
        layouts = list(PaneLayout)
        self._arrangement.set(layouts[(layouts.index(self._arrangement.value) + 1) % len(layouts)])
        if self._right.has_focus_within:
            self.focus_field()
        if self._arrangement.value is PaneLayout.AWAY:
            self.context.say(
                f"{self.context.app.key_of('side_panes')} brings the bars back.", "dim"
            )

    async def answer_twice(self, rival: str = "") -> None:
        if await self.controller.versus.start(self.field.text, rival):
            self.command_line.sent()

    def set_system_prompt(self, text: str) -> None:
        """Sets it. A conversation that has a system message of its own gets that one edited."""
        own = self.controller
        if turn := own.conversations.system_turn:
            own.composer.rewrite(turn, text)
        else:
            own.prompt_options.set_system_prompt(text)

    def follow(self) -> None:
        """Follows a what-if's other branch. In the bars, it begins with the chosen candidate."""
        self.controller.what_if.follow(self.candidate if self._bars.has_focus else None)

    def prefer(self) -> None:
        from lmtui.ui.write.preferring import prefer

        prefer(self.context, self.controller.document, self.controller.versus, self.side)

    async def attribute(self) -> None:
        await self._show_explanation(self.controller.explain.attribute(self._text.selected))

    async def confidence(self, samples: str = "") -> None:
        await self._show_explanation(self.controller.explain.confidence(samples))

    async def _show_explanation(self, asking: Awaitable[None]) -> None:
        await asking
        self.clear_selection()
        self._explain_pane.display = True
        self.set_focus(self._explain_pane)

    def figures(self) -> list[str]:
        writer, info, figures = self.controller.writer, self.context.engine.info, []
        if info:
            figures.append(
                f"context {self.controller.document.transcript.seen[-1]:,}/{info.context:,}"
            )
        if writer.tokens_per_s:
            figures.append(f"{writer.tokens_per_s:.1f} tok/s")
        if (rate := writer.acceptance_rate) is not None:
            figures.append(f"{rate:.0%} of drafts accepted")
        return figures

    def draw_body(self) -> None:
        own = self.controller
        self._arrange()
        self._draw_explanation()
        if pair := own.document.pair:
            for pane, side in zip(self._sides, pair, strict=True):
                pane.show_side(own.document, side, own.explorer.shading)
        else:
            self._text.draw(marks_resting=self._right.display or self._has_strip)
        if self._right.display:
            self._draw_bars()
            self._settings.show(own.setting_rows(), own.controls.preset, own.steering.take_newest())
        if self._lens.display:
            self._lens.draw(own.lens)
        has_strip = self._has_strip and not own.what_if.is_at_token
        self._fill(self._strip, [self._strip_line()] if has_strip else [])
        node = None if self._right.display else own.explorer.position.node
        what_if = what_if_lines.tray(own.document.replayed, node, self.size.width - 2)
        self._fill(self._what_if, what_if)
        self._fill(self._files, _file_lines(own.tray.costs, self.size.width - 2))
        self._draw_field()

    @property
    def _has_strip(self) -> bool:
        layout = self._arrangement.value
        is_strip = layout is PaneLayout.STRIP or (layout is PaneLayout.WHOLE and self._lens.display)
        return is_strip and not self._right.display and not self.controller.document.pair

    def _arrange(self) -> None:
        """Shows the panes that are wanted. The focus goes to two answers, and back when they go."""
        is_pair, was_pair = self.controller.document.pair is not None, self._sides[0].display
        is_in_use = self.focused in self._right.children
        self._right.display = not is_pair and (
            self._arrangement.value is PaneLayout.WHOLE or is_in_use
        )
        self._place_lens(is_pair, is_in_use)
        if is_pair == was_pair:
            return
        self._text.display = not is_pair
        for pane in self._sides:
            pane.display = is_pair
        if is_pair and not self.field.text:
            self.focus_side(1)
        elif is_pair or not is_in_use:
            self.focus_field()

    def _place_lens(self, is_pair: bool, is_right_in_use: bool) -> None:
        is_narrow = self.size.width < _ROOM_FOR_ALL
        self._lens.display = (
            self.controller.lens.is_on and not is_pair and not (is_narrow and is_right_in_use)
        )
        self._right.set_class(self._lens.display, "beside-lens")
        if self._lens.display and is_narrow:
            self._right.display = False

    def _draw_explanation(self) -> None:
        """Draws attribution or confidence. In a short terminal it takes the side panes' room."""
        own = self.controller
        pane, shown = self._explain_pane, own.explain.shown
        own.document.transcript.lit = own.explain.lit()
        own.document.transcript.lit_regions = own.explain.lit_regions()
        self._text.explained = own.explain.explained()
        self._text.pointed = own.explain.pointed() if pane.has_focus else []
        if shown:
            pane.draw(shown)
            if not self.has_class("tall") and self.focused not in self._right.children:
                self._right.display = False
        elif pane.has_focus:
            self.focus_field()
        pane.display = shown is not None

    def _draw_bars(self) -> None:
        own = self.controller
        document, pane, position = own.document, self._bars, own.explorer.position
        own.setup.make_room_for(pane.size.height - OTHER_ROWS)
        if document.search.is_running:
            pane.show_beams(document.search.beams)
        elif document.replayed and own.what_if.is_at_token:
            pane.show_replayed(document.session, position, document.replayed)
        elif position.prediction:
            title = "Candidates" if position.node else "Next token"
            if own.explorer.resting:
                title = "Which tool" if document.tool_choice else "Its closest call"
            pane.show_position(title, document.session, position, own.setup.chosen)
        elif position.node and not own.writer.is_querying and self.context.engine.state == "ready":
            pane.show_note(_FIRST_TOKEN)
        elif own.writer.is_running and document.session.nodes:
            pane.show_note("Waiting for the first token…")
        else:
            pane.show_note(_NO_BARS)

    def _strip_line(self) -> Line:
        position = self.controller.explorer.position
        if position.prediction is None:
            return [("The likeliest next tokens appear here.", "dim")]
        chosen = position.node.token if position.node else None
        return bars.strip(position.prediction, chosen, self.size.width - 2)

    def _draw_field(self) -> None:
        own = self.controller
        wanted = "a message" if own.prompt_options.is_chat else "text for the model to continue"
        if template := own.setup.asking.template:
            wanted = " and ".join(template.inputs)
        if not own.writer.is_running and (calls := own.document.open_calls):
            wanted = f"or paste the result of {fit(calls[0].name, 40).rstrip()}"
        self.field.hint(" · ".join(own.labels(self.size.width - 6)), f"Type {wanted}")
        changed = (
            [] if self._right.display else [row for row in own.setting_rows() if row.is_changed]
        )
        told = " · ".join(f"{row.label} {fit(row.value, 12).rstrip()}" for row in changed)
        if told != self._told:
            self._told, self.field.border_subtitle = told, literal(told)


def _file_lines(costs: dict[str, FileCost], width: int) -> list[Line]:
    lines: list[Line] = []
    for name, cost in costs.items():
        if cost.problem:
            lines.append([(fit(cost.problem, width), "bad")])
            continue
        facts = f" · {cost.size}" if cost.size else ""
        if cost.tokens is not None:
            facts += f" · {count(cost.tokens, 'token')}"
        lines.append(
            [(f"▸ {fit(name, width - len(facts) - 2).rstrip()}", "accent"), (facts, "dim")]
        )
    if len(lines) > _MOST_FILES:
        rest = list(costs.values())[_MOST_FILES - 1 :]
        told = f"▸ {len(rest)} more files"
        if all(each.tokens is not None for each in rest):
            told += f" · {count(sum(each.tokens or 0 for each in rest), 'token')}"
        lines[_MOST_FILES - 1 :] = [[(told, "dim")]]
    return lines


SCREEN = WriteScreen
