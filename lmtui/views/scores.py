"""Perplexities and comparisons."""

import math
from collections.abc import Sequence

from lmtui.analysis.results import Comparison, Continuation, Pair, Score
from lmtui.decoding.events import Token
from lmtui.fewshot.titles import model_titles
from lmtui.progress import file_size
from lmtui.text.figures import bar, percent, sparkline
from lmtui.text.visible import token_label
from lmtui.views.lines import Line, Span, fit, grid, paragraph
from lmtui.views.plot import Axes, Series, plot


def totals(score: Score, width: int) -> list[Line]:
    rows = [
        (("perplexity", "dim"), (f"{score.perplexity:,.3f}", "title")),
        (("bits per byte", "dim"), f"{score.bits_per_byte:.4f}"),
        (("scored tokens", "dim"), f"{score.scored_tokens:,}"),
    ]
    return grid(("", ">"), rows, width) + paragraph(score.summary, width)


def surprising(score: Score, width: int) -> list[Line]:
    rows = [
        (token_label(t.piece), percent(math.exp(t.logprob or 0)), f"{t.rank:,}", f"{t.index:,}")
        for t in score.surprising
    ]
    return grid(("most surprising", ">p", ">rank", ">at"), rows, width)


def contrast(texts: Sequence[Continuation], width: int, height: int = 20) -> list[Line]:
    lines = paragraph(f"Each token's probability, after: {texts[0].opening}", width)
    lines = lines[:2] if height > 17 else lines[:1]
    levels = min(max((height - 2) // 4 - 2, 1), 4)
    stretch = max(1, width // max(len(texts[0].p), 1))
    for number, each in enumerate(texts):
        figures = f" · perplexity {each.perplexity:.1f} · repeated 4-grams {each.repetition:.0%}"
        if height >= 30:
            lines.append([])
        lines.append([(each.source, f"title series{number}"), (figures, "dim")])
        for level in reversed(range(levels)):
            heights = (p * levels - level for p in each.p[:width])
            cells = (sparkline([h], 1) if h > 0 or not level else " " for h in heights)
            lines.append([("".join(cell * stretch for cell in cells), f"series{number}")])
        lines.append([(fit(each.text.strip(), width), "")])
    return lines


def comparison(result: Comparison, width: int) -> list[Line]:
    lines = [line for each in result.mismatches for line in paragraph(f"! {each}", width, "warn")]
    if result.mean_kl is not None:
        figures = [
            (("mean KL, nats", "dim"), (f"{result.mean_kl:.3g}", "title")),
            (("median · 99th", "dim"), f"{result.median_kl:.2g} · {result.p99_kl:.2g}"),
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
    return lines + grid(("", *titles), rows, width) + paragraph(result.first.summary, width)


def side_titles(result: Comparison) -> list[str]:
    """Two models of one short name, such as runA/final and runB/final, get their folders."""
    models = (result.first.model, result.second.model)
    titles = model_titles(models)
    return [f"{titles[m].replace(f' {m.engine}', '')} · {m.engine} · {m.device}" for m in models]


def pairs(some: Sequence[Pair], own: int, width: int) -> list[Line]:
    room = max((width - 26) // 2, 1)
    lines: list[Line] = [[(f"{'A':>17}{'B':>{room + 7}}", "dim")]]
    for each in some:
        line = [(fit(token_label(each.text.encode()), 11), "title" if each.id == own else "")]
        for p, role in ((each.first, "series0"), (each.second, "series1")):
            line += [(f"{percent(p):>6} ", ""), (bar(p, room), role)]
        lines.append(line)
    return lines


def free_text(tokens: Sequence[Token], divergence: int | None) -> list[Span]:
    """One side's text: dim as far as both sides agree, and marked where they part."""
    spans = []
    for at, token in enumerate(tokens):
        if at == divergence:
            spans.append((token.text, "cursor"))
        elif divergence is not None and at < divergence:
            spans.append((token.text, "dim"))
        else:
            spans.append((token.text, ""))
    return spans


def ladder_table(rungs: Sequence[Comparison], width: int) -> list[Line]:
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
    return grid(header, rows, width)


def ladder_plot(rungs: Sequence[Comparison], width: int, height: int) -> list[Line]:
    points = [(r.second.bits_per_weight, math.log10(max(r.mean_kl or 0, 1e-7))) for r in rungs]
    axes = Axes(x="{:.1f}".format, y=lambda y: f"{10**y:.0e}")
    return plot([Series("mean KL against bits per weight", sorted(points))], width, height, axes)
