"""The Attention view: a heat map for each model, in which a click picks a token, layer or head."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from lmtui.interpret.attention import Attention
from lmtui.render import attention as views
from lmtui.render.display import ClickTarget, Display
from lmtui.render.lines import Line, beside, fit
from lmtui.ui.inspect.controller import InspectController

_ROOM_FOR_NUMBERS = 22
_NAME = 6


def attention(own: InspectController, width: int, height: int) -> Display:
    first: Attention = own.found[0]
    lines: Sequence[Line] = []
    targets: list[ClickTarget] = []
    if height >= _ROOM_FOR_NUMBERS:
        heads = range(1, first.heads + 1)
        for numbers in (
            _numbers("layer", first.attending, first.layer, own.choose_layer, width),
            _numbers("head", heads, first.head, own.choose_head, width),
        ):
            lines, _, _, more = numbers.under(lines)
            targets += more
        lines = [*lines, []]
    legend = views.legend(width)
    lines, half = [*lines, *legend], width // len(own.found)
    columns = [_column(own, each, half - 2, height - len(lines)) for each in own.found]
    both = Display(beside([each.lines for each in columns], half), targets=columns[0].targets)
    both = both.under(lines)
    return both._replace(targets=[*targets, *both.targets])


def _numbers(
    name: str, numbers: Sequence[int], chosen: int, choose: Callable[[int], None], width: int
) -> Display:
    across = (width - _NAME) // 4
    lines: list[Line] = []
    targets = []
    for at, number in enumerate(numbers):
        row, column = divmod(at, across)
        if not column:
            lines.append([(fit("" if row else name, _NAME), "dim")])
        lines[row].append((f"{number:>3} ", "cursor" if number == chosen else ""))
        left = _NAME + 4 * column
        targets.append(ClickTarget(row, range(left, left + 4), partial(choose, number)))
    return Display(lines, targets=targets)


def _column(own: InspectController, found: Attention, width: int, height: int) -> Display:
    direction = "left" if found.causal else "both ways"
    title = [[(fit(f"{Path(found.model).name}: looks {direction}", width), "title")]]
    title += views.layers_without_attention(found, width)
    if own.detail:
        return _overview(own, found, width, height - len(title)).under(title)
    cursor = min(own.cursor, len(own.found[0].tokens) - 1)
    if found is not own.found[0]:
        cursor = found.place_of(own.found[0].tokens[: cursor + 1])
    shaded = views.attended_text(found, cursor, width)[-max(height // 5, 2) :]
    room = max(height - len(shaded) - len(title), 3)
    lines = views.heat_map(found, cursor, width, room)
    targets = [
        ClickTarget(row, range(width), partial(own.choose_token, token))
        for row, token in enumerate(views.rows_in_view(found, cursor, room), 1)
    ]
    if len(lines) < room:
        lines.append([])
    lines += shaded
    longest = max(len(each.tokens) for each in own.found)  # so that the thumbnails are level
    lines += [[] for _ in range(min(longest + 4, height - len(title)) - len(lines))]
    if (left := height - len(title) - len(lines)) >= 10:
        heads = _overview(own, found, width, left - 1).under([*lines, []])
        lines, targets = list(heads.lines), [*targets, *heads.targets]
    return Display(lines, targets=targets).under(title)


def _overview(own: InspectController, found: Attention, width: int, height: int) -> Display:
    cell = 2 if len(views.overview(found, width, 2)) <= height else 1
    across, size = views.heads_across(width, cell), views.thumbnail_width(cell)
    tall, targets = len(found.overview[0]) + 1, []
    for at in range(found.heads):
        top, left = at // across * tall, at % across * size
        choose = partial(own.choose_head, at + 1)
        targets += [ClickTarget(top + row, range(left, left + size), choose) for row in range(tall)]
    return Display(views.overview(found, width, cell), targets=targets)
