"""Lays out the text, its candidates and the settings, and has each of them drawn."""

from collections.abc import Awaitable, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Any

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
from lmtui.ui.write.explain_pane import ExplainPane
from lmtui.ui.write.lens import LensPane
from lmtui.ui.write.settings_pane import SettingsPane
from lmtui.ui.write.text_pane import PairPane, TextPane
from lmtui.ui.write.tray import FileCost

if TYPE_CHECKING:
    from lmtui.ui.write.requests_pane import RequestsView

_NO_BARS = (
    "The likeliest next tokens appear here. Each has two bars: the model's own probability, "
    "and its chance of being drawn under the settings below."
)
_FIRST_TOKEN = "Nothing comes before this token, so it has no probability."
_MOST_FILES = 3
_ROOM_FOR_BARS = 100
"""In fewer columns, the bars start as a strip."""


class PaneLayout(StrEnum):
    """How much of the side panes is shown."""

    BY_WIDTH = "by width"
    WHOLE = "whole"
    STRIP = "strip"
    AWAY = "away"


class WriteScreen(BaseScreen):
    """Draws the controller's state, and moves the focus among the panes."""

    NAME = Tab.WRITE
    DEFAULT_CSS = """
    WriteScreen #strip, WriteScreen #what-if, WriteScreen #tray { height: 0; padding: 0 1; }
    WriteScreen #right { width: 45%; min-width: 40; max-width: 72; }
    WriteScreen #right.lens-alone { width: 34; min-width: 34; }
    """
    controller: WriteController
    requests: "RequestsView | None" = None

    def __init__(self, context: AppContext, actions: Sequence[Action[Any]], **opening: Any) -> None:
        super().__init__(context, own := WriteController(context, **opening), actions)
        self._explain_pane = ExplainPane()
        self._arrangement = context.store.persist("side-panes", PaneLayout, PaneLayout.BY_WIDTH)
        self._text = TextPane(own.document, own.explorer, context.app.key_of)
        self._sides = PairPane("first", 1), PairPane("second", 2)
        self._bars, self._settings = CandidatesPane(), SettingsPane(context.app.key_of)
        self._lens = LensPane("lens")
        self._right = Vertical(self._bars, self._lens, self._settings, id="right")
        self._strip, self._files = Pane("strip"), Pane("tray")
        self._what_if = Pane("what-if")
        self._told = ""
        for pane in self._sides:
            pane.display = False

    def compose_body(self) -> ComposeResult:
        self._show_side_panes(self._pane_layout is PaneLayout.WHOLE, has_lens=False)
        yield from (self._text, *self._sides, self._right)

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
        self._show_side_panes(has_bars=True, has_lens=False)
        self.set_focus(self._settings)

    def next_layout(self) -> None:
        """Goes from the layout that suits the width to the other one, then away, and round."""
        usual = self._usual_layout
        other = PaneLayout.STRIP if usual is PaneLayout.WHOLE else PaneLayout.WHOLE
        after = {usual: other, other: PaneLayout.AWAY}
        self._arrangement.set(after.get(self._pane_layout, PaneLayout.BY_WIDTH))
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

    @property
    def can_follow(self) -> bool:
        own = self.controller
        if self.focused is self.field:
            return not own.composer.has_message(self.field.text) and own.what_if.is_offered
        return own.what_if.is_at_token

    def take_numbered(self, digit: int) -> None:
        """In a what-if, the change holds for the new branch."""
        own = self.controller
        take = (
            own.what_if.follow_numbered if own.what_if.is_at_token else own.explorer.take_numbered
        )
        take(digit)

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

    def hinted(self) -> list[Action[Any]]:
        """Offers a pause only during an answer, and never the candidate that was drawn."""
        writer, node = self.controller.writer, self.controller.explorer.position.node
        can_pause = writer.is_running or writer.paused
        hints = [each for each in super().hinted() if each.name != "pause" or can_pause]
        if node is None or node.rank != 2:
            return hints
        return [_for_first(each) if each.name == "take_numbered" else each for each in hints]

    def adapt(self, action: Action[Any]) -> Action[Any]:
        return self.requests.adapt(action) if self.requests else action

    def figures(self) -> list[str]:
        if self.requests and self.requests.is_previewing:
            return []
        writer, info, figures = self.controller.writer, self.context.engine.info, []
        if info:
            figures.append(
                f"context {self.controller.document.transcript.seen[-1]:,}/{info.context:,}"
            )
        if writer.tokens_per_s:
            figures.append(f"{writer.tokens_per_s:.1f} tok/s")
        if self.context.shows_stats and (rate := writer.acceptance_rate) is not None:
            figures.append(f"{rate:.0%} of drafts accepted")
        return figures

    def draw_body(self) -> None:
        if self.requests and self.requests.draw():
            return
        own = self.controller
        self._arrange()
        self._draw_explanation()
        if pair := own.document.pair:
            for pane, side in zip(self._sides, pair, strict=True):
                pane.show_side(own.document, side, own.explorer.shading)
        else:
            self._text.draw(own.composer.example, self._bars.display or self._has_strip)
        if self._bars.display:
            self._draw_bars()
            self._settings.show(own.setting_rows(), own.controls.preset, own.steering.take_newest())
        if self._lens.display:
            self._lens.draw(own.lens)
        has_strip = self._has_strip and not own.what_if.is_at_token
        self._fill(self._strip, [self._strip_line()] if has_strip else [])
        node = None if self._bars.display else own.explorer.position.node
        what_if = what_if_lines.tray(own.document.replayed, node, self.size.width - 2)
        self._fill(self._what_if, what_if)
        self._fill(self._files, _file_lines(own.tray.costs, self.size.width - 2))
        self._draw_field()

    @property
    def _usual_layout(self) -> PaneLayout:
        return PaneLayout.WHOLE if self.app.size.width >= _ROOM_FOR_BARS else PaneLayout.STRIP

    @property
    def _pane_layout(self) -> PaneLayout:
        chosen = self._arrangement.value
        return self._usual_layout if chosen is PaneLayout.BY_WIDTH else chosen

    @property
    def _has_strip(self) -> bool:
        own = self.controller
        is_taken = own.document.pair or (own.explain.shown and not self.is_tall)
        return not (self._bars.display or is_taken or self._pane_layout is PaneLayout.AWAY)

    def _arrange(self) -> None:
        """Shows the panes that are wanted. The focus goes to two answers, and back when they go."""
        is_pair, was_pair = self.controller.document.pair is not None, self._sides[0].display
        is_in_use = self.focused in (self._bars, self._settings)
        self._place_side_panes(is_pair, is_in_use)
        if is_pair == was_pair:
            return
        self._text.display = not is_pair
        for pane in self._sides:
            pane.display = is_pair
        if is_pair and not self.field.text:
            self.focus_side(1)
        elif is_pair or not is_in_use:
            self.focus_field()

    def _place_side_panes(self, is_pair: bool, is_in_use: bool) -> None:
        """In a short terminal, the lens or an explanation takes the room of the other two."""
        own = self.controller
        has_room = self.is_tall or not (own.lens.is_on or own.explain.shown)
        has_bars = is_in_use or (self._pane_layout is PaneLayout.WHOLE and has_room)
        has_lens = own.lens.is_on and not is_in_use
        self._show_side_panes(has_bars and not is_pair, has_lens and not is_pair)

    def _show_side_panes(self, has_bars: bool, has_lens: bool) -> None:
        self._bars.display = self._settings.display = has_bars
        self._lens.display, self._right.display = has_lens, has_bars or has_lens
        self._right.set_class(has_lens and not has_bars, "lens-alone")

    def _draw_explanation(self) -> None:
        """Draws attribution or confidence, and lights the text for it."""
        own = self.controller
        pane, shown = self._explain_pane, own.explain.shown
        own.document.transcript.lit = own.explain.lit()
        own.document.transcript.lit_regions = own.explain.lit_regions()
        self._text.explained = own.explain.explained()
        self._text.marks_explained = not own.explain.is_of_whole_answer
        self._text.pointed = own.explain.pointed() if pane.has_focus else []
        if self._text.pointed or not shown:
            own.document.transcript.look_into(self._text.pointed[:1])
        if shown:
            pane.draw(shown)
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
        position, search = self.controller.explorer.position, self.controller.document.search
        if search.is_running and search.beams:
            return bars.beams(search.beams[:1], self.size.width - 2)[0]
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
            [] if self._settings.display else [row for row in own.setting_rows() if row.is_changed]
        )
        told = " · ".join(f"{row.label} {fit(row.value, 12).rstrip()}" for row in changed)
        if told != self._told:
            self._told, self.field.border_subtitle = told, literal(told)


def _for_first(take: Action[Any]) -> Action[Any]:
    keys = take.keys.partition(" ")[2]
    return take._replace(keys=keys, hint="take 1st", run=_take_first) if keys else take


def _take_first(screen: WriteScreen) -> None:
    screen.controller.explorer.take_numbered(1)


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
