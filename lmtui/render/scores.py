"""Perplexities and comparisons."""

import math
from collections.abc import Sequence
from itertools import pairwise

from rich.cells import cell_len

from lmtui.comparison.comparison import CandidatePair, ComparedToken, Comparison
from lmtui.comparison.contrast import Continuation
from lmtui.comparison.perplexity import Score, ScoredToken
from lmtui.decoding.events import Token
from lmtui.eval.titles import model_titles
from lmtui.render.display import Table
from lmtui.render.lines import Line, Span, fit, flat, grid, paragraph
from lmtui.render.plot import Axes, Series, plot
from lmtui.text.doubt import bits, doubt
from lmtui.text.figures import bar, percent, sparkline
from lmtui.text.visible import token_label
from lmtui.util.progress import file_size

_SOURCES = 4
"""Room is kept for all of a contrast's texts, so that nothing moves as they arrive."""


def totals(score: Score, width: int) -> list[Line]:
    rows = [
        (("perplexity", "dim"), (f"{score.perplexity:,.3f}", "title")),
        (("bits per byte", "dim"), f"{score.bits_per_byte:.4f}"),
        (("scored tokens", "dim"), f"{score.scored_tokens:,}"),
    ]
    if score.conversations:
        rows.insert(1, (("log-probability", "dim"), f"{score.logprob:,.2f}"))
    return grid(("", ">"), rows, width) + paragraph(score.protocol.summary, width)


def turn_gaps(
    tokens: Sequence[ScoredToken | ComparedToken],
    before: Sequence[ScoredToken | ComparedToken] = (),
) -> list[str]:
    """Returns what goes before each token: a new line, where another turn begins."""
    turns = [(each.conversation, each.turn) for each in [*(before or tokens[:1]), *tokens]]
    return ["" if one == other else "\n" for one, other in pairwise(turns)]


def telling(score: Score) -> list[ScoredToken]:
    """Returns the most surprising tokens, less one that was predicted from the first position.

    With no start token there, that prediction says more about the position than about the text.
    """
    return [t for t in score.surprising if t.index != 1 or not score.protocol.skips_first]


def surprising(score: Score, width: int) -> list[Line]:
    rows = [
        (token_label(t.piece), f"{bits(t.logprob or 0):.1f}", f"{t.rank:,}", f"{t.index:,}")
        for t in telling(score)
    ]
    return grid(("most surprising", ">bits", ">rank", ">token"), rows, width)


def contrast(texts: Sequence[Continuation], width: int, height: int = 1000) -> list[Line]:
    """Draws each token under a bar of its probability, with some of every text at the top."""
    opening = flat(texts[0].opening).strip()
    lines = [[(fit("A bar is the model's probability of the token under it.", width), "dim")]]
    if len(opening) > width - 8:
        opening = f"…{opening[9 - width :]}"
    lines.append([("After: ", "dim"), (opening, "")])
    rows = [_token_rows(each, width) for each in texts]
    room, longest = (height - len(lines)) // _SOURCES - 1, max(map(len, rows))
    has_gaps = room >= 4
    room -= has_gaps
    levels = min(max(room // longest - 1, 1 if room < 6 else 2), 3)
    at_once = max(room // (levels + 1), 1)
    for start in range(0, longest, at_once):
        for number, (each, own) in enumerate(zip(texts, rows, strict=True)):
            if start >= len(own):
                continue
            if has_gaps or (start and not number):
                lines.append([])
            told = f" · perplexity {each.perplexity:.1f} · repetition {each.repetition:.0%}"
            role = f"series{number}"
            lines.append(
                [(each.source, f"title {role}"), (", continued" if start else told, "dim")]
            )
            for row in own[start : start + at_once]:
                lines += [[(_bars(row, level, levels), role)] for level in range(levels)[::-1]]
                lines.append([("".join(word for word, _ in row), "")])
    return lines


def _token_rows(text: Continuation, width: int) -> list[list[tuple[str, float]]]:
    rows: list[list[tuple[str, float]]] = [[]]
    used = 0
    for token, p in zip(text.tokens, text.p, strict=False):
        word = flat(token)
        if not cell_len(word.strip()):  # a space, or part of a character, still needs a bar
            word += "·"
        if cell_len(word) > width:
            word = fit(word, width)
        if used + cell_len(word) > width:
            rows.append([])
            used = 0
        rows[-1].append((word, p))
        used += cell_len(word)
    return rows


def _bars(row: Sequence[tuple[str, float]], level: int, levels: int) -> str:
    """Draws one level of the bars, each as wide as its token less the space before it."""
    cells = []
    for word, p in row:
        height = p * levels - level
        block = sparkline([height], 1) if height > 0 or not level else " "
        cells.append((block * cell_len(word.lstrip())).rjust(cell_len(word)))
    return "".join(cells)


def comparison(result: Comparison, width: int) -> list[Line]:
    lines: list[Line] = []
    if result.mean_kl is not None:
        figures = [
            (("mean KL, nats", "dim"), (f"{result.mean_kl:.3g}", "title")),
            (("median · 99th pct", "dim"), f"{result.median_kl:.2g} · {result.p99_kl:.2g}"),
            (("same top token", "dim"), f"{result.top1_agreement:.1%}"),
        ]
        lines += grid(("", ""), figures, width)
    sides = (result.first, result.second)
    rows = [
        (("perplexity", "dim"), *(f"{side.perplexity:,.2f}" for side in sides)),
        (("bits per byte", "dim"), *(f"{side.bits_per_byte:.4f}" for side in sides)),
        (("tokens/s", "dim"), *(f"{side.decode_tokens_per_s:.1f}" for side in sides)),
        (("weights", "dim"), *(file_size(side.weight_bytes) for side in sides)),
    ]
    titles = (f">{name} {side.model.precision}" for name, side in zip("AB", sides, strict=True))
    return (
        lines + grid(("", *titles), rows, width) + paragraph(result.first.protocol.summary, width)
    )


def side_titles(result: Comparison) -> list[str]:
    """Returns the sides' titles.

    Two models of one short name, such as runA/final and runB/final, get their folders.
    """
    models = (result.first.model, result.second.model)
    titles = model_titles(models)
    return [f"{titles[m].replace(f' {m.engine}', '')} · {m.engine} · {m.device}" for m in models]


def pairs(some: Sequence[CandidatePair], own: int, width: int) -> list[Line]:
    room = max((width - 26) // 2, 1)
    lines: list[Line] = [[(f"{'A':>17}{'B':>{room + 7}}", "dim")]]
    for each in some:
        line = [(fit(token_label(each.text.encode()), 11), "title" if each.id == own else "")]
        for p, role in ((each.first, "series0"), (each.second, "series1")):
            line += [(f"{percent(p):>6} ", ""), (bar(p, room), role)]
        lines.append(line)
    return lines


def free_text(tokens: Sequence[Token], divergence: int | None) -> list[Span]:
    """Shades one side's text: dim as far as both sides agree, and marked where they part."""
    spans = []
    for at, token in enumerate(tokens):
        if at == divergence:
            spans.append((token.text, "cursor"))
        elif divergence is not None and at < divergence:
            spans.append((token.text, f"dim heat{doubt(token.logprob)}"))
        else:
            spans.append((token.text, f"heat{doubt(token.logprob)}"))
    return spans


def ladder_table(rungs: Sequence[Comparison]) -> Table:
    rows = [
        (
            rung.second.model.precision,
            f"{rung.second.bits_per_weight:.2f}",
            file_size(rung.second.weight_bytes),
            f"{rung.second.decode_tokens_per_s:.1f}",
            f"{rung.mean_kl or 0:.3g}",
            f"{rung.top1_agreement or 0:.1%}",
            f"{rung.second.perplexity:,.2f}",
        )
        for rung in rungs
    ]
    header = ("quant", ">bits/weight", ">size", ">tokens/s", ">mean KL", ">same top", ">perplexity")
    return Table(header, rows)


def comparison_table(rows: Sequence[Comparison], width: int, start: int = 0) -> Table:
    """Lays out comparisons of any models. Where room is short, the names outlast the sizes."""
    has_one_first = len({each.first.model.summary for each in rows}) == 1
    header = ["B" if has_one_first else "A → B", *ladder_table([]).header[1:]]
    cells: list[list[str]] = []
    for each, figures in zip(rows, ladder_table(rows).rows, strict=True):
        first, second = each.first.model, each.second.model
        is_one_model = first.name == second.name and first.short_name == second.short_name
        name = second.precision if is_one_model else f"{second.short_name} {second.precision}"
        if not has_one_first:
            name = f"{first.short_name} {first.precision} → {name}"
        if second.applied:
            name += f" [{second.applied}]"
        cells.append([name, *map(str, figures[1:])])
        if each.mean_kl is None:  # with another vocabulary, only bits per byte compare
            cells[-1][4:] = ["—", "—", "—"]
    if any(each.mean_kl is None for each in rows):
        header.append(">bits/byte")
        for each, row in zip(rows, cells, strict=True):
            row.append(f"{each.second.bits_per_byte:.4f}")
    while True:
        sizes = [max(map(cell_len, column)) + 2 for column in zip(header, *cells, strict=True)]
        if sum(sizes) <= width or header[1] == ">mean KL":
            break
        for row in (header, *cells):
            del row[1]
    room = max(width - sum(sizes[1:]) - 2, 6)
    return Table(header, [[fit(row[0], room).rstrip(), *row[1:]] for row in cells], start)


def ladder_plot(rungs: Sequence[Comparison], width: int, height: int) -> list[Line]:
    points = [(r.second.bits_per_weight, math.log10(max(r.mean_kl or 0, 1e-7))) for r in rungs]
    axes = Axes(x="{:.1f}".format, y=lambda y: f"{10**y:.0e}")
    return plot(
        [Series("mean KL (lower is closer), against bits per weight", sorted(points))],
        width,
        height,
        axes,
    )
