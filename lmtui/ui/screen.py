"""What every screen has: the tabs above, and the field, status line and keys below."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, cast

from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.screen import Screen
from textual.widget import Widget

from lmtui.progress import file_size
from lmtui.text.figures import bar
from lmtui.ui.actions import Action, Tab
from lmtui.ui.controller import Controller
from lmtui.ui.keymap import SCREENS, key_label
from lmtui.ui.shared import Shared
from lmtui.ui.widgets.field import Field
from lmtui.ui.widgets.pane import Pane
from lmtui.views.lines import Line, fit, length, paragraph, wrap

if TYPE_CHECKING:
    from lmtui.ui.app import Lmtui

SMALLEST = (60, 20)


class BaseScreen(Screen[None]):
    AUTO_FOCUS = "#field"
    NAME: ClassVar[Tab]
    # What the tables of actions use is declared, since mypy reads them before any `__init__`.
    controller: Controller[Any]
    field: Field

    def __init__(
        self, shared: Shared, controller: Controller[Any], actions: Sequence[Action[Any]]
    ) -> None:
        super().__init__(id=self.NAME)
        self.shared, self.controller, self.actions = shared, controller, actions
        self.field = Field(self._enter, controller.edited)
        self._tabs, self._views = Pane("tabs", self._click_tab), Pane("views", self._click_view)
        self._guide, self._status, self._keys = Pane("guide"), Pane("status"), Pane("keys")
        self._small, self._warnings = Pane("small"), Pane("warnings")
        self._views.display = bool(controller.VIEWS)

    @property
    def shell(self) -> "Lmtui":
        return cast("Lmtui", self.app)

    def compose(self) -> ComposeResult:
        yield from (self._small, self._tabs, self._views)
        with Horizontal(id="body"):
            yield from self.compose_body()
        yield from (self._guide, self._warnings)
        yield from self.compose_tray()
        yield from (self.field, self._status, self._keys)

    def compose_tray(self) -> ComposeResult:
        """Widgets that sit just above the field."""
        return ()

    def compose_body(self) -> ComposeResult:
        raise NotImplementedError

    def draw_body(self) -> None:
        raise NotImplementedError

    def figures(self) -> list[str]:
        """For the right of the status line."""
        return []

    def reveal(self, shown: dict[Widget, bool]) -> None:
        """The focus never stays on what is hidden."""
        for widget, is_shown in shown.items():
            widget.display = is_shown
        if self.focused is None or not self.focused.display:
            self.set_focus(next(each for each in (self.field, *shown) if each.display))

    def focus_field(self) -> None:
        if self.field.display:
            self.set_focus(self.field)

    def available(self) -> list[Action[Any]]:
        pane = self.focused.id if self.focused else None
        return [each for each in self.actions if not each.panes or pane in each.panes.split()]

    def take_offer(self) -> None:
        if (text := self.controller.take_offer(self.field.text)) is not None:
            self.field.put(text)

    def submit(self) -> None:
        if self.controller.submit(self.field.text):
            self.field.put("")

    def draw(self) -> None:
        self.take_offer()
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
        self._tabs.paint([self._header(width)])
        self._views.paint([self._view_tabs(width)])
        guide = self.shared.guide
        self._fill(self._guide, paragraph(guide, width - 2, "accent") if guide else [])
        self._fill(self._warnings, self._warning_lines(width - 2)[:4])
        self._fill(self._status, self._status_lines(width - 2)[:4])
        self._keys.paint([self._footer(width - 1)])

    def _enter(self, text: str) -> None:
        """Enter reaches the field only where it is not the key that sends."""
        if any(each.name == "send" for each in self.actions):
            self.field.break_line()

    def _fill(self, pane: Pane, lines: list[Line]) -> None:
        pane.styles.height = len(lines)
        pane.paint(lines)

    def _header(self, width: int) -> Line:
        line = [
            (f" {title} ", "cursor" if name == self.NAME else "dim")
            for name, title in SCREENS.items()
        ]
        engine = self.shared.engine
        if engine.state == "ready" and engine.info:
            name, rest = engine.info.short_name, f" · {engine.info.engine} · {engine.info.device}"
        else:
            name, rest = Path(engine.options.model).name, f" · {engine.state}"
        room = width - length(line) - 2
        name = fit(name, max(room - len(rest), 12)).rstrip()
        model = [(name, "title"), (fit(rest, room - len(name)).rstrip(), "dim")]
        return [*line, (" " * (room + 1 - length(model)), ""), *model]

    def _view_tabs(self, width: int) -> Line:
        own = self.controller
        line = [
            (f" {name} ", "accent title tile" if name == own.view else "dim") for name in own.VIEWS
        ]
        keys = " ".join(map(self.shared.front.key_of, ("previous_view", "next_view")))
        return [*line, (f"{keys} views".rjust(width - length(line) - 1), "dim")]

    def _warning_lines(self, width: int) -> list[Line]:
        lines = paragraph(self.shared.unsaved, width, "bad") if self.shared.unsaved else []
        for text in reversed(self.shared.warnings):
            lines += paragraph(text, width, "warn")
        return lines

    def _status_lines(self, width: int) -> list[Line]:
        engine, (text, role) = self.shared.engine, self.shared.message
        figures = self.figures()
        if engine.state == "ready" and engine.process and engine.process.memory:
            figures.append(file_size(engine.process.memory))
        left: Line = [(text, role)]
        if progress := self.controller.progress or self.shared.progress:
            told = " · ".join(filter(None, (progress.label, progress.amount)))
            left, figures = [(told, "")], []
            if progress.total:
                left[:0] = [(bar(progress.done / progress.total, 12), "bar tile"), (" ", "")]
        elif engine.problem and text in ("", engine.problem):
            again, other = map(self.shared.front.key_of, ("free", "choose_model"))
            left = [(f"{engine.problem} {again} loads it again; {other} chooses another.", "bad")]
        elif self.controller.work.is_running and engine.process and engine.process.has_queue:
            left = [("Another screen is using the model too. Jobs run in turn.", "warn")]
        elif not text:
            left = [(self.controller.state or (engine.info.note if engine.info else ""), "dim")]
        right = " · ".join(figures)
        if length(left) + len(right) + 2 > width:
            return wrap(left, width)
        return [[*left, (right.rjust(width - length(left)), "dim")]]

    def _footer(self, width: int) -> Line:
        hinted = [each for each in self.available() if each.hint and each.keys]
        hinted = [each for each in hinted if each.when(self)]
        hinted = [each for each in hinted if not each.views or self.controller.view in each.views]
        pairs = [[(f" {key_label(each)}", "accent"), (f" {each.hint} ", "dim")] for each in hinted]
        while sum(map(length, pairs)) > width and len(pairs) > 2:
            del pairs[-3]  # the palette and the help stay
        return [span for pair in pairs for span in pair]

    def _click_tab(self, x: int, y: int) -> None:
        if title := _under(x, list(SCREENS.values())):
            name = next(name for name in SCREENS if SCREENS[name] == title)
            self.shared.front.act(lambda: self.shared.front.go_to(name))

    def _click_view(self, x: int, y: int) -> None:
        if view := _under(x, self.controller.VIEWS):
            self.controller.open_view(view)


def _under(x: int, titles: Sequence[Any]) -> Any:
    for title in titles:
        if (x := x - len(title) - 2) < 0:
            return title
    return None
