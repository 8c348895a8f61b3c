"""Attention weights as heat maps."""

from pathlib import Path

from lmtui.interpret.attention import Attention
from lmtui.render.inspection import joined, label
from lmtui.render.lines import Line, Span, beside, fit, paragraph, wrap
from lmtui.render.scale import shade, swatch

_ROW_LABEL = 10
_WIDEST_CELL = 7
_LEAST_IN_DIGITS = 0.0051
_THUMBNAIL = 8
_STOPS = (0.01, 0.1, 0.25, 0.5, 1.0)


def title(found: Attention, width: int) -> list[Line]:
    place = f"layer {found.layer} of {found.layers}, head {found.head} of {found.heads}"
    told = joined(Path(found.model).name, place, found.engine)
    return paragraph(told, width, "title") + layers_without_attention(found, width)


def layers_without_attention(found: Attention, width: int) -> list[Line]:
    """Names a hybrid model's layers that have no attention."""
    if len(found.attending) == found.layers:
        return []
    layers = ", ".join(map(str, found.attending))
    return paragraph(f"Layers with attention: {layers}. The others have none.", width, "dim")


def rows_in_view(found: Attention, cursor: int | None, height: int) -> range:
    """Returns the tokens that `heat_map` has a row for, under its row of titles."""
    size = len(found.tokens)
    top = max(0, min((cursor or 0) - height // 2, size - height + 1))
    return range(top, min(size, top + height - 1))


def heat_map(found: Attention, cursor: int | None, width: int, height: int) -> list[Line]:
    """Draws the part of the map around the cursor's row."""
    size, names = len(found.tokens), [label(text) for text in found.tokens]
    margin = min(max(map(len, names)), _ROW_LABEL)
    if width - margin - 1 < 3 * size <= width - 6:
        margin = width - 1 - 3 * size  # digits are worth more than the ends of long tokens
    cell = max(1, min(_WIDEST_CELL, (width - margin - 1) // size))
    columns = (width - margin - 1) // cell
    left = max(0, min((cursor or 0) - columns * 3 // 4, size - columns))
    heads = (name.lstrip("·")[: max(cell - 1, 1)] for name in names[left : left + columns])
    lines = [[(" " * (margin + 1) + "".join(fit(n.center(cell), cell) for n in heads), "dim")]]
    for row in rows_in_view(found, cursor, height):
        line = [(fit(names[row], margin), "cursor" if row == cursor else ""), (" ", "")]
        lines.append(line + [_cell(w, cell) for w in found.weights[row][left : left + columns]])
    return lines


def heads_across(width: int, cell: int) -> int:
    return max(1, (width + 2) // thumbnail_width(cell))


def thumbnail_width(cell: int) -> int:
    return _THUMBNAIL * cell + 2


def overview(found: Attention, width: int, cell: int = 1) -> list[Line]:
    """Draws a thumbnail of each head of the layer."""
    blocks = [
        [
            [(f"head {head}", "cursor" if head == found.head else "dim")],
            *([swatch(weight, cell) for weight in row] for row in rows),
        ]
        for head, rows in enumerate(found.overview, 1)
    ]
    across = heads_across(width, cell)
    groups = (blocks[at : at + across] for at in range(0, len(blocks), across))
    return [line for group in groups for line in beside(group, thumbnail_width(cell))]


def attended_text(found: Attention, cursor: int, width: int) -> list[Line]:
    """Draws the text up to a little past the cursor, shaded by the cursor's row."""
    spans = [
        (
            f" {text}".replace(" ##", "") if found.wordpiece else text,
            "cursor underline" if at == cursor else shade(weight),
        )
        for at, (text, weight) in enumerate(zip(found.tokens, found.weights[cursor], strict=True))
    ]
    return wrap(spans[: cursor + 12], width)


def legend(width: int) -> list[Line]:
    stops = [span for stop in _STOPS for span in (swatch(stop, 2), (f"{stop:.0%} ", "dim"))]
    return wrap(
        [("% of a row's attention: ", "dim"), *stops, ("·\xa0blank\xa0is\xa00", "dim")], width
    )


def _cell(weight: float, width: int) -> Span:
    if width < 3 or weight < _LEAST_IN_DIGITS:
        return swatch(weight, width)
    return f"{100 * weight:.0f}".rjust(2).center(width), shade(weight)
