"""A prompt, token by token."""

from collections.abc import Sequence

from lmtui.render.lines import Line, Span, wrap
from lmtui.text.visible import token_label


def exact_tokens(pieces: Sequence[bytes], width: int) -> list[Line]:
    spans: list[Span] = []
    for number, piece in enumerate(pieces):
        spans.append((token_label(piece).replace("↵", "↵\n"), "tile" if number % 2 else ""))
    return wrap(spans, width)
