"""Syntax highlighting for a block of code that is still growing."""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

from lmtui.render.runs import TextRun, verbatim

if TYPE_CHECKING:
    from pygments.lexer import Lexer

_STYLES = {
    "Token.Comment.Preproc": "series2",
    "Token.Comment": "dim italic",
    "Token.Keyword.Constant": "series1",
    "Token.Keyword.Type": "series5",
    "Token.Keyword": "series2",
    "Token.Operator.Word": "series2",
    "Token.Literal.String": "series3",
    "Token.Literal.Number": "series1",
    "Token.Name.Function": "series0",
    "Token.Name.Class": "series0",
    "Token.Name.Tag": "series0",
    "Token.Name.Decorator": "series1",
    "Token.Name.Builtin": "series5",
    "Token.Name.Attribute": "series5",
    "Token.Generic.Inserted": "good",
    "Token.Generic.Deleted": "bad",
    "Token.Generic.Subheading": "series0",
    "Token.Generic.Prompt": "dim",
}
_WINDOW_LINES = 60
_UNSETTLED_LINES = 6
_LONGEST_LINE = 400
"""Some lexers take quadratic time on a long line, so the rest of it stays plain."""


class CodeListing:
    """Highlights code. It lexes a window of lines at a time, and keeps those that later text will
    not change.

    `source` gives a line of the block by its number from 0, or None past the block's end.
    """

    def __init__(self, language: str, source: Callable[[int], str | None]) -> None:
        self._language, self._source = language, source
        self._lines: list[list[TextRun]] = []
        self._restarts = [0]
        """The lines at which the lexer may start afresh."""

    def runs(self, number: int) -> list[TextRun]:
        while number >= len(self._lines):
            self._lex_window()
        return self._lines[number]

    def forget_from(self, number: int) -> int:
        """Returns the first line whose colours may change."""
        while len(self._restarts) > 1 and self._restarts[-1] + _UNSETTLED_LINES > number:
            self._restarts.pop()
        del self._lines[self._restarts[-1] :]
        return self._restarts[-1]

    def _lex_window(self) -> None:
        first, texts = self._restarts[-1], list[str]()
        while len(texts) < _WINDOW_LINES and (text := self._source(first + len(texts))) is not None:
            texts.append(text)
        self._lines[first:], gaps = _lex(self._language, texts)
        last = len(texts) - _UNSETTLED_LINES
        if restarts := [first + gap for gap in gaps if gap <= last]:
            self._restarts += restarts
        elif len(texts) == _WINDOW_LINES:
            self._restarts.append(first + last)
        if len(texts) == _WINDOW_LINES:
            del self._lines[self._restarts[-1] :]


def _lex(language: str, texts: list[str]) -> tuple[list[list[TextRun]], list[int]]:
    """Returns each line's runs, and the lines that follow a blank one outside any string or
    comment."""
    lexer = _lexer(language)
    if lexer is None:
        return [[verbatim(text)] for text in texts], list(range(1, len(texts)))
    styles: list[list[tuple[int, str]]] = [[]]
    gaps = []
    code = "".join(f"{text[:_LONGEST_LINE]}\n" for text in texts)
    for _, kind, value in lexer.get_tokens_unprocessed(code):
        style = _style(str(kind))
        for at, part in enumerate(value.split("\n")):
            if at:
                if not styles[-1] and not style:
                    gaps.append(len(styles))
                styles.append([])
            if part:
                styles[-1].append((len(part), style))
    styles += [[] for _ in range(len(texts) - len(styles))]
    return [_runs(text, own) for text, own in zip(texts, styles, strict=False)], gaps


def _runs(text: str, styles: list[tuple[int, str]]) -> list[TextRun]:
    """Colours a line. The text is cut from the source, so a lexer that alters it can only misplace
    a colour."""
    runs, done = [], 0
    for size, style in styles:
        runs.append(verbatim(text[done : done + size], done, style))
        done += size
    return [*runs, verbatim(text[done:], done)]


@lru_cache(maxsize=64)
def _lexer(language: str) -> "Lexer | None":
    from pygments.lexers import get_lexer_by_name
    from pygments.util import ClassNotFound

    try:
        return get_lexer_by_name(language)
    except ClassNotFound:
        return None


@lru_cache(maxsize=256)
def _style(kind: str) -> str:
    return next((style for name, style in _STYLES.items() if kind.startswith(name)), "")
