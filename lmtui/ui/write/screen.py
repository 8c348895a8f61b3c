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
from lmtui.ui.explain.inquirer import ExplainController
from lmtui.ui.explain.pane import InquiryPane
from lmtui.ui.screen import BaseScreen
from lmtui.ui.widgets.pane import Pane, literal
from lmtui.ui.write.branches import Branches
from lmtui.ui.write.candidates_pane import OTHER_ROWS, CandidatesPane
from lmtui.ui.write.composer import Composer
from lmtui.ui.write.controller import WriteController
from lmtui.ui.write.controls import Controls
from lmtui.ui.write.document import WriteState
from lmtui.ui.write.explorer import CursorPosition, Explorer
from lmtui.ui.write.lens import LensController
from lmtui.ui.write.lens_pane import LensPane
from lmtui.ui.write.library import SessionLibrary
from lmtui.ui.write.pair_pane import PairPane
from lmtui.ui.write.rows import SettingRow
from lmtui.ui.write.settings_pane import SettingsPane
from lmtui.ui.write.setup import MOST_CANDIDATES
from lmtui.ui.write.shaping import PromptOptions
from lmtui.ui.write.steerer import Steerer
from lmtui.ui.write.text_pane import TextPane
from lmtui.ui.write.tray import Cost, Tray
from lmtui.ui.write.versus import Versus
from lmtui.ui.write.writer import Writer

_NO_BARS = (
    "The likeliest next tokens appear here. Each has two bars: the model's own probability, "
    "and its chance of being drawn under the settings below."
)
_FIRST_TOKEN = "Nothing comes before this token, so it has no probability."
_MOST_FILES = 3
_ROOM_FOR_ALL = 120
"""In fewer columns, the lens takes the place of the side panes, and the bars become a strip."""


class PaneLayout(StrEnum):
    """What there is of the side panes."""

    WHOLE = "whole"
    STRIP = "strip"
    AWAY = "away"


class WriteScreen(BaseScreen):
    NAME = Tab.WRITE
    DEFAULT_CSS = f"""
    WriteScreen #strip, WriteScreen #tray {{ height: 0; padding: 0 1; }}
    WriteScreen #body #right {{ width: 50%; max-width: 72; }}
    WriteScreen #body #candidates {{ height: 3fr; max-height: {MOST_CANDIDATES + OTHER_ROWS + 2}; }}
    WriteScreen #body #decoding {{ height: 4; }}
    WriteScreen #body #decoding:focus {{ height: 3fr; }}
    WriteScreen #body #lens {{ width: 38; max-width: 50%; }}
    WriteScreen #body #right.beside-lens {{ width: 36%; }}
    WriteScreen.tall #body #decoding {{ height: 2fr; }}
    """
    document: WriteState
    writer: Writer
    composer: Composer
    tray: Tray
    explorer: Explorer
    controls: Controls
    steerer: Steerer
    shaping: PromptOptions
    branches: Branches
    lens: LensController
    library: SessionLibrary
    versus: Versus
    inquirer: ExplainController

    def __init__(self, context: AppContext, actions: Sequence[Action[Any]], **opening: Any) -> None:
        self._own = own = WriteController(context, **opening)
        self.document, self.writer, self.composer = own.document, own.writer, own.composer
        self.tray, self.explorer, self.controls = own.tray, own.explorer, own.controls
        self.shaping, self.branches = own.shaping, own.branches
        self.library, self.versus, self.steerer = own.library, own.versus, own.steerer
        self.lens = own.lens
        self.inquirer, self._inquiry = own.inquirer, InquiryPane()
        super().__init__(context, own, actions)
        self._arrangement = context.store.persist("side-panes", PaneLayout, PaneLayout.WHOLE)
        self._text = TextPane(own.document, own.explorer, context.app.key_of)
        self._sides = PairPane("first", 1), PairPane("second", 2)
        self._bars, self._settings = CandidatesPane(), SettingsPane()
        self._right = Vertical(self._bars, self._settings, id="right")
        self._lens = LensPane("lens")
        self._strip, self._files = Pane("strip"), Pane("tray")
        self._told = ""
        self._right.display = self._arrangement.value is PaneLayout.WHOLE
        for pane in (*self._sides, self._lens):
            pane.display = False

    def compose_body(self) -> ComposeResult:
        yield from (self._text, *self._sides, self._lens, self._right)

    def compose_tray(self) -> ComposeResult:
        yield from (self._inquiry, self._strip, self._files)

    @property
    def candidate(self) -> Candidate | None:
        """The chosen one."""
        return self._bars.candidate

    @property
    def setting(self) -> SettingRow:
        """The chosen one."""
        return self._settings.row

    @property
    def side(self) -> int:
        """Of two answers, the one that has the focus: 1 or 2."""
        return 2 if self.focused is self._sides[1] else 1

    def rows(self) -> list[SettingRow]:
        """All that the settings pane lists. Steering comes first once it is in use."""
        if self.steerer.is_in_use:
            return [*self.steerer.rows(), *self.controls.rows()]
        return [*self.controls.rows(), *self.steerer.rows()]

    def columns(self, spot: CursorPosition) -> list[bars.Column]:
        """Further lengths for each candidate's row."""
        return []

    def labels(self, room: int) -> list[str]:
        """What shapes the next answer, for the field's title."""
        if applied := self.context.applied.intervention.summary:
            applied = fit(applied, room // 2).rstrip()
            return [*self.shaping.labels(room - len(applied) - 3), applied]
        return self.shaping.labels(room)

    def submit(self) -> None:
        self._text.follow()
        super().submit()

    def page(self, pages: int) -> None:
        for pane in self._sides if self.document.pair else (self._text,):
            pane.page(pages)

    def focus_side(self, number: int) -> None:
        self.set_focus(self._sides[number - 1])

    def open_settings(self) -> None:
        """Side panes that are folded come out for as long as they have the focus."""
        if self.document.pair:
            self.writer.stop()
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
        if await self.versus.start(self.field.text, rival):
            self.command_line.sent()

    def prefer(self) -> None:
        from lmtui.ui.write.preferring import prefer

        prefer(self.context, self.document, self.versus, self.side)

    async def attribute(self) -> None:
        await self._inquire(self.inquirer.attribute(self._text.selected))

    async def confidence(self, samples: str = "") -> None:
        await self._inquire(self.inquirer.confidence(samples))

    async def _inquire(self, asking: Awaitable[None]) -> None:
        await asking
        self.clear_selection()
        self._inquiry.display = True
        self.set_focus(self._inquiry)

    def figures(self) -> list[str]:
        writer, info, figures = self.writer, self.context.engine.info, []
        if info:
            figures.append(f"context {self.document.transcript.seen[-1]:,}/{info.context:,}")
        if writer.tokens_per_s:
            figures.append(f"{writer.tokens_per_s:.1f} tok/s")
        if (rate := writer.acceptance_rate) is not None:
            figures.append(f"{rate:.0%} of drafts accepted")
        return figures

    def draw_body(self) -> None:
        self._arrange()
        self._draw_inquiry()
        if pair := self.document.pair:
            for pane, side in zip(self._sides, pair, strict=True):
                pane.show_side(self.document, side, self.explorer.shading)
        else:
            self._text.draw(marks_resting=self._right.display or self._has_strip)
        if self._right.display:
            self._draw_bars()
            self._settings.show(self.rows(), self.controls.preset, self.steerer.take_newest())
        if self._lens.display:
            self._lens.draw(self.lens)
        self._fill(self._strip, [self._strip_line()] if self._has_strip else [])
        self._fill(self._files, _file_lines(self.tray.costs, self.size.width - 2))
        self._draw_field()

    @property
    def _has_strip(self) -> bool:
        layout = self._arrangement.value
        is_strip = layout is PaneLayout.STRIP or (layout is PaneLayout.WHOLE and self._lens.display)
        return is_strip and not self._right.display and not self.document.pair

    def _arrange(self) -> None:
        """The focus goes to two answers when they come up, and back to the field when they go."""
        is_pair, was_pair = self.document.pair is not None, self._sides[0].display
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
        self._lens.display = self.lens.is_on and not is_pair and not (is_narrow and is_right_in_use)
        self._right.set_class(self._lens.display, "beside-lens")
        if self._lens.display and is_narrow:
            self._right.display = False

    def _draw_inquiry(self) -> None:
        """It needs the side panes' room, unless the terminal is tall."""
        pane, shown = self._inquiry, self.inquirer.shown
        self.document.transcript.lit = self.inquirer.lit()
        self.document.transcript.lit_regions = self.inquirer.lit_regions()
        self._text.explained = self.inquirer.explained()
        self._text.pointed = self.inquirer.pointed() if pane.has_focus else []
        if shown:
            pane.draw(shown)
            if not self.has_class("tall") and self.focused not in self._right.children:
                self._right.display = False
        elif pane.has_focus:
            self.focus_field()
        pane.display = shown is not None

    def _draw_bars(self) -> None:
        document, pane, spot = self.document, self._bars, self.explorer.spot
        self._own.setup.make_room_for(pane.size.height - OTHER_ROWS)
        if document.search.is_running:
            pane.show_beams(document.search.beams)
        elif spot.prediction:
            title = "Candidates" if spot.node else "Next token"
            if self.explorer.resting:
                title = "Its closest call"
            pane.show_spot(
                title, document.session, spot, self._own.setup.chosen, self.columns(spot)
            )
        elif spot.node and not self.writer.is_looking and self.context.engine.state == "ready":
            pane.show_note(_FIRST_TOKEN)
        elif self.writer.is_running and document.session.nodes:
            pane.show_note("Waiting for the first token…")
        else:
            pane.show_note(_NO_BARS)

    def _strip_line(self) -> Line:
        spot = self.explorer.spot
        if spot.prediction is None:
            return [("The likeliest next tokens appear here.", "dim")]
        chosen = spot.node.token if spot.node else None
        return bars.strip(spot.prediction, chosen, self.size.width - 2)

    def _draw_field(self) -> None:
        wanted = "a message" if self.shaping.is_chat else "text for the model to continue"
        if template := self._own.setup.asking.template:
            wanted = " and ".join(template.inputs)
        self.field.hint(" · ".join(self.labels(self.size.width - 6)), f"Type {wanted}")
        changed = [] if self._right.display else [row for row in self.rows() if row.is_changed]
        told = " · ".join(f"{row.label} {fit(row.value, 12).rstrip()}" for row in changed)
        if told != self._told:
            self._told, self.field.border_subtitle = told, literal(told)


def _file_lines(costs: dict[str, Cost], width: int) -> list[Line]:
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
