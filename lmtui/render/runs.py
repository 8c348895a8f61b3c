"""One line of source text as it is shown, with the way back from each character to the source."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

from rich.cells import cell_len, chop_cells

from lmtui.text.visible import prose

_UNUSUAL = re.compile(r"[^\x20-\x7e\n]")


class TextRun(NamedTuple):
    """Text in one style, which stands for the source from `start` to `end`."""

    text: str
    start: int
    end: int
    style: str = ""

    @property
    def is_verbatim(self) -> bool:
        return len(self.text) == self.end - self.start

    def cut(self, first: int, last: int) -> "TextRun":
        if self.is_verbatim:
            return TextRun(self.text[first:last], self.start + first, self.start + last, self.style)
        return self._replace(text=self.text[first:last])


class Styled(NamedTuple):
    runs: list[TextRun]
    gutter: str = ""
    """Drawn before each row, and never copied."""
    hang: int = 0
    """The indent of the rows that wrapping makes."""


def verbatim(source: str, start: int = 0, style: str = "") -> TextRun:
    return TextRun(source, start, start + len(source), style)


def ornament(text: str, at: int, style: str = "dim") -> TextRun:
    """Text that stands for none of the source."""
    return TextRun(text, at, at, style)


def printable(runs: Iterable[TextRun]) -> Iterator[TextRun]:
    """Tabs become spaces, and control codes are spelled out."""
    for run in runs:
        if run.text.isprintable() or not run.is_verbatim:
            yield run
            continue
        done = 0
        for match in _UNUSUAL.finditer(run.text):
            shown = "    " if match[0] == "\t" else prose(match[0])
            if shown != match[0]:
                yield run.cut(done, match.start())
                yield TextRun(shown, run.start + match.start(), run.start + match.end(), run.style)
                done = match.end()
        yield run.cut(done, len(run.text))


def inserted(runs: Iterable[TextRun], extra: TextRun) -> list[TextRun]:
    """`extra` goes before the first of the source that is not before it."""
    result, waiting = [], True
    for run in runs:
        if waiting and run.end > extra.start:
            waiting = False
            if run.is_verbatim and run.start < extra.start:
                result.append(run.cut(0, extra.start - run.start))
                run = run.cut(extra.start - run.start, len(run.text))
            result.append(extra)
        result.append(run)
    return [*result, extra] if waiting else result


class WrappedRow(NamedTuple):
    """A range of a line's shown text."""

    start: int
    end: int
    indent: int


class Wrapped:
    """A line broken into rows. `before` is the same line before it grew, whose rows are reused."""

    def __init__(self, line: Styled, width: int, before: "Wrapped | None" = None) -> None:
        self.runs = [run for run in printable(line.runs) if run.text]
        self.gutter = line.gutter
        self.text = "".join(run.text for run in self.runs)
        self._offsets = [0, *accumulate(len(run.text) for run in self.runs)]
        self._width = max(width - cell_len(line.gutter), 2)
        self._hang = min(line.hang, self._width // 2, self._width - 2)
        self.rows: list[WrappedRow] = []
        start = indent = 0
        if before and len(before.rows) > 3 and self._goes_on_from(before):
            self.rows, (start, _, indent) = before.rows[:-3], before.rows[-3]
        self._break_from(start, indent)

    def between(self, start: int, end: int) -> Iterator[TextRun]:
        for at in range(bisect_right(self._offsets, start) - 1, len(self.runs)):
            run, offset = self.runs[at], self._offsets[at]
            if offset >= end:
                return
            yield run.cut(max(start - offset, 0), min(end - offset, len(run.text)))

    def find(self, source: int) -> int | None:
        """Where a character of the source is in the shown text, if it is shown."""
        for run, offset in zip(self.runs, self._offsets, strict=False):
            if run.start <= source < run.end:
                return offset + source - run.start if run.is_verbatim else offset
        return None

    def row_at(self, offset: int) -> int:
        return bisect_right(self.rows, offset, key=lambda row: row.start) - 1

    def _goes_on_from(self, before: "Wrapped") -> bool:
        is_same_shape = (before._width, before._hang) == (self._width, self._hang)
        return is_same_shape and self.text.startswith(before.text)

    def _break_from(self, start: int, indent: int) -> None:
        text = self.text
        while True:
            room = self._width - indent
            fits = text[start : start + room]
            if not fits.isascii():
                fits = chop_cells(text[start : start + 4 * room], room)[0]
            end = start + max(len(fits), 1)
            if (newline := text.find("\n", start, end + 1)) >= 0:
                self.rows.append(WrappedRow(start, newline, indent))
                start, indent = newline + 1, 0
                continue
            if end >= len(text):
                self.rows.append(WrappedRow(start, len(text), indent))
                return
            space = text.rfind(" ", start, end + 1)
            if space > start and text[start:space].strip():
                self.rows.append(WrappedRow(start, space, indent))
                start = space + 1
            else:
                self.rows.append(WrappedRow(start, end, indent))
                start = end
            indent = self._hang
