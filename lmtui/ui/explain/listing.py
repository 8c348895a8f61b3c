"""The pane that lists the rows of a result while it fills in, such as an attribution's sources."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from textual import events

from lmtui.render import explanations
from lmtui.render.lines import Line, fit, paragraph
from lmtui.result import Result
from lmtui.text.figures import bar
from lmtui.ui.explain.attribution import AttributionRun
from lmtui.ui.widgets.pane import Pane

_PROGRESS_CELLS = 16
_MARK_WIDTH = 2


class Listing(NamedTuple):
    """Rows to choose from, under a heading that does not scroll."""

    heading: list[Line]
    rows: list[Line]


class HasChoice(Protocol):
    """State that holds the index of the chosen row."""

    chosen: int


class ListingPane(Pane, can_focus=True):
    """Rows under a heading. The chosen one gets a mark, as reversing it would invert its bar."""

    def __init__(self, id: str) -> None:
        super().__init__(id, self._click)
        self._chooser: HasChoice | None = None
        self._built: tuple[object, Listing] = (None, Listing([], []))
        self._top = self._room = self._first_row = 0

    @property
    def listing(self) -> Listing:
        return self._built[1]

    def show_attribution(self, attribution: AttributionRun) -> None:
        level = attribution.level
        key = (level.options, level.result, attribution.problem, attribution.work.is_running)
        self.show(level, key, lambda width: _attribution_listing(attribution, width))

    def show(self, chooser: HasChoice, key: object, build: Callable[[int], Listing]) -> None:
        """Draws a listing. `build` is called only when `key` has changed."""
        width, height = self.size
        if self._built[0] != (key, width):
            self._built = ((key, width), build(max(width - _MARK_WIDTH, 20)))
        self._chooser, (heading, rows) = chooser, self.listing
        heading = heading[: max(height - min(len(rows), 3), 1)]
        self._room = room = max(height - len(heading), 1)
        self._first_row = len(heading)
        chosen = min(chooser.chosen, len(rows) - 1)
        self._top = max(min(self._top, chosen, len(rows) - room), chosen - room + 1, 0)
        lines: list[Line] = [[(" " * _MARK_WIDTH, ""), *line] for line in heading]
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


def _attribution_listing(attribution: AttributionRun, width: int) -> Listing:
    level, result = attribution.level, attribution.level.result
    heading: list[Line] = []
    if within := level.options.within:
        inside = within.where if within.unit == "part" else within.text
        heading.append([("Inside ", "dim"), (fit(inside, width - 7), "")])
    if attribution.problem:
        return Listing(heading + paragraph(attribution.problem, width, "bad"), [])
    if result is None:
        return Listing([*heading, progress_line("Reading the prompt", 0, 0, True)], [])
    if result.is_final:
        heading += paragraph(explanations.odds(result), width)
        heading += explanations.verdict(result, width)
    else:
        is_running = attribution.work.is_running
        heading.append(
            progress_line("Taking sources out", result.masks, result.total_masks, is_running)
        )
    return Listing(
        heading + warning_lines(result, width), explanations.sources(result, level.rows, width)
    )


def warning_lines(result: Result, width: int) -> list[Line]:
    return [line for each in result.warnings for line in paragraph(f"! {each}", width, "warn")]


def progress_line(label: str, done: int, total: int, is_running: bool) -> Line:
    if not is_running:
        return [(f"Stopped at {done} of {total}, so these figures are unfinished.", "warn")]
    if not total:
        return [(f"{label}…", "dim")]
    filled = bar(done / total, _PROGRESS_CELLS)
    return [(f"{label} ", "dim"), (filled, "bar"), (f" {done} of {total}", "dim")]
