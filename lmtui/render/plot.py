"""A line plot in Braille dots, with error bars. Each series has a marker as well as a colour."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from lmtui.render.lines import Line, wrap

_MARKERS = "●◆▲■○◇△□▼▽+x*#@%&"  # more than there are colours, so that no two series look alike
_COLOURS = 6
_BLANK = 0x2800
_DOTS = ((0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80))
"""The bit of each dot of a Braille cell, by row and column."""
_MARGIN = 7
_MARKER_GAP = 6


class Series(NamedTuple):
    name: str
    points: Sequence[tuple[float, float]]
    errors: Sequence[float] = ()


class Axes(NamedTuple):
    x: Callable[[float], str] = "{:g}".format
    y: Callable[[float], str] = "{:.3g}".format
    span: tuple[float, float] | None = None
    rule: tuple[str, float] | None = None
    """A named level, such as a baseline."""
    bars: str = ""
    """What the error bars are."""
    mark: float | None = None
    """A place on the x axis that is pointed out."""


def plot(series: Sequence[Series], width: int, height: int, axes: Axes) -> list[Line]:
    xs = sorted({x for each in series for x, _ in each.points})
    if not xs:
        return []
    low, high = axes.span or _span(series, axes)
    columns, rows = max(width - _MARGIN - 1, 8), max(height, 3)
    cells = [[(" ", "")] * columns for _ in range(rows)]

    def place(x: float, y: float) -> tuple[int, int]:
        """Returns a point's place in dots, two across a cell and four down."""
        across = (x - xs[0]) / (xs[-1] - xs[0]) if len(xs) > 1 else 0.5
        down = min(max((high - y) / (high - low), 0), 1)
        return round(across * (2 * columns - 1)), round(down * (4 * rows - 1))

    if axes.mark is not None:
        for marks in cells:
            marks[place(axes.mark, low)[0] // 2] = ("┊", "dim")
    if axes.rule:
        cells[place(xs[0], axes.rule[1])[1] // 4] = [("╌", "dim")] * columns
    for number, each in enumerate(series):
        for start, end in pairwise(place(*point) for point in each.points):
            _connect(cells, start, end, _role(number))
    for number, each in enumerate(series):
        for (x, y), error in zip(each.points, each.errors, strict=False):
            (column, top), (_, bottom) = place(x, y + error), place(x, y - error)
            bar = dict.fromkeys(range(top // 4, bottom // 4), "│")
            for row, mark in (bar | {bottom // 4: "┴"} | {top // 4: "┬"}).items():
                cells[row][column // 2] = (mark, _role(number))
    for number, each in enumerate(series):
        # Markers on crowded points would hide the line. Each series skips different ones.
        skip = 1 if each.errors else math.ceil(len(each.points) * _MARKER_GAP / columns) or 1
        for column, row in (place(*point) for point in each.points[number % skip :: skip]):
            cells[row // 4][column // 2] = (_marker(number), _role(number))
    ticks = {0: high, rows - 1: low}
    if rows % 2:
        ticks[rows // 2] = (high + low) / 2
    lines: list[Line] = []
    for row, marks in enumerate(cells):
        tick = f"{axes.y(ticks[row]):>{_MARGIN - 1}} ┤" if row in ticks else " " * _MARGIN + "│"
        lines.append([(tick, "dim"), *marks])
    scale = ""
    for x in xs if len(xs) <= 12 else (xs[0], xs[-1]):
        text = axes.x(x)
        left = min(max(place(x, low)[0] // 2 - len(text) // 2, 0), columns - len(text))
        if not scale or left > len(scale):
            scale = scale.ljust(left) + text
    lines.append([(" " * (_MARGIN + 1) + scale, "dim")])
    return lines + _legend(series, axes, width)


def _legend(series: Sequence[Series], axes: Axes, width: int) -> list[Line]:
    entries = [
        (f"{_marker(number)}\xa0{each.name}  ", _role(number))
        for number, each in enumerate(series)
        if each.name
    ]
    if axes.rule:
        entries.append((f"╌\xa0{axes.rule[0]}  ", "dim"))
    if axes.bars:
        entries.append((f"┬\xa0{axes.bars}", "dim"))
    return wrap(entries, width) if entries else []


def _marker(number: int) -> str:
    return _MARKERS[number % len(_MARKERS)]


def _role(number: int) -> str:
    return f"series{number % _COLOURS}"


def _span(series: Sequence[Series], axes: Axes) -> tuple[float, float]:
    values = [axes.rule[1]] if axes.rule else []
    for each in series:
        for (_, y), error in zip(each.points, each.errors or [0] * len(each.points), strict=True):
            values += [y - error, y + error]
    low, high = min(values), max(values)
    return (low - 0.05, high + 0.05) if math.isclose(low, high) else (low, high)


def _connect(cells: list[Line], start: tuple[int, int], end: tuple[int, int], role: str) -> None:
    steps = max(abs(end[0] - start[0]), abs(end[1] - start[1]), 1)
    for step in range(steps + 1):
        x, y = (round(a + (b - a) * step / steps) for a, b in zip(start, end, strict=True))
        drawn = ord(cells[y // 4][x // 2][0]) - _BLANK
        bits = drawn if 0 <= drawn < 256 else 0
        cells[y // 4][x // 2] = (chr(_BLANK + (bits | _DOTS[y % 4][x % 2])), role)


def _in_ascii(bits: int) -> str:
    """Returns the character that stands about as high as a Braille cell's dots."""
    rows = [row for row, (left, right) in enumerate(_DOTS) if bits & (left | right)]
    if not rows:
        return " "
    if rows[-1] - rows[0] > 1:
        return ":"
    return "'--."[round(sum(rows) / len(rows))]


ASCII_FORMS = {chr(_BLANK + bits): _in_ascii(bits) for bits in range(256)}
