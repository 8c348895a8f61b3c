"""Markdown, a line at a time, so that a growing text costs only its open block.

markdown-it gives no positions within a line, and reads whole documents. So blocks are found here,
and it reads only inline marks, whose lengths give the positions.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from rich.cells import cell_len

from lmtui.render.highlight import CodeListing
from lmtui.render.runs import Styled, TextRun, Wrapped, ornament, printable, verbatim

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_FENCE = re.compile(r"( *(?:(?:[-*+]|\d{1,9}[.)]) +)?)(`{3,}(?=[^`]*$)|~{3,})\s*([^\s{,:]*)")
_HEADING = re.compile(r" {0,3}(#{1,6}) +(?=\S)")
_RULE = re.compile(r" {0,3}([-*_])(?: *\1){2,} *$")
_ITEM = re.compile(r"( *)([-*+]|\d{1,9}[.)])( +)")
_QUOTE = re.compile(r" {0,3}> ?")
_TABLE_RULE = re.compile(r" *\|[ :|]*-[ :|-]*$")
_PIPE = re.compile(r"(?<!\\)\|")
_MARKS = re.compile(r"[*_`~\\\[]")
_LINK = re.compile(r"\[([^\[\]]+)\](\([^\s()]+\))")
_INLINE_STYLES = {"em": "italic", "strong": "title", "s": "strike"}
_CODE = "series5"
_LONGEST_LINE = 4000
"""A longer one is shown as it is, since it would be parsed again for each new token."""
_MEASURED_ROWS = 60
_NARROWEST_COLUMN = 6


class CodeBlock(NamedTuple):
    language: str
    text: str
    first_line: int


class _Fence(NamedTuple):
    line: int
    indent: int
    marker: str
    language: str

    def is_closed_by(self, text: str) -> bool:
        bare = text.strip()
        is_near = _indent(text) < self.indent + 4
        return is_near and bare.startswith(self.marker) and not bare.strip(self.marker[0])

    def margin(self, text: str) -> int:
        return min(_indent(text), self.indent)


class _Table(NamedTuple):
    line: int


class MarkdownDocument:
    """Renders Markdown. `source` gives a line by its number, or None if it is not Markdown or is
    past the end."""

    def __init__(self, source: Callable[[int], str | None]) -> None:
        self._source = source
        self._open: list[_Fence | _Table | None] = [None]
        """For each line so far, the block that is open before it."""
        self._listings: dict[_Fence, CodeListing] = {}
        self._columns: dict[_Table, list[int]] = {}

    def forget_from(self, line: int) -> int:
        """Notes that the text has changed from this line on. Returns the first that may look
        different."""
        del self._open[line + 1 :]
        self._listings = {key: each for key, each in self._listings.items() if key.line < line}
        self._columns.clear()
        block = self._open_before(line)
        if isinstance(block, _Fence) and block in self._listings:
            return block.line + 1 + self._listings[block].forget_from(line - block.line - 1)
        return line if block is None else block.line

    def styled(self, line: int, text: str, width: int) -> Styled:
        before = self._open_before(line)
        if isinstance(before, _Fence):
            return self._code(before, line, text)
        block = _after(before, line, text)
        if isinstance(block, _Fence):
            label = text.lstrip(" ").replace(block.marker, "", 1).strip()
            return Styled(
                [TextRun(label, 0, len(text), "dim")] if label.isprintable() else [], "╭ "
            )
        if isinstance(block, _Table) and (row := self._table_row(block, line, text, width)):
            return row
        return _prose(text, width)

    def code_blocks(self, lines: int) -> Iterator[CodeBlock]:
        for line in range(lines):
            fence = self._open_before(line + 1)
            if isinstance(fence, _Fence) and fence.line == line:
                body: list[str] = []
                while (text := self._code_line(fence, len(body))) is not None:
                    body.append(text)
                yield CodeBlock(fence.language, "\n".join(body), line)

    def _open_before(self, line: int) -> _Fence | _Table | None:
        for number in range(len(self._open) - 1, line):
            self._open.append(_after(self._open[-1], number, self._source(number)))
        return self._open[line]

    def _code_line(self, fence: _Fence, number: int) -> str | None:
        text = self._source(fence.line + 1 + number)
        if text is None or fence.is_closed_by(text):
            return None
        return text[fence.margin(text) :]

    def _code(self, fence: _Fence, line: int, text: str) -> Styled:
        if fence.is_closed_by(text):
            return Styled([], "╰ ")
        if fence not in self._listings:
            self._listings[fence] = CodeListing(fence.language, partial(self._code_line, fence))
        runs = self._listings[fence].runs(line - fence.line - 1)
        margin = fence.margin(text)
        return Styled(_shifted(runs, margin), "│ ", _indent(text) - margin + 2)

    def _table_row(self, table: _Table, line: int, text: str, width: int) -> Styled | None:
        if table not in self._columns:
            self._columns[table] = self._measure(table)
        sizes, cells = _narrowed(self._columns[table], width), _cells(text)
        if not sizes or len(cells) > len(sizes):
            return None
        if line == table.line + 1:
            return Styled([TextRun("─┼─".join("─" * size for size in sizes), 0, len(text), "dim")])
        if line == table.line:
            cells = [_restyled(cell, "title") for cell in cells]
        cells += [[] for _ in range(len(sizes) - len(cells))]
        wrapped = [Wrapped(Styled(cell), size) for cell, size in zip(cells, sizes, strict=True)]
        runs = []
        for depth in range(max(len(each.rows) for each in wrapped)):
            if depth:
                runs.append(ornament("\n", 0))
            for each, size in zip(wrapped, sizes, strict=True):
                start, end, _ = each.rows[depth] if depth < len(each.rows) else (0, 0, 0)
                runs += each.between(start, end)
                if each is not wrapped[-1]:
                    runs.append(ornament(" " * (size - cell_len(each.text[start:end])) + " │ ", 0))
        return Styled(runs)

    def _measure(self, table: _Table) -> list[int]:
        """Returns the columns' natural widths. None, if no rule follows the first row."""
        if not _TABLE_RULE.match(self._source(table.line + 1) or ""):
            return []
        sizes: dict[int, int] = {}
        for line in (table.line, *range(table.line + 2, table.line + _MEASURED_ROWS)):
            if not _is_table_row(text := self._source(line) or ""):
                break
            for at, cell in enumerate(_cells(text)):
                size = sum(cell_len(run.text) for run in printable(cell))
                sizes[at] = max(sizes.get(at, 2), size)
        return list(sizes.values())


def _after(block: _Fence | _Table | None, line: int, text: str | None) -> _Fence | _Table | None:
    """Returns the block that is open after a line."""
    if text is None:
        return None
    if isinstance(block, _Fence):
        return None if block.is_closed_by(text) else block
    if len(text) < _LONGEST_LINE and (match := _FENCE.match(text)):
        return _Fence(line, len(match[1]), match[2], match[3].lower())
    if _is_table_row(text):
        return block or _Table(line)
    return None


def _is_table_row(text: str) -> bool:
    return len(text) < _LONGEST_LINE and text.lstrip(" ").startswith("|")


def _prose(text: str, width: int) -> Styled:
    if len(text) > _LONGEST_LINE:
        return Styled([verbatim(text)])
    if _RULE.match(text):
        return Styled([TextRun("─" * width, 0, len(text), "dim")])
    start, gutter = 0, ""
    while len(gutter) < width // 3 and (quote := _QUOTE.match(text, start)):
        start, gutter = quote.end(), f"{gutter}▎ "
    if heading := _HEADING.match(text, start):
        style = "title underline" if len(heading[1]) == 1 else "title"
        return Styled(_restyled(_inline_from(text, heading.end()), f"series0 {style}"), gutter)
    if item := _ITEM.match(text, start):
        marker = item[2] if item[2][0].isdigit() else "•"
        lead = verbatim(item[1] + marker + item[3], start, "accent")
        return Styled([lead, *_inline_from(text, item.end())], gutter, len(lead.text))
    indent = _indent(text[start:])
    if indent >= 4:  # it may be code, in which an asterisk is an asterisk
        return Styled([verbatim(text[start:], start)], gutter, indent)
    return Styled(_inline_from(text, start), gutter, indent)


def _cells(text: str) -> list[list[TextRun]]:
    edges = [match.start() for match in _PIPE.finditer(text)]
    if text[edges[-1] + 1 :].strip():
        edges.append(len(text))
    cells = []
    for left, right in pairwise(edges):
        cell = text[left + 1 : right]
        cells.append(_shifted(_inline(cell.strip(" ")), left + 1 + _indent(cell)))
    return cells


def _narrowed(sizes: list[int], width: int) -> list[int]:
    """Narrows the columns. The widest column gives way first. None is left, if there are too many
    to fit."""
    sizes, room = [min(size, width) for size in sizes], width - 3 * (len(sizes) - 1)
    while sizes and sum(sizes) > room:
        if max(sizes) <= _NARROWEST_COLUMN:
            return []
        sizes[sizes.index(max(sizes))] -= 1
    return sizes


def _inline_from(text: str, start: int) -> list[TextRun]:
    return _shifted(_inline(text[start:]), start)


@lru_cache(maxsize=1024)
def _inline(text: str) -> list[TextRun]:
    if not _MARKS.search(text):
        return [verbatim(text)]
    runs: list[TextRun] = []
    at, styles = 0, list[str]()
    for token in _parser().parseInline(text)[0].children or ():
        style, mark, size = " ".join(styles), len(token.markup), len(token.content)
        if token.type == "text":
            runs += _with_links(verbatim(text[at : at + size], at, style))
            at += size
        elif token.type == "text_special":  # a backslash, and what it escapes
            runs.append(verbatim(text[at + mark - size : at + mark], at + mark - size, style))
            at += mark
        elif token.type == "code_inline":
            is_padded = not text.startswith(token.content + token.markup, at + mark)
            mark += is_padded
            runs.append(verbatim(token.content, at + mark, f"{style} {_CODE}"))
            at += size + 2 * mark
        else:
            styles = [*styles, _INLINE_STYLES[token.tag]] if token.nesting > 0 else styles[:-1]
            at += mark
    return runs if at == len(text) else [verbatim(text)]


def _with_links(run: TextRun) -> Iterator[TextRun]:
    """Shows links. A link's address stays in sight, and nothing can be clicked."""
    done = 0
    for match in _LINK.finditer(run.text):
        yield run.cut(done, match.start())
        yield from _restyled([run.cut(*match.span(1))], "accent")
        yield ornament(" ", run.start + match.start(2))
        yield from _restyled([run.cut(*match.span(2))], "dim")
        done = match.end()
    yield run.cut(done, len(run.text))


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    from lmtui.text.marks import keeping_inner_marks

    marks = ["emphasis", "strikethrough", "backticks", "escape"]
    return keeping_inner_marks(MarkdownIt("zero").enable(marks).disable(["normalize", "text_join"]))


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip(" "))


def _shifted(runs: list[TextRun], by: int) -> list[TextRun]:
    return [TextRun(text, start + by, end + by, style) for text, start, end, style in runs]


def _restyled(runs: list[TextRun], style: str) -> list[TextRun]:
    return [run._replace(style=f"{style} {run.style}") for run in runs]
