"""The pane that lists an answer's sources, or its groups of samples."""

from collections.abc import Callable
from typing import Protocol

from textual import events

from lmtui.render import explanations
from lmtui.render.lines import Line, fit
from lmtui.result import Result
from lmtui.sessions.branch import join
from lmtui.ui.explain import drawing
from lmtui.ui.explain.drawing import Listing
from lmtui.ui.explain.inquirer import Samples, Sources
from lmtui.ui.explain.weighing import AttributionRun
from lmtui.ui.widgets.pane import Pane

_MARK = 2
_BORDER = 2
_FEWEST_ROWS = 5


class Chooser(Protocol):
    chosen: int


class ListingPane(Pane, can_focus=True):
    """The chosen row has a mark, since a reversed row would turn its bar inside out."""

    def __init__(self, id: str) -> None:
        super().__init__(id, self._click)
        self._chooser: Chooser | None = None
        self._built: tuple[object, Listing] = (None, Listing([], []))
        self._top = self._room = self._first_row = 0

    @property
    def listing(self) -> Listing:
        return self._built[1]

    def show_weighing(self, weighing: AttributionRun) -> None:
        level = weighing.level
        key = (level.options, level.result, weighing.problem, weighing.work.is_running)
        self.show(level, key, lambda width: drawing.sources(weighing, width))

    def show(self, chooser: Chooser, key: object, build: Callable[[int], Listing]) -> None:
        """`build` is called only when `key` has changed."""
        width, height = self.size
        if self._built[0] != (key, width):
            self._built = ((key, width), build(max(width - _MARK, 20)))
        self._chooser, (heading, rows) = chooser, self.listing
        heading = heading[: max(height - min(len(rows), 3), 1)]
        self._room = room = max(height - len(heading), 1)
        self._first_row = len(heading)
        chosen = min(chooser.chosen, len(rows) - 1)
        self._top = max(min(self._top, chosen, len(rows) - room), chosen - room + 1, 0)
        lines: list[Line] = [[(" " * _MARK, ""), *line] for line in heading]
        for at, row in enumerate(rows[self._top : self._top + room], self._top):
            if at == chosen:
                lines.append([("▸ ", "accent"), *((text, f"{role} title") for text, role in row)])
            else:
                is_last_shown = at == self._top + room - 1 and at < len(rows) - 1
                lines.append([("↓ " if is_last_shown else "  ", "dim"), *row])
        self.paint(lines)

    def on_key(self, event: events.Key) -> None:
        count = len(self.listing.rows)
        steps = {"up": -1, "down": 1, "pageup": -self._room, "pagedown": self._room}
        steps |= {"home": -count, "end": count}
        if event.key in steps:
            event.stop()
            self._move(steps[event.key])

    def on_mouse_scroll_down(self) -> None:
        self._move(1)

    def on_mouse_scroll_up(self) -> None:
        self._move(-1)

    def _move(self, rows: int) -> None:
        if chooser := self._chooser:
            chooser.chosen = max(0, min(chooser.chosen + rows, len(self.listing.rows) - 1))
            self.changed()

    def _click(self, x: int, y: int) -> None:
        if self._chooser and y >= self._first_row:
            self._move(self._top + y - self._first_row - self._chooser.chosen)


class InquiryPane(ListingPane):
    DEFAULT_CSS = """
    InquiryPane {
        display: none;
        padding: 0 1 0 0;
        border: round $border-blurred;
        border-title-color: $foreground;
        border-subtitle-color: $text-muted;
    }
    InquiryPane:focus { border: round $border; border-title-color: $border; }
    """

    def __init__(self) -> None:
        super().__init__("inquiry")

    def draw(self, shown: Sources | Samples) -> None:
        if isinstance(shown, Sources):
            result = shown.weighing.level.result
            text = fit(join(shown.explained).strip() or "∎", self.size.width - 24).rstrip()
            facts = [shown.under.summary]
            facts += [explanations.method(result), _engine(result)] if result else []
            self.entitle(f"Where “{text}” came from", " · ".join(filter(None, facts)))
            self.show_weighing(shown.weighing)
        else:
            facts = [shown.job.request.intervention.summary]
            if shown.result:
                facts += [explanations.sampling(shown.result), _engine(shown.result)]
            self.entitle("How sure is it?", " · ".join(filter(None, facts)))
            state = (shown.result, shown.job.samples, shown.work.is_running)
            self.show(shown, state, lambda width: drawing.groups(*state, width))
        wanted = max(sum(map(len, self.listing)), _FEWEST_ROWS) + _BORDER
        self.styles.height = min(wanted, (self.app.size.height - 4) // 2)


def _engine(result: Result) -> str:
    """The header names the model."""
    return result.provenance.models[0].engine
