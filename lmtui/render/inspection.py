"""What the Inspect views and their commands show."""

import re
from collections.abc import Sequence
from itertools import combinations, islice
from pathlib import Path

from rich.cells import cell_len

from lmtui.interpret.anatomy import PUBLISHED, Anatomy
from lmtui.interpret.lens import Lens, LensRow
from lmtui.interpret.masks import Filled
from lmtui.interpret.tokens import Split
from lmtui.interpret.vectors import Neighbours, Similarity
from lmtui.render.bars import guesses
from lmtui.render.display import Table
from lmtui.render.lines import Line, Span, beside, fit, grid, paragraph, wrap
from lmtui.render.plot import Axes, Series, plot
from lmtui.render.scale import shade
from lmtui.text.figures import axis_for, bar, count, millions, percent
from lmtui.text.visible import token_label
from lmtui.util.progress import file_size

_MOST_PIECES = 2000
_GUESS = 17


def label(text: str) -> str:
    return token_label(text.encode())


def splits(some: Sequence[Split], width: int, with_bytes: bool = False) -> list[Line]:
    lines: list[Line] = []
    for split in some:
        facts = joined(Path(split.source).name, count(len(split.pieces), "token"))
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
    title = joined(Path(found.model).name, " + ".join(map(label, found.pieces)), found.engine)
    return [[(fit(title, width), "title")], *grid(("token", ">cosine", ""), rows, width)]


def sentences(found: Similarity, width: int) -> list[Line]:
    """Draws the key to the letters in `similarity`."""
    lines = []
    for at, sentence in enumerate(found.sentences):
        parts = re.split(f"({re.escape(found.word)})", fit(sentence, width - 3), flags=re.I)
        spans = [(part, "accent title" if n % 2 else "") for n, part in enumerate(parts)]
        lines.append([(fit(_letter(at), 3), "title"), *spans])
    return lines


def _letter(at: int) -> str:
    return chr(ord("A") + at) if at < 26 else str(at + 1)


def similarity(found: Similarity, layer: int, width: int, height: int) -> list[Line]:
    layer = min(layer, len(found.layers) - 1)
    names = [_letter(at) for at in range(len(found.cosine))]
    rows: list[list[Span]] = []
    for at, row in enumerate(found.layers[layer][1:], 1):  # the other half mirrors this one
        cells = [(f"{value:.4f}", shade(value**2, value < 0)) for value in row[:at]]
        rows.append([(names[at], "title"), *cells, *(("", "") for _ in names[at + 1 :])])
    if not rows:
        return paragraph("Give a second sentence, to compare the word's vectors in the two.", width)
    series = [
        Series(f"{names[a]}–{names[b]}", [(at, m[a][b]) for at, m in enumerate(found.layers)])
        for a, b in islice(combinations(range(len(names)), 2), 6)
    ]
    return [
        [(fit(joined(Path(found.model).name, f"layer {layer}", found.engine), width), "title")],
        *grid(("", *(f">{name}" for name in names[:-1])), rows, width),
        *plot(series, width, height, Axes("layer {:g}".format, "{:.2f}".format, mark=layer)),
    ]


def lens(found: Lens, width: int) -> list[Line]:
    header, rows, _ = lens_table(found, width)
    return paragraph(lens_summary(found), width, "") + grid(header, rows, width)


def lens_summary(found: Lens) -> str:
    answer = label(found.answer)
    if found.first_leads is None:
        return f"{answer} leads in no layer ({found.engine})."
    return f"The answer, {answer}, first leads at layer {found.first_leads} ({found.engine})."


def lens_table(found: Lens, width: int) -> Table:
    shown = min(max(1, min(5, (width - 40) // (_GUESS + 2))), len(found.rows[0].candidates))
    header = ["layer", ">its rank", ">its chance", "", "likeliest", *("" for _ in range(shown - 1))]
    return Table(header, [_lens_row(found, row, shown) for row in found.rows], len(found.rows) - 1)


def lens_context(found: Lens, width: int) -> list[Line]:
    """Draws the tokens around the one that the lens predicts from."""
    spans = [
        (text, "cursor" if at == found.position else "") for at, text in enumerate(found.tokens)
    ]
    return wrap(spans[max(found.position - 12, 0) : found.position + 12], width)[:3]


def _lens_row(found: Lens, row: LensRow, shown: int) -> list[Span | str]:
    layer = str(row.layer) if row.layer else "input"
    if row.layer == found.first_leads:
        layer += " ▸"
    cells: list[Span | str] = [
        (layer, "dim"),
        f"{row.answer_rank:,}",
        percent(row.answer_p),
        (bar(row.answer_p, 8), "bar"),
    ]
    for each in row.candidates[:shown]:
        role = "title" if each.text == found.answer else ""
        text = f"{fit(label(each.text), _GUESS - 7)} {percent(each.p):>6}"
        cells.append((text, f"{shade(each.p)} {role}".strip()))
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
    axis = axis_for(
        max(each.p for mask in found.masks for each in (*mask.candidates, *(mask.causal or ())))
    )
    for number, mask in enumerate(found.masks, 1):
        title = f"[{number}] {Path(found.model).name}"
        if mask.hidden:
            title = f"[{number}] was {label(mask.hidden.text)}: {percent(mask.hidden.p)}"
        marked = mask.hidden.id if mask.hidden else None
        sides = [
            [
                [(fit(title, half - 2), "title")],
                *guesses(mask.candidates[:top], half - 2, marked, axis),
            ]
        ]
        if mask.causal:
            title = fit(f"{causal}, from the left only", half - 2)
            sides.append([[(title, "title")], *guesses(mask.causal[:top], half - 2, axis=axis)])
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


def joined(*parts: str) -> str:
    return " · ".join(filter(None, parts))
