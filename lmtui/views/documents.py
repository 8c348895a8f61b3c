"""Whole texts: a prompt token by token, and an answer as Markdown."""

from collections.abc import Sequence

from lmtui.text.visible import prose, token_label
from lmtui.views.lines import Line, Span, wrap


def exact_tokens(pieces: Sequence[bytes], width: int) -> list[Line]:
    spans: list[Span] = []
    for number, piece in enumerate(pieces):
        spans.append((token_label(piece).replace("↵", "↵\n"), "tile" if number % 2 else ""))
    return wrap(spans, width)


def markdown(text: str, width: int) -> list[Line]:
    """A role that starts with = is a style of Rich's own."""
    from rich.console import Console
    from rich.markdown import Markdown

    rows = Console(width=width).render_lines(Markdown(prose(text), hyperlinks=False), pad=False)
    return [[(part.text, f"={part.style}" if part.style else "") for part in row] for row in rows]
