"""A heat map with a row for each layer, and a column for each head or position."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from rich.cells import cell_len

from lmtui.render.lines import Line, Span, fit, flat, grid
from lmtui.render.scale import shade
from lmtui.text.figures import bar

Place = tuple[int, int]
"""A row and a column, from 0."""

MARGIN = 3
_FIGURE = 5
"""The narrowest cell that holds a figure. A narrower one holds its tenths of the scale."""
_FAINT = 0.02


class LayerMap(NamedTuple):
    title: str
    meaning: str
    layers: Sequence[str]
    columns: Sequence[str]
    values: Sequence[Sequence[float | None]]
    """None is still to come. A layer with no attention has no values."""
    figure: Callable[[float], str]
    name: Callable[[Place], str]
    scale: float
    """The size at which the colour is full."""
    off: Collection[Place] = ()
    rounding: float = 0.0
    """A value below this may be the engine's rounding, so it is neither coloured nor ranked."""
    margins: Sequence[Sequence[float]] | None = None
    """For means: how far each one's interval reaches. The same holds for one that reaches zero."""

    def is_effect(self, place: Place) -> bool:
        value = self.values[place[0]][place[1]]
        if value is None or abs(value) < self.rounding:
            return False
        return self.margins is None or abs(value) > self.margins[place[0]][place[1]]

    def reading(self, place: Place) -> str:
        """Returns a cell's figure, with its margin if it has one."""
        if (value := self.values[place[0]][place[1]]) is None:
            return "…"
        margin = self.margins[place[0]][place[1]] if self.margins else math.inf
        reach = f" ±{self.figure(margin).lstrip('+')}" if margin < math.inf else ""
        return self.figure(value) + reach

    def cell_width(self, width: int) -> int:
        widest = min(max(6, 1 + max(map(cell_len, self.columns))), 9)
        return max(2, min(widest, (width - MARGIN) // len(self.columns)))

    def nearest(self, place: Place, direction: int = 1) -> Place:
        """A place that has a cell. A layer with none is stepped over, in this direction."""
        rows = [row for row, values in enumerate(self.values) if values]
        onward = [row for row in rows if (row - place[0]) * direction >= 0]
        row = min(onward or rows, key=lambda each: abs(each - place[0]))
        return row, max(0, min(place[1], len(self.values[row]) - 1))

    def strongest(self) -> list[tuple[Place, float]]:
        cells = [
            ((row, column), value)
            for row, values in enumerate(self.values)
            for column, value in enumerate(values)
            if value is not None and self.is_effect((row, column))
        ]
        return sorted(cells, key=lambda cell: -abs(cell[1]))


def draw(
    found: LayerMap, cell: int, rows: range, columns: range, cursor: Place | None = None
) -> list[Line]:
    """A line of column names, and then these rows."""
    names = (_column_name(found.columns[at], at, cell) for at in columns)
    lines = [[(" " * MARGIN + "".join(names), "dim")]]
    for row in rows:
        role = "title" if cursor and cursor[0] == row else "dim"
        line = [(f"{found.layers[row]:>{MARGIN - 1}} ".rjust(MARGIN)[:MARGIN], role)]
        if not found.values[row]:
            line.append((" no attention", "dim"))
        for column in columns[: max(len(found.values[row]) - columns.start, 0)]:
            line.append(_cell(found, (row, column), cell, (row, column) == cursor))
        lines.append(line)
    return lines


def whole(found: LayerMap, width: int) -> list[Line]:
    """All of it, in several blocks if it is too wide."""
    cell, lines = found.cell_width(width), []
    across, columns = max((width - MARGIN) // cell, 1), range(len(found.columns))
    for start in columns[::across]:
        lines += draw(found, cell, range(len(found.layers)), columns[start : start + across])
    return lines


def legend(found: LayerMap, cell: int) -> str:
    scale = found.figure(found.scale).lstrip("+")
    faint = f"· is under {_FAINT:.0%} of {scale}"
    if found.rounding > _FAINT * found.scale:
        faint = f"· is within rounding, {found.figure(found.rounding).lstrip('+')}"
    if found.margins:
        faint += ", or its interval holds zero"
    return faint if cell >= _FIGURE else f"digits are tenths of {scale}; {faint}"


def ranking(found: LayerMap, count: int, width: int) -> list[Line]:
    room = width - (24 if found.margins else 18)
    rows = [
        (
            found.name(place),
            found.reading(place),
            (bar(abs(value) / found.scale, max(min(room, 20), 3)), _side(value)),
        )
        for place, value in found.strongest()[:count]
    ]
    return grid(("", ">", ""), rows, width)


def _side(value: float) -> str:
    return "bad" if value < 0 else "bar"


def _column_name(name: str, column: int, cell: int) -> str:
    if cell_len(name := flat(name)) < cell:
        return " " * (cell - cell_len(name)) + name
    if name.isdecimal():  # there is room for every other number
        return name[-cell:] if column % 2 else " " * cell
    return " " + fit(name.lstrip("·") or name, cell - 1)


def _cell(found: LayerMap, place: Place, cell: int, is_cursor: bool) -> Span:
    value = found.values[place[0]][place[1]]
    share = abs(value or 0) / found.scale
    if place in found.off:
        text, role = "off" if cell > 3 else "×", "warn"
    elif value is None:
        text, role = "", "dim"
    elif share < _FAINT or not found.is_effect(place):
        text, role = "·", "dim"
    else:
        text, role = found.figure(value), shade(share, value < 0)
        if cell < max(_FIGURE, len(text)):
            text = ("-" if value < 0 else "") + str(min(int(10 * share), 9))
    if is_cursor:
        return (text.rjust(cell) if len(text) == cell else "▸" + text.rjust(cell - 1)), "cursor"
    return text.rjust(cell), role
