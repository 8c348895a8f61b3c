"""What every screen has: the tabs above, and the field, status line and keys below."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from rich.cells import cell_len
from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.content import Content
from textual.screen import Screen
from textual.widget import Widget
from textual.widgets import Static

from lmtui.render.lines import Line, fit, length, paragraph, wrap
from lmtui.text.figures import bar
from lmtui.ui.actions import Action, Tab, key_label
from lmtui.ui.command_line import CommandLine
from lmtui.ui.context import AppContext
from lmtui.ui.controller import Controller
from lmtui.ui.shell import Shell
from lmtui.ui.views import SCREENS, tab_of
from lmtui.ui.widgets.field import Field
from lmtui.ui.widgets.navigation import ActionFooter, ActionTab, TabRow
from lmtui.ui.widgets.pane import Pane, app_of, literal
from lmtui.util.progress import file_size

SMALLEST = (60, 20)
_TALL = 32
_SHORTEST_NAME = 12
_TOUR_HINTS = {"tour": "next step", "tour_back": "back", "tour_end": "end tour"}


class BaseScreen(Screen[None]):
    AUTO_FOCUS = "#field"
    NAME: ClassVar[Tab]
    # What the tables of actions use is declared, since mypy reads them before any `__init__`.
    controller: Controller[Any]
    command_line: CommandLine
    field: Field

    def __init__(
        self, context: AppContext, controller: Controller[Any], actions: Sequence[Action[Any]]
    ) -> None:
        super().__init__()
        self.context, self.controller, self.actions = context, controller, actions
        self.command_line = CommandLine(self, self.NAME, context, controller, actions)
        self.field = self.command_line.field
        self._model = Pane("model", lambda x, y: self.shell.perform(self.action("choose_model")))
        self._views = self._view_tabs() if controller.VIEWS else None
        self._guide, self._status, self._footer = Pane("guide"), Pane("status"), ActionFooter()
        self._small, self._warnings = Pane("small"), Pane("warnings")
        self._was_drawn = False

    @property
    def shell(self) -> Shell:
        return app_of(self)

    @property
    def is_tall(self) -> bool:
        return self.app.size.height >= _TALL

    def on_screen_resume(self, event: events.ScreenResume) -> None:
        """Hastens the first frame: new widgets need no second styling, and are not sent empty."""
        if not self._was_drawn:
            event.refresh_styles = False
            if self.field.size:
                self.draw()

    def action(self, name: str) -> Action[Any]:
        return next(each for each in self.actions if each.name == name)

    def compose(self) -> ComposeResult:
        yield self._small
        yield Horizontal(self._screen_tabs(), self._model, id="header")
        if self._views:
            keys = " ".join(key_label(self.action(n)) for n in ("previous_view", "next_view"))
            yield Horizontal(self._views, Static(literal(f"{keys} views")), id="subheader")
        with Horizontal(id="body"):
            yield from self.compose_body()
        yield from (self._guide, self._warnings)
        yield from self.compose_tray()
        yield from (self.field, self._status, self._footer, self.command_line.list)

    def compose_tray(self) -> ComposeResult:
        """Yields the widgets that sit just above the field."""
        return ()

    def compose_body(self) -> ComposeResult:
        raise NotImplementedError

    def draw_body(self) -> None:
        raise NotImplementedError

    def figures(self) -> list[str]:
        """Returns the figures for the right of the status line."""
        return []

    def reveal(self, shown: dict[Widget, bool]) -> None:
        """Shows or hides widgets, and moves the focus off a hidden one."""
        for widget, is_shown in shown.items():
            widget.display = is_shown
        if self.focused is None or not self.focused.display:
            self.set_focus(next(each for each in (self.field, *shown) if each.display))

    def adapt(self, action: Action[Any]) -> Action[Any]:
        """Returns what an action means just now, for a pane that hides what it works on."""
        return action

    def focus_field(self) -> None:
        if self.field.display and self.is_mounted:
            self.set_focus(self.field)

    def available(self) -> list[Action[Any]]:
        """Returns the actions for the focused pane. A terminal that is too small has no panes."""
        pane = self.focused.id if self.focused and not self.has_class("small") else None
        return [each for each in self.actions if not each.panes or pane in each.panes.split()]

    def submit(self) -> None:
        self.command_line.submit()

    def draw(self) -> None:
        self._was_drawn = True
        self.command_line.take_offer()
        width, height = self.app.size
        is_small = width < SMALLEST[0] or height < SMALLEST[1]
        self.set_class(is_small, "small")
        if is_small:
            told = (
                f"lmtui needs {SMALLEST[0]}×{SMALLEST[1]}, and this terminal is {width}×{height}."
            )
            self._small.paint(paragraph(told, width, "warn"))
            return
        self.draw_body()
        facts = self._draw_model()
        if self._views:
            self._views.active = tab_of(self.controller.view).name
        guide = self.context.guide
        self._fill(self._guide, paragraph(guide, width - 2, "accent") if guide else [])
        self._fill(self._warnings, self._warning_lines(width - 2)[:4])
        self._fill(self._status, self._status_lines(facts, width - 2)[:4])
        self._footer.show(self.hinted(), width)
        self.command_line.draw()

    def _fill(self, pane: Pane, lines: list[Line]) -> None:
        pane.styles.height = len(lines)
        pane.paint(lines)

    def _screen_tabs(self) -> TabRow:
        tabs = []
        for tab, title in SCREENS.items():
            action = self.action(tab)
            key = f"{key_label(action)} " if action.keys else ""
            label = Content.assemble((key, "not bold"), title)
            tabs.append(ActionTab(tab.name, label, partial(self.shell.perform, action)))
        return TabRow("tabs", tabs, list(SCREENS).index(self.NAME))

    def _view_tabs(self) -> TabRow:
        own = self.controller
        tabs = [ActionTab(v.name, literal(v), partial(own.open_view, v)) for v in own.VIEWS]
        return TabRow("views", tabs)

    def _describe_model(self) -> tuple[str, list[str]]:
        engine, options = self.context.engine, self.context.engine.options
        if engine.state == "ready" and engine.info:
            return engine.info.short_name, [engine.info.engine, engine.info.device]
        name = Path(options.model).name
        if options.revision:
            name += f"@{options.revision}"
        if options.adapter:
            name += f"+{Path(options.adapter).name}"
        return name, [engine.state]

    def _draw_model(self) -> list[str]:
        """Draws the model's name, and returns the facts about it that found no room."""
        (name, facts), label = self._describe_model(), self.context.serving.label
        if (width := self._model.size.width - length(label)) < _SHORTEST_NAME:
            self._model.paint([[(" " * (width + 1), ""), *label]] if width >= -1 else [])
            return [*(text.strip() for text, _ in label if width < -1), name, *facts[:1]]
        left_over: list[str] = []
        while facts and cell_len(" · ".join([name, *facts])) > width:
            left_over.insert(0, facts.pop())
        base = re.split("[@+]", name)[0]
        tail = name[len(base) :]
        name = fit(fit(base, max(width - len(tail), 8)).rstrip() + tail, width).rstrip()
        line = [(name, "title"), ("".join(f" · {fact}" for fact in facts), "dim")]
        self._model.paint([[(" " * (width - length(line)), ""), *label, *line]])
        return [fact for fact in left_over if fact != "cpu"]

    def _warning_lines(self, width: int) -> list[Line]:
        lines = paragraph(self.context.unsaved, width, "bad") if self.context.unsaved else []
        for text in reversed(self.context.warnings):
            lines += paragraph(text, width, "warn")
        return lines

    def _status_lines(self, facts: list[str], width: int) -> list[Line]:
        engine, (text, role) = self.context.engine, self.context.message
        figures = [*self.shell.llama.figures, *facts, *self.figures()]
        process = engine.process if engine.state == "ready" else None
        if self.context.shows_stats and process and process.memory:
            figures.append(file_size(process.memory))
        left: Line = [(text, role)]
        if progress := self.controller.progress or self.context.progress:
            told = " · ".join(filter(None, (progress.label, progress.amount)))
            left, figures = [(told, "")], []
            if progress.total:
                left[:0] = [(bar(progress.done / progress.total, 12), "bar tile"), (" ", "")]
        elif engine.problem and text in ("", engine.problem):
            again, other = map(self.context.app.key_of, ("free", "choose_model"))
            left = [(f"{engine.problem} {again} loads it again; {other} chooses another.", "bad")]
        elif self.controller.work.is_running and engine.process and engine.process.has_queue:
            left = [("Another screen is using the model too. Jobs run in turn.", "warn")]
        elif not text:
            left = [(self.controller.state or (engine.info.note if engine.info else ""), "dim")]
        while figures and length(left) + len(" · ".join(figures)) + 2 > width:
            figures.pop()
        if not figures:
            return wrap(left, width)
        right = " · ".join(figures)
        return [[*left, (right.rjust(width - length(left)), "dim")]]

    def hinted(self) -> list[Action[Any]]:
        """Returns the actions that the footer offers."""
        steps = _TOUR_HINTS.items() if self.context.guide else ()
        return [self.action(name)._replace(hint=hint) for name, hint in steps] + [
            each
            for each in self.available()
            if each.hint and each.keys and each.when(self)
            if not each.views or self.controller.view in each.views
        ]
