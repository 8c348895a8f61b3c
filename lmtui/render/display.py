"""What a view of results shows: lines, perhaps a table, and the places that can be clicked."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lmtui.render.lines import Cell, Line


class Table(NamedTuple):
    header: Sequence[str]
    """As for `grid`: a title that starts with > aligns its column right."""
    rows: Sequence[Sequence[Cell]]
    start: int = 0
    """The row that the cursor begins on."""


class ClickTarget(NamedTuple):
    row: int
    columns: range
    choose: Callable[[], None]


class Display(NamedTuple):
    lines: Sequence[Line] = ()
    table: Table | None = None
    after: Sequence[Line] = ()
    """Lines under the table."""
    targets: Sequence[ClickTarget] = ()
    """Among `lines`."""

    def under(self, lines: Sequence[Line]) -> "Display":
        targets = [each._replace(row=each.row + len(lines)) for each in self.targets]
        return self._replace(lines=[*lines, *self.lines], targets=targets)


class Contents(NamedTuple):
    """A board's titles, and the arguments of its `show`."""

    title: str
    subtitle: str
    subject: object
    key: object
    build: Callable[[int, int], Display]
