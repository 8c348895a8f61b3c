"""A rule for markdown-it that keeps the marks which belong to a formula or a name."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_inline import StateInline

_LETTER = r"[^\W_\u0e00-\u0eff\u1100-\u11ff\u2e80-\ud7ff]"
"""A letter or a digit; but not of East Asian scripts, whose emphasis has no spaces around it."""
_LITERAL = re.compile(
    rf"(?<={_LETTER})(?:\*+|~+)(?={_LETTER})"  # 2*3*4 and 2**3**4
    rf"|(?:(?<={_LETTER})|(?<=[)\]]))\*(?={_LETTER}|\()"  # (a+b)*(c+d)
    r"|__[a-z][a-z0-9_]{0,60}__"  # __init__
)


def keeping_inner_marks(parser: "MarkdownIt") -> "MarkdownIt":
    """Has the parser read `2*3*4` and `__init__` as text, and not as emphasis."""
    parser.inline.ruler.before("strikethrough", "inner_marks", _inner_marks)
    return parser


def _inner_marks(state: "StateInline", silent: bool) -> bool:
    if not (match := _LITERAL.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.pending += match[0]
    state.pos = match.end()
    return True
