"""A prompt, token by token."""

from collections.abc import Sequence
from difflib import SequenceMatcher

from lmtui.render.lines import Line, Span, wrap
from lmtui.text.visible import token_label


def exact_tokens(pieces: Sequence[bytes], width: int) -> list[Line]:
    spans: list[Span] = []
    for number, piece in enumerate(pieces):
        spans.append((token_label(piece).replace("↵", "↵\n"), "tile" if number % 2 else ""))
    return wrap(spans, width)


def changed_tokens(before: Sequence[bytes], after: Sequence[bytes], width: int) -> list[Line]:
    """Shows a prompt with + at the lines that another lacked, and - at those that it had."""
    old, new = _by_line(before), _by_line(after)
    lines: list[Line] = []

    def show(rows: Sequence[tuple[bytes, ...]], sign: str, role: str) -> None:
        for row in rows:
            for line in filter(None, exact_tokens(row, width - 2)):
                lines.append([(f"{sign} ", role), *((text, f"{own} {role}") for text, own in line)])

    for kind, old_start, old_end, start, end in SequenceMatcher(None, old, new).get_opcodes():
        if kind == "equal":
            show(new[start:end], " ", "")
        else:
            show(old[old_start:old_end], "-", "bad")
            show(new[start:end], "+", "good")
    return lines


def _by_line(pieces: Sequence[bytes]) -> list[tuple[bytes, ...]]:
    ends = [at for at, piece in enumerate(pieces, 1) if b"\n" in piece]
    return [tuple(pieces[a:b]) for a, b in zip([0, *ends], [*ends, len(pieces)], strict=True)]
