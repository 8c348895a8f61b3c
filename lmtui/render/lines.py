"""A line is pieces of text, each with a role. Whoever draws it chooses each role's colours."""

import re
from collections.abc import Iterable, Sequence

from rich.cells import cell_len, chop_cells, set_cell_size

from lmtui.text.visible import prose

Span = tuple[str, str]
Line = list[Span]
Cell = Sequence[str]
"""A text, or a span."""


def flat(text: str) -> str:
    """Puts outside text on one line, with nothing in it that a terminal would obey."""
    return prose(text).replace("\n", "↵").replace("\t", "⇥")


def fit(text: str, width: int) -> str:
    """Cuts or pads a text to exactly `width` cells."""
    text, width = flat(text[: 4 * width + 8]), max(width, 1)
    if cell_len(text) > width:
        return set_cell_size(text, width - 1) + "…"
    return set_cell_size(text, width)


def length(line: Line) -> int:
    return sum(cell_len(text) for text, _ in line)


def plain(lines: Iterable[Line]) -> str:
    return "\n".join("".join(text for text, _ in line).rstrip() for line in lines)


def highlighted(line: Line, first: int, last: int | None) -> Line:
    """Returns a line with a range of its characters selected. None is its end."""
    marked, done = [], 0
    for text, role in line:
        left = max(first - done, 0)
        right = len(text) if last is None else max(last - done, left)
        marked += [(text[:left], role), (text[left:right], "cursor"), (text[right:], role)]
        done += len(text)
    return marked


def wrap(spans: Iterable[Span], width: int) -> list[Line]:
    lines: list[Line] = [[]]
    used, width = 0, max(width, 2)
    for text, role in spans:
        for word in re.findall(r"\n| +|[^ \n]+", prose(text).replace("\t", "    ")):
            for part in chop_cells(word, width) if word != "\n" else [""]:
                if not part or used + cell_len(part) > width:
                    lines.append([])
                    used = 0
                    if not part.strip():
                        continue
                lines[-1].append((part, role))
                used += cell_len(part)
    return lines


def paragraph(text: str, width: int, role: str = "dim") -> list[Line]:
    return wrap([(text, role)], width)


def grid(header: Sequence[str], rows: Iterable[Sequence[Cell]], width: int) -> list[Line]:
    """Draws a table. A title that starts with > aligns its column right. The widest column gives
    way first."""
    table = [[(title.removeprefix(">"), "dim") for title in header]]
    for row in rows:
        cells = [(cell, "") if isinstance(cell, str) else cell for cell in row]
        table.append([(flat(text[: 4 * width]), role) for text, role in cells])
    sizes = [max(cell_len(row[at][0]) for row in table) for at in range(len(header))]
    gap = 2 if sum(sizes) + 2 * (len(sizes) - 1) <= width else 1
    while sum(sizes) + gap * (len(sizes) - 1) > width and max(sizes) > 3:
        sizes[sizes.index(max(sizes))] -= 1
    lines = []
    for spans in table if any(title.strip(">") for title in header) else table[1:]:
        line: Line = []
        for title, (text, role), size in zip(header, spans, sizes, strict=True):
            if title.startswith(">"):
                text = " " * (size - cell_len(text)) + text
            line += [(fit(text, size) if size else "", role), (" " * gap, "")]
        lines.append(line[:-1])
    return lines


def beside(columns: Sequence[Sequence[Line]], width: int) -> list[Line]:
    """Blocks side by side, each `width` cells wide with its margin."""
    lines: list[Line] = [[] for _ in range(max(map(len, columns), default=0))]
    for number, column in enumerate(columns):
        for line, own in zip(lines, column, strict=False):
            line += [(" " * (number * width - length(line)), ""), *own]
    return lines
