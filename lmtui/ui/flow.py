"""Tokens wrapped into rows. Adding or removing some costs only those, however long the text."""

import re
from bisect import bisect_left
from collections.abc import Callable

from rich.cells import cell_len, chop_cells

from lmtui.text.visible import prose
from lmtui.views.lines import Line

_ATOMS = re.compile(r"\n| *[^ \n]+| +")
_Part = tuple[int, str]
"""A token's index, and as much of its text as lies on one row."""


class Flow:
    def __init__(self) -> None:
        self.texts: list[str] = []
        self.rows: list[list[_Part]] = [[]]
        self._width = 80
        self._used = 0

    def append(self, text: str) -> None:
        index = len(self.texts)
        self.texts.append(text)
        for atom in _ATOMS.findall(prose(text).replace("\t", "    ")) or [""]:
            if atom == "\n":
                self.rows[-1].append((index, ""))
                self._break([])
            else:
                may_be_too_wide = 2 * len(atom) > self._width  # a character takes up to two cells
                for part in chop_cells(atom, self._width) if may_be_too_wide else [atom]:
                    self._place(index, part)

    def truncate(self, length: int) -> None:
        if length >= len(self.texts):
            return
        row = self.row_of(length)
        self.rows[row:] = [[part for part in self.rows[row] if part[0] < length]]
        self._used = sum(cell_len(text) for _, text in self.rows[-1])
        del self.texts[length:]

    def resize(self, width: int) -> None:
        if width > 4 and width - 1 != self._width:
            texts, self._width = self.texts, width - 1  # a cursor on a line's end needs a cell
            self.texts, self.rows, self._used = [], [[]], 0
            for text in texts:
                self.append(text)

    def row_of(self, index: int) -> int:
        row = bisect_left(self.rows, index, key=lambda row: row[-1][0] if row else len(self.texts))
        return min(row, len(self.rows) - 1)

    def index_at(self, row: int, column: int) -> int | None:
        found = None
        for index, text in self.rows[row] if 0 <= row < len(self.rows) else ():
            found = index
            if (column := column - cell_len(text)) < 0:
                break
        return found

    def above(self, index: int, rows: int) -> int:
        """The token in the same column, some rows up; or down, for a negative number."""
        row = self.row_of(index)
        column = sum(cell_len(text) for each, text in self.rows[row] if each < index)
        targets = range(row - rows, -1, -1) if rows > 0 else range(row - rows, len(self.rows))
        for target in targets:
            found = self.index_at(target, column)
            if found is not None and found != index:
                return found
        return 0 if rows > 0 else len(self.texts) - 1

    def line(self, row: int, role: Callable[[int], str], cursor: int | None) -> Line:
        line = []
        for index, text in self.rows[row]:
            if index == cursor:
                stand_in = "↵" if "\n" in self.texts[index] else "·"
                line.append((text or stand_in, "cursor"))
            else:
                line.append((text, role(index)))
        return line

    def _place(self, index: int, text: str) -> None:
        size = cell_len(text)
        if self._used + size > self._width:
            row = self.rows[-1]
            start = len(row)
            if text[0] != " ":  # the word began in earlier tokens, which move down with it
                spaced = (at for at in range(len(row) - 1, 0, -1) if row[at][1].startswith(" "))
                start = next(spaced, start)
            word = [*row[start:], (index, text)]
            if sum(cell_len(each) for _, each in word) > self._width:
                start, word = len(row), word[-1:]
            del row[start:]
            self._break([(word[0][0], word[0][1].removeprefix(" ")), *word[1:]])
        else:
            self.rows[-1].append((index, text))
            self._used += size

    def _break(self, parts: list[_Part]) -> None:
        self.rows.append(parts)
        self._used = sum(cell_len(text) for _, text in parts)
