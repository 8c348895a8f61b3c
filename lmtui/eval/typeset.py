"""Tables as Markdown, LaTeX and HTML. All that they are given stays text."""

import html
import re
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

from lmtui.text.visible import prose
from lmtui.util.overwriting import TABLE_MARKS

_LATEX_MARK, _MARKDOWN_MARK = TABLE_MARKS
_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
}


class TextTable(NamedTuple):
    """A table's text."""

    header: list[list[str]]
    """Each column's title, from its outermost level. Neighbours may share the outer ones."""
    rows: list[list[str]]
    names: int
    """How many of the first columns hold names. The rest hold figures."""
    foot: Sequence[str] = ()
    comments: Sequence[str] = ()
    """Sentences before the foot, which LaTeX does not print."""

    @property
    def titles(self) -> list[str]:
        return [", ".join(levels) for levels in self.header]


def latex(sheet: TextTable) -> str:
    def escaped(text: str) -> str:
        return _one_line(text).translate(str.maketrans(_LATEX))

    def line(cells: Sequence[str]) -> str:
        return " & ".join(cells) + r" \\"

    depth, header = max(map(len, sheet.header)), []
    padded = [[""] * (depth - len(levels)) + levels for levels in sheet.header]
    for level in range(1, depth):
        cells, rules, start = [], [], 1
        for outer, columns in groupby(levels[:level] for levels in padded):
            span = len(list(columns))
            cells.append(rf"\multicolumn{{{span}}}{{c}}{{{escaped(outer[-1])}}}")
            rules += [rf"\cmidrule(lr){{{start}-{start + span - 1}}}"] if outer[-1] else []
            start += span
        header += [line(cells), " ".join(rules)]
    header.append(line([escaped(levels[-1]) for levels in padded]))
    alignment = "l" * sheet.names + "r" * (len(sheet.header) - sheet.names)
    lines = [
        f"{_LATEX_MARK}. It needs \\usepackage{{booktabs}}.",
        rf"\begin{{tabular}}{{{alignment}}}",
        *(r"\toprule", *header, r"\midrule"),
        *(line(list(map(escaped, row))) for row in sheet.rows),
        *(r"\bottomrule", r"\end{tabular}"),
        *(f"% {escaped(each)}" for each in sheet.comments),
        *(rf"\par{{\footnotesize {escaped(e).replace('--', '-{}-')}\par}}" for e in sheet.foot),
    ]
    return "\n".join(lines) + "\n"


def markdown(sheet: TextTable) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", _one_line(text))

    header, *rows = [f"| {' | '.join(map(escaped, row))} |" for row in (sheet.titles, *sheet.rows)]
    rule = "|" + "---|" * sheet.names + "--:|" * (len(sheet.header) - sheet.names)
    sentences = map(escaped, [*sheet.comments, *sheet.foot])
    return "\n\n".join([_MARKDOWN_MARK, "\n".join([header, rule, *rows]), *sentences]) + "\n"


def as_html(sheet: TextTable) -> str:
    def line(row: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(each)}</{tag}>" for each in row) + "</tr>"

    rows = "".join([line(sheet.titles, "th"), *(line(row, "td") for row in sheet.rows)])
    paragraphs = "".join(f"<p>{html.escape(each)}</p>" for each in (*sheet.comments, *sheet.foot))
    return f"<table>{rows}</table>{paragraphs}"


WRITERS: dict[str, Callable[[TextTable], str]] = {
    "latex": latex,
    "markdown": markdown,
    "html": as_html,
}


def _one_line(text: str) -> str:
    return " ".join(prose(text).split())
