"""What the Heads and Patching views show: a map around its cursor, and the strongest cells."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

from lmtui.interpret.heads import Heads
from lmtui.interpret.patching import Patching
from lmtui.render import layer_map
from lmtui.render.circuits import Measure, PatchedBy, difference
from lmtui.render.display import ClickTarget, Display
from lmtui.render.layer_map import MARGIN, LayerMap, Place
from lmtui.render.lines import Line, beside, fit, length, paragraph, plain
from lmtui.ui.inspect.circuits import Circuits
from lmtui.ui.inspect.controller import InspectController

Kind = TypeVar("Kind", Measure, PatchedBy)
_RANKING = 28
"""The width that it needs, to stand beside the map."""


def title(own: InspectController) -> str:
    return plain([difference(own.found[0])])


def display(own: InspectController, width: int, height: int) -> Display:
    found: Heads | Patching = own.found[0]
    circuits, shown = own.circuits, own.circuits.map
    if isinstance(found, Heads):
        tabs, targets = _tabs(Measure, circuits.measure, circuits.show_measure)
    else:
        tabs, targets = _tabs(PatchedBy, circuits.by, circuits.patch_by)
    if shown is None:
        assert isinstance(found, Heads)
        return Display([tabs, [], *paragraph(found.declined, width, "warn")], targets=targets)
    cursor = circuits.cursor_on(shown)
    top = [
        [
            *tabs,
            (
                fit(_reading(shown, cursor).rjust(width - length(tabs)), width - length(tabs)),
                "title",
            ),
        ]
    ]
    if height > len(shown.layers) + 5:
        top.append([])
    body = _map(circuits, shown, cursor, width, height - len(top)).under(top)
    return body._replace(targets=[*targets, *body.targets])


def _tabs(
    kinds: Iterable[Kind], chosen: Kind, choose: Callable[[Kind], None]
) -> tuple[Line, list[ClickTarget]]:
    line: Line = []
    targets = []
    for kind in kinds:
        start = length(line)
        line += [(kind.value, "accent title tile" if kind is chosen else "dim"), ("  ", "")]
        targets.append(ClickTarget(0, range(start, length(line)), partial(choose, kind)))
    return line, targets


def _reading(shown: LayerMap, cursor: Place) -> str:
    value = shown.values[cursor[0]][cursor[1]]
    told = "…" if value is None else shown.figure(value)
    return f"{shown.name(cursor)}: {'off' if cursor in shown.off else told}"


def _map(circuits: Circuits, shown: LayerMap, cursor: Place, width: int, height: int) -> Display:
    cell = shown.cell_width(width)
    rows = _window(len(shown.layers), height - 1, cursor[0])
    columns = _window(len(shown.columns), (width - MARGIN) // cell, cursor[1])
    lines = layer_map.draw(shown, cell, rows, columns, cursor)
    targets = [
        ClickTarget(y, range(x, x + cell), partial(circuits.choose, (row, column)))
        for y, row in enumerate(rows, 1)
        for x, column in zip(range(MARGIN, width, cell), columns, strict=False)
    ]
    note = paragraph(f"{shown.meaning} Rows are layers; {layer_map.legend(shown, cell)}.", width)
    left = MARGIN + cell * len(columns) + 4
    if width - left >= _RANKING:
        ranked = layer_map.ranking(shown, len(rows), width - left)
        lines = beside([lines, [[("Strongest", "dim")], *ranked]], left)
        targets += [
            ClickTarget(y, range(left, width), partial(circuits.choose, place))
            for y, (place, _) in enumerate(shown.strongest()[: len(ranked)], 1)
        ]
    if len(lines) + len(note) < height:
        lines += [[], *note]
    return Display(lines, targets=targets)


def _window(size: int, room: int, cursor: int) -> range:
    room = max(min(room, size), 1)
    start = max(0, min(cursor - room // 2, size - room))
    return range(start, start + room)
