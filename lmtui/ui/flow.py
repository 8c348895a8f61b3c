"""Tokens as running text. Only the lines that are looked at are rendered and wrapped."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from rich.cells import cell_len

from lmtui.render.lines import Line
from lmtui.render.markdown import CodeBlock, MarkdownDocument
from lmtui.render.runs import Styled, TextRun, Wrapped, inserted, ornament, verbatim
from lmtui.text.visible import prose

_KEPT_LINES = 400
_NOTE = "warn italic"


class Kind(Enum):
    PLAIN = auto()
    MARKDOWN = auto()
    FOLDED = auto()
    """A token with no text, which the cursor steps over."""
    END = auto()
    """The end token, whose last character is a mark that is never copied."""


class FlowPosition(NamedTuple):
    """A line of the source, and one of the rows that it wraps into."""

    line: int
    row: int


START = FlowPosition(0, 0)
Place = tuple[int, int]
"""A line, and an offset in its shown text."""


class _Part(NamedTuple):
    token: int | None
    text: str
    style: str


class Flow:
    def __init__(self) -> None:
        self.texts: list[str] = []
        self.kinds: list[Kind] = []
        self._starts = [0]
        """The offset of each token in the whole text, and then the text's length."""
        self._lines = [0]
        """The offset of each line."""
        self._notes: dict[int, str] = {}
        self._pictures: dict[int, Callable[[], Line]] = {}
        """By line, what is drawn in place of its text."""
        self._width, self._is_raw = 80, False
        self._document = MarkdownDocument(self._markdown_of)
        self._wrapped: dict[int, Wrapped] = {}
        self._outgrown: dict[int, Wrapped] = {}
        self._parts: dict[int, dict[int, list[_Part]]] = {}
        self._changed_from: int | None = None
        self._revealed: int | None = None

    def append(self, text: str, kind: Kind = Kind.PLAIN, note: str = "") -> None:
        """A note is shown before the token, and is no part of the text."""
        if self._changed_from is None:
            self._changed_from = len(self._lines) - 1
        if note:
            self._notes[len(self.texts)] = note
        start = self._starts[-1]
        self.texts.append(text)
        self.kinds.append(kind)
        self._starts.append(start + len(text))
        if "\n" in text:
            self._lines += [start + at + 1 for at, char in enumerate(text) if char == "\n"]

    def draw_over(self, lines_back: int, draw: Callable[[], Line]) -> None:
        """An empty line shows a row of a picture. It is counted back from the last line."""
        self._pictures[len(self._lines) - 1 - lines_back] = draw

    def truncate(self, length: int) -> None:
        if length >= len(self.texts):
            return
        line = self.line_of(length)
        del self.texts[length:], self.kinds[length:], self._starts[length + 1 :]
        del self._lines[line + 1 :]
        self._notes = {index: note for index, note in self._notes.items() if index < length}
        self._pictures = {at: draw for at, draw in self._pictures.items() if at < line}
        if self._changed_from is None or line < self._changed_from:
            self._changed_from = line

    def resize(self, width: int) -> None:
        if width > 4 and width - 1 != self._width:
            self._width = width - 1  # a cursor on a line's end needs a cell
            self._forget_from(0)

    @property
    def raw(self) -> bool:
        """Whether Markdown is shown as the model wrote it."""
        return self._is_raw

    @raw.setter
    def raw(self, is_raw: bool) -> None:
        self._is_raw = is_raw
        self._forget_from(0)

    def reveal(self, index: int | None) -> None:
        """Show a token's line as it was written, if rendering hides any of that token."""
        if self._revealed is not None:
            self._forget(self._revealed)
            self._revealed = None
        if index is None or index >= len(self.texts):
            return
        line = self.line_of(index)
        wrapped, offset = self._wrap(line), self._starts[index] - self._lines[line]
        text = self.texts[index].partition("\n")[0]
        if any(wrapped.find(offset + at) is None for at, c in enumerate(text) if c != " "):
            self._forget(line)
            self._revealed = line

    @property
    def end(self) -> FlowPosition:
        line = len(self._lines) - 1
        return FlowPosition(line, len(self._wrap(line).rows) - 1)

    def line_of(self, index: int) -> int:
        return bisect_right(self._lines, self._starts[min(index, len(self.texts))]) - 1

    def position_of(self, index: int) -> FlowPosition:
        index = min(index, len(self.texts) - 1)
        line = self.line_of(index)
        if rows := [at for at in self._pictures if line <= at < self.line_of(index + 1)]:
            return FlowPosition(max(rows), 0)  # so that all of its picture comes into sight
        wrapped, offset = self._wrap(line), self._starts[index] - self._lines[line]
        text = self.texts[index].partition("\n")[0]
        if text.strip():
            offset += len(text) - len(text.lstrip())
        found = wrapped.find(offset)
        return FlowPosition(line, wrapped.row_at(len(wrapped.text) if found is None else found))

    def step(self, start: FlowPosition, rows: int) -> FlowPosition:
        """Some rows further on, or back for a negative number, but within the text."""
        if start.line >= len(self._lines):
            start = self.end
        line = start.line
        row = min(start.row, len(self._wrap(line).rows) - 1) + rows
        while row < 0 and line > 0:
            line -= 1
            row += len(self._wrap(line).rows)
        while row >= (count := len(self._wrap(line).rows)) and line + 1 < len(self._lines):
            line, row = line + 1, row - count
        return FlowPosition(line, max(0, min(row, count - 1)))

    def positions(self, start: FlowPosition = START) -> Iterator[FlowPosition]:
        for line in range(start.line, len(self._lines)):
            first = start.row if line == start.line else 0
            yield from (FlowPosition(line, row) for row in range(first, len(self._wrap(line).rows)))

    def rows_before(self, position: FlowPosition) -> float:
        """An estimate for the scrollbar, which needs nothing to be wrapped."""
        return position.line + self._lines[position.line] / self._width + position.row

    def position_after(self, rows: float) -> FlowPosition:
        """The inverse of `rows_before`."""
        lines = range(len(self._lines))
        line = max(
            bisect_right(lines, rows, key=lambda n: self.rows_before(FlowPosition(n, 0))) - 1, 0
        )
        return self.step(FlowPosition(line, 0), int(rows - self.rows_before(FlowPosition(line, 0))))

    def index_at(self, position: FlowPosition, column: int) -> int | None:
        found = None
        for token, text, _ in self._row(position):
            found = found if token is None else token
            if (column := column - cell_len(text)) < 0 and found is not None:
                break
        return found

    def beside(self, index: int, step: int) -> int:
        """The next token that is not folded away, or the one before for a step of -1."""
        onward = range(index + step, len(self.texts) if step > 0 else -1, step)
        return next((at for at in onward if self.kinds[at] is not Kind.FOLDED), index)

    def above(self, index: int, rows: int) -> int:
        """The token in the same column, some rows up; or down, for a negative number."""
        position, column = self.position_of(index), 0
        for token, text, _ in self._row(position):
            if token is not None and token >= index:
                break
            column += cell_len(text)
        target = self.step(position, -rows)
        while target != position:
            found = self.index_at(target, column)
            if found is not None and found != index:
                return found
            position, target = target, self.step(target, -1 if rows > 0 else 1)
        return 0 if rows > 0 else self.beside(len(self.texts), -1)

    def line(self, position: FlowPosition, role: Callable[[int], str], cursor: int | None) -> Line:
        """A row. A token's role is laid over its Markdown style, so that doubt always shows."""
        if draw := self._pictures.get(position.line):
            return draw()
        parts, line = self._row(position), []
        for token, text, style in parts:
            if token is None:
                line.append((text, style))
            elif token == cursor:
                line.append((text, "cursor"))
            else:
                under = "tile" if self._is_raw and token % 2 else style
                line.append((text, f"{under} {role(token)}".strip()))
        if cursor is not None and self._lacks(cursor, position):
            before = [at for at, part in enumerate(parts, 1) if (part.token or 0) < cursor]
            stand_in = "↵" if "\n" in self.texts[cursor] else "·"
            line.insert(max(before, default=0), (stand_in, "cursor"))
        return line

    def extent(self, position: FlowPosition) -> tuple[int, int]:
        """How many characters of margin a row has, and where it starts in its line's text."""
        wrapped = self._wrap(position.line)
        row = wrapped.rows[position.row]
        return len(wrapped.gutter) + row.indent, row.start

    def text_between(self, start: Place, end: Place | None) -> str:
        """What is shown, unwrapped."""
        texts = []
        for line, runs in self._runs_between(start, end):
            source = self._source_of(line)
            texts.append("".join("\t" if source[r.start : r.end] == "\t" else r.text for r in runs))
        return "\n".join(texts)

    def tokens_between(self, start: Place, end: Place | None) -> range:
        """From the first token that `text_between` has a part of, to the last."""
        offsets = [
            self._lines[line] + offset
            for line, runs in self._runs_between(start, end)
            for run in runs
            if run.text and run.start < run.end
            for offset in (run.start, run.end - 1)
        ]
        if not offsets:
            return range(0)
        return range(self._token_at(min(offsets)), self._token_at(max(offsets)) + 1)

    def code_blocks(self) -> list[CodeBlock]:
        self._catch_up()
        blocks = self._document.code_blocks(len(self._lines))
        return [block._replace(text=prose(block.text)) for block in blocks if block.text.strip()]

    def _runs_between(self, start: Place, end: Place | None) -> Iterator[tuple[int, list[TextRun]]]:
        last = len(self._lines) - 1
        for line in range(start[0], min(end[0], last) + 1 if end else last + 1):
            wrapped, (first, final) = self._wrap(line), self._span_of(line)
            stop = len(wrapped.text)
            if first < final and self.kinds[self._token_at(final - 1)] is Kind.END:
                stop -= 1
            if end and line == end[0]:
                stop = min(stop, end[1])
            runs = wrapped.between(start[1] if line == start[0] else 0, stop)
            yield line, [run for run in runs if run.style != _NOTE]

    def _lacks(self, index: int, position: FlowPosition) -> bool:
        """Whether a token belongs on a row, and has no text there."""
        if index >= len(self.texts) or self.line_of(index) != position.line:
            return False
        is_drawn = any(part.token == index for part in self._row(position))
        return not is_drawn and self.position_of(index) == position

    def _span_of(self, line: int) -> tuple[int, int]:
        is_last = line + 1 == len(self._lines)
        return self._lines[line], self._starts[-1] if is_last else self._lines[line + 1] - 1

    def _token_at(self, offset: int) -> int:
        return min(bisect_right(self._starts, offset), len(self.texts)) - 1

    def _text(self, start: int, end: int) -> str:
        if start >= end:
            return ""
        first, last = self._token_at(start), self._token_at(end - 1)
        base = self._starts[first]
        return "".join(self.texts[first : last + 1])[start - base : end - base]

    def _source_of(self, line: int) -> str:
        return self._text(*self._span_of(line))

    def _markdown_of(self, line: int) -> str | None:
        """A line that starts as Markdown, less any plain tokens at its end."""
        if line >= len(self._lines) or not self.texts:
            return None
        start, end = self._span_of(line)
        if self.kinds[self._token_at(start)] is not Kind.MARKDOWN:
            return None
        while end > start and self.kinds[last := self._token_at(end - 1)] is not Kind.MARKDOWN:
            end = self._starts[last]
        return self._text(start, end)

    def _styled(self, line: int) -> Styled:
        source = self._source_of(line)
        markdown = None if self._is_raw or line == self._revealed else self._markdown_of(line)
        if markdown is None:
            styled = Styled([verbatim(source)])
        else:
            styled = self._document.styled(line, markdown, self._width)
            rest = verbatim(source[len(markdown) :], len(markdown))
            styled = styled._replace(runs=[*styled.runs, rest])
        start, end = self._span_of(line)
        for index in range(bisect_left(self._starts, start), bisect_right(self._starts, end)):
            if note := self._notes.get(index):
                at = self._starts[index] - start
                text = f" ‹{note}›" if at else f"‹{note}›\n"
                styled = styled._replace(runs=inserted(styled.runs, ornament(text, at, _NOTE)))
        return styled

    def _wrap(self, line: int) -> Wrapped:
        self._catch_up()
        if line not in self._wrapped:
            if len(self._wrapped) > _KEPT_LINES:
                self._forget(next(iter(self._wrapped)))
            self._wrapped[line] = Wrapped(self._styled(line), self._width, self._outgrown.get(line))
        return self._wrapped[line]

    def _row(self, position: FlowPosition) -> list[_Part]:
        wrapped = self._wrap(position.line)
        rows = self._parts.setdefault(position.line, {})
        if position.row not in rows:
            rows[position.row] = list(self._split(wrapped, position))
        return rows[position.row]

    def _split(self, wrapped: Wrapped, position: FlowPosition) -> Iterator[_Part]:
        """A row's runs, cut where tokens meet."""
        start, end, indent = wrapped.rows[position.row]
        base = self._lines[position.line]
        if margin := wrapped.gutter + " " * indent:
            yield _Part(None, margin, "dim")
        for run in wrapped.between(start, end):
            first, last = base + run.start, base + run.end
            if first == last:
                yield _Part(None, run.text, run.style)
            elif not run.is_verbatim:
                yield _Part(self._token_at(first), run.text, run.style)
            else:
                for token in range(self._token_at(first), self._token_at(last - 1) + 1):
                    own = slice(
                        max(self._starts[token] - first, 0), self._starts[token + 1] - first
                    )
                    if run.text[own]:
                        yield _Part(token, run.text[own], run.style)

    def _catch_up(self) -> None:
        if (line := self._changed_from) is not None:
            self._changed_from = None
            self._outgrown = {line: self._wrapped[line]} if line in self._wrapped else {}
            self._forget_from(self._document.forget_from(line))

    def _forget_from(self, first: int) -> None:
        for line in [line for line in self._wrapped if line >= first]:
            self._forget(line)

    def _forget(self, line: int) -> None:
        self._wrapped.pop(line, None)
        self._parts.pop(line, None)
