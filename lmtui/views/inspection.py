"""What the Inspect views and their commands show."""

from collections.abc import Sequence
from itertools import combinations, islice
from pathlib import Path

from rich.cells import cell_len

from lmtui.inspection.results import (
    PUBLISHED,
    Anatomy,
    Attention,
    Filled,
    Lens,
    LensRow,
    Neighbours,
    Similarity,
    Split,
)
from lmtui.progress import file_size
from lmtui.text.figures import bar, count, millions, percent
from lmtui.text.visible import token_label
from lmtui.views.bars import guesses
from lmtui.views.lines import Line, Span, beside, fit, grid, paragraph, wrap
from lmtui.views.plot import Axes, Series, plot

WEIGHT_STEPS = (0.03, 0.1, 0.3, 0.6)
_SHADES = "·░▒▓█"
_MOST_PIECES = 2000
_ROW_LABEL = 10


def label(text: str) -> str:
    return token_label(text.encode())


def splits(some: Sequence[Split], width: int, with_bytes: bool = False) -> list[Line]:
    lines: list[Line] = []
    for split in some:
        facts = _joined(Path(split.source).name, count(len(split.pieces), "token"))
        lines.append([(split.method, "title"), (f" · {facts}", "dim")])
        rows: list[Line] = []
        used = width
        for piece in split.pieces[:_MOST_PIECES]:
            cells = [token_label(bytes.fromhex(piece.hex))]
            if piece.id is not None:
                cells.append(str(piece.id))
                if with_bytes:
                    cells.append(piece.hex)
            size = min(max(map(cell_len, cells)), width - 1)
            if used + size + 1 > width:
                rows, used = [[] for _ in cells], 0
                lines += rows
            for row, cell in zip(rows, cells, strict=True):
                row += [(fit(cell, size), "tile" if row is rows[0] else "dim"), (" ", "")]
            used += size + 1
        if (hidden := len(split.pieces) - _MOST_PIECES) > 0:
            lines.append([(f"and {hidden:,} more", "dim")])
        lines.append([])
    return lines[:-1]


def neighbours(found: Neighbours, width: int) -> list[Line]:
    rows = [
        (label(each.text), f"{each.cosine:.3f}", (bar(each.cosine, max(width // 3, 4)), "bar"))
        for each in found.neighbours
    ]
    title = _joined(Path(found.model).name, " + ".join(map(label, found.pieces)), found.engine)
    return [[(fit(title, width), "title")], *grid(("nearest", ">cosine", ""), rows, width)]


def similarity(found: Similarity, layer: int, width: int, height: int) -> list[Line]:
    layer = min(layer, len(found.layers) - 1)
    names = [chr(ord("A") + at) if at < 26 else str(at + 1) for at in range(len(found.cosine))]
    rows = [
        [
            (name, "dim"),
            *(
                (f"{value:.4f}", "dim" if name == other else "")
                for other, value in zip(names, row, strict=True)
            ),
        ]
        for name, row in zip(names, found.layers[layer], strict=True)
    ]
    series = [
        Series(f"{names[a]}–{names[b]}", [(at, m[a][b]) for at, m in enumerate(found.layers)])
        for a, b in islice(combinations(range(len(names)), 2), 6)
    ]
    return [
        [(fit(_joined(Path(found.model).name, f"layer {layer}", found.engine), width), "title")],
        *grid(("", *(f">{name}" for name in names)), rows, width),
        *plot(series, width, height, Axes(x="layer {:g}".format, y="{:.2f}".format)),
    ]


def weight_level(weight: float) -> int:
    return sum(weight >= step for step in WEIGHT_STEPS)


def attention_title(found: Attention, width: int) -> list[Line]:
    place = f"layer {found.layer} of {found.layers}, head {found.head} of {found.heads}"
    title = _joined(Path(found.model).name, place, found.engine)
    return paragraph(title, width, "title") + layers_without_attention(found, width)


def layers_without_attention(found: Attention, width: int) -> list[Line]:
    """Nothing, unless the model is a hybrid."""
    if len(found.attending) == found.layers:
        return []
    layers = ", ".join(map(str, found.attending))
    return paragraph(f"Layers with attention: {layers}. The others have none.", width, "dim")


def attention_map(found: Attention, cursor: int | None, width: int, height: int) -> list[Line]:
    """The part of the map around the cursor's row. A blank is exactly zero."""
    size = len(found.tokens)
    cell = max(1, min(4, (width - _ROW_LABEL - 1) // size))
    columns = (width - _ROW_LABEL - 1) // cell
    top = max(0, min((cursor or 0) - height // 2, size - height + 1))
    left = max(0, min((cursor or 0) - columns * 3 // 4, size - columns))
    heads = (
        label(text).lstrip("·")[: max(cell - 1, 1)] for text in found.tokens[left : left + columns]
    )
    lines = [[(" " * (_ROW_LABEL + 1) + "".join(fit(text, cell) for text in heads), "dim")]]
    for row in range(top, min(size, top + height - 1)):
        role = "cursor" if row == cursor else ""
        line = [(fit(label(found.tokens[row]), _ROW_LABEL), role), (" ", "")]
        lines.append(line + [_shade(w, cell) for w in found.weights[row][left : left + columns]])
    return lines


def attention_overview(found: Attention, width: int) -> list[Line]:
    blocks = [
        [
            [(f"head {head}", "cursor" if head == found.head else "dim")],
            *([_shade(weight, 1) for weight in row] for row in rows),
        ]
        for head, rows in enumerate(found.overview, 1)
    ]
    across = max(1, (width + 2) // 10)
    groups = (blocks[at : at + across] for at in range(0, len(blocks), across))
    return [line for group in groups for line in beside(group, 10)]


def attended_text(found: Attention, cursor: int, width: int) -> list[Line]:
    """The text up to a little past the cursor, shaded by the cursor's row."""
    spans = [
        (
            f" {text}".replace(" ##", "") if found.wordpiece else text,
            "cursor" if at == cursor else f"heat{weight_level(weight)}",
        )
        for at, (text, weight) in enumerate(zip(found.tokens, found.weights[cursor], strict=True))
    ]
    return wrap(spans[: cursor + 12], width)


def attention_legend() -> Line:
    steps = (f" {shade}≥{step:.0%}" for shade, step in zip(_SHADES[1:], WEIGHT_STEPS, strict=True))
    return [("blank 0 ·>0" + "".join(steps), "dim")]


def lens(found: Lens, width: int, height: int = 1000) -> list[Line]:
    """The last layer comes first, if they do not all fit."""
    shown = min(max(1, min(5, (width - 30) // 20)), len(found.rows[0].candidates))
    rows = [_lens_row(found, row, shown) for row in found.rows]
    if len(rows) > height:
        rows.reverse()
    header = ["layer", ">rank", f">{label(found.answer)[:10]}", "", "likeliest"]
    header += ["" for _ in range(shown - 1)]
    told = f"The answer, {label(found.answer)}, first leads at layer {found.first_leads}"
    return paragraph(f"{told} ({found.engine}).", width, "") + grid(header, rows, width)


def lens_context(found: Lens, width: int) -> list[Line]:
    """The tokens around the one that the lens predicts from."""
    spans = [
        (text, "cursor" if at == found.position else "") for at, text in enumerate(found.tokens)
    ]
    return wrap(spans[max(found.position - 12, 0) : found.position + 12], width)[:3]


def _lens_row(found: Lens, row: LensRow, shown: int) -> list[Span | str]:
    layer = str(row.layer) if row.layer else "in"
    if row.layer == found.first_leads:
        layer += " ▸"
    cells: list[Span | str] = [
        (layer, "dim"),
        f"{row.answer_rank:,}",
        percent(row.answer_p),
        (bar(row.answer_p, 8), "bar"),
    ]
    for each in row.candidates[:shown]:
        role = "good" if each.text == found.answer else ""
        cells.append((f"{label(each.text)[:12]} {percent(each.p)}", role))
    return cells


def filled(found: Filled, causal: str, width: int, top: int = 10) -> list[Line]:
    spans: list[Span] = []
    for number, mask in enumerate(found.masks, 1):
        spans += [(mask.before, ""), (f"[{number}]", "tile")]
    lines = wrap([*spans, (found.after, "")], width)
    if found.accuracy is not None:
        told = (
            f"The top guess is right for {found.accuracy:.0%} of {count(len(found.masks), 'mask')}."
        )
        lines += paragraph(told, width, "accent")
    columns = 2 if found.masks[0].causal else 1
    half = min(width // columns, 56)
    for number, mask in enumerate(found.masks, 1):
        title = f"[{number}] {Path(found.model).name}"
        if mask.hidden:
            title = f"[{number}] was {label(mask.hidden.text)}: {percent(mask.hidden.p)}"
        marked = mask.hidden.id if mask.hidden else None
        sides = [
            [[(fit(title, half - 2), "title")], *guesses(mask.candidates[:top], half - 2, marked)]
        ]
        if mask.causal:
            title = fit(f"Left side only: {causal}", half - 2)
            sides.append([[(title, "title")], *guesses(mask.causal[:top], half - 2)])
        lines += [[], *beside(sides, half)]
    return lines


def anatomy(found: Anatomy, width: int) -> list[Line]:
    shapes = [
        [
            (text, "title" if each is found else "")
            for text in (
                Path(each.model).name,
                str(each.layers),
                f"{each.width:,}",
                str(each.heads),
                millions(each.parameters),
            )
        ]
        for each in (found, *PUBLISHED)
    ]
    parts = [
        (
            part,
            f"{size:,}",
            percent(size / found.parameters),
            (bar(size / found.parameters, 24), "bar"),
        )
        for part, size in found.parts.items()
    ]
    cache = (
        f"{file_size(found.kv_bytes_per_token)} a token at 16 bits"
        if found.kv_bytes_per_token
        else "none"
    )
    facts = f"vocabulary {found.vocabulary:,} · context {found.context:,} · KV cache: {cache}"
    return [
        *grid(("model", ">layers", ">width", ">heads", ">parameters"), shapes, width),
        [],
        *grid(("part", ">parameters", ">share", ""), parts, width),
        [],
        *paragraph(facts, width, ""),
    ]


def _shade(weight: float, width: int) -> Span:
    level = weight_level(weight)
    if level:
        return _SHADES[level] * width, "bar"
    mark = _SHADES[0] if weight else " "
    return mark.ljust(width), "dim"


def _joined(*parts: str) -> str:
    return " · ".join(filter(None, parts))
