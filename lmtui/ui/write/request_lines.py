"""Draws served requests as the rows of a list, and explains a miss of the cache."""

from collections.abc import Sequence
from datetime import date, datetime
from itertools import takewhile

from lmtui.render.lines import Line, Span, fit, paragraph, wrap
from lmtui.server.log import CAUSES, Cause, Miss, ServedRequest
from lmtui.text.figures import count, percent
from lmtui.text.visible import token_label

_COLUMNS = {
    "at": 8,
    "client": 0,
    ">in": 7,
    ">cached": 6,
    ">out": 5,
    ">time": 6,
    "least certain": 19,
}
"""Each with its width. The client's depends on the room."""
_CLIENT, _ROOM_FOR_TITLES = 20, 96
_ADVICE: dict[Cause, str] = {
    "time": "Move it to the end of the prompt, or leave out its minutes and seconds.",
    "system": "Put what changes at the end of the prompt.",
    "tool_order": "Sort the tools before sending them.",
    "tools": "Offer the same tools in every turn.",
    "reply": "Send the reply back unchanged. If it was, the chat template rewrites earlier turns.",
}


def table(requests: Sequence[ServedRequest], width: int) -> list[Line]:
    """Returns a header, and a line for each request. Columns keep their widths as rows pass."""
    has_titles = width >= _ROOM_FOR_TITLES
    spare = width - sum(size + 1 for size in _COLUMNS.values())
    columns = _COLUMNS | {"client": _CLIENT if has_titles else max(spare, 6)}
    if has_titles:
        columns["message"] = spare - _CLIENT - 1
    header = [(title.removeprefix(">"), "dim") for title in columns]
    return [
        [
            (fit(text.rjust(size) if title.startswith(">") else text, size) + " ", role)
            for (title, size), (text, role) in zip(columns.items(), cells, strict=False)
        ]
        for cells in (header, *map(_cells, requests))
    ]


def note(request: ServedRequest) -> Span:
    """Returns what most needs saying about a request, in a line."""
    applied = f"Overridden: {request.overrides.summary}" if request.overrides.summary else ""
    if request.error:
        return request.error, "bad"
    told = [request.miss.summary if request.miss else "", applied, *request.warnings]
    told += ["The client hung up"] if request.hung_up else []
    return (" · ".join(filter(None, told)), "warn") if any(told) else (request.title, "dim")


def why_read_again(request: ServedRequest, earlier: ServedRequest | None, width: int) -> list[Line]:
    read = f"{request.cached_tokens:,} of its {count(request.prompt_tokens, 'token')} were cached."
    if (miss := request.miss) is None:
        told = "No earlier request is known whose text could have saved it more."
        return paragraph(f"{read} {told}", width, "")
    place = f"the {miss.role}"
    if miss.message is not None:
        place = f"message {miss.message + 1} ({miss.role})"
    before = f"the request at {_clock(earlier)}" if earlier else "an earlier request"
    cost = f"{count(miss.tokens, 'token')} had to be read again"
    if miss.seconds is not None:
        cost += f", which took about {miss.seconds:.2f} s"
    lines = paragraph(f"{CAUSES[miss.cause]}.", width, "title")
    if miss.was or miss.now:
        where = f"It parts from {before} at token {miss.token + 1:,}, in {place}."
        lines += [*paragraph(where, width, ""), [], *_texts(miss, width)]
    else:
        lines += paragraph(f"It is compared with {before}.", width, "")
    lines += [[], *wrap([(f"{cost}. ", "warn"), (read, "")], width)]
    return lines + (paragraph(_ADVICE[miss.cause], width) if miss.cause in _ADVICE else [])


def _texts(miss: Miss, width: int) -> list[Line]:
    """Draws the two texts, with the stretch in which they differ marked."""
    backwards = zip(miss.was[::-1], miss.now[::-1], strict=False)
    same = len(list(takewhile(lambda pair: pair[0] == pair[1], backwards)))
    lines: list[Line] = []
    for title, text, role in (("Then", miss.was, "bad"), ("Now", miss.now, "good")):
        end = len(text) - same
        spans = [(miss.shared, "dim"), ("▸", "accent"), (text[:end], f"{role} underline")]
        spans = [(part.replace("\n", "↵"), role) for part, role in (*spans, (text[end:], ""))]
        for row, line in enumerate(wrap(spans, width - 6)):
            lines.append([(("" if row else title).ljust(6), "title"), *line])
    return lines


def _cells(request: ServedRequest) -> list[Span]:
    is_measured = request.prompt_tokens and not request.running and not request.error
    cached = ("!" if request.miss else "") + f"{int(request.cached_share * 100)}%"
    return [
        (_clock(request), "dim"),
        (("*" if request.overrides.summary else "") + (request.client or "no name"), ""),
        (f"{request.prompt_tokens:,}" if request.prompt_tokens else "", ""),
        (cached if is_measured else "", "warn" if request.miss else ""),
        (f"{request.completion_tokens:,}", ""),
        (_seconds(request.seconds), ""),
        _outcome(request),
        (request.title, "dim"),
    ]


def _outcome(request: ServedRequest) -> Span:
    if request.running:
        return "running…", "accent"
    if request.error:
        return "failed", "bad"
    if request.hung_up:
        return "hung up", "warn"
    if doubt := request.least_certain:
        return f"{percent(doubt.p):>6} {token_label(doubt.text.encode())}", ""
    return "", ""


def _seconds(seconds: float) -> str:
    return f"{seconds:.{2 if seconds < 9.99 else 1 if seconds < 99.9 else 0}f} s"


def _clock(request: ServedRequest) -> str:
    arrived = datetime.fromtimestamp(request.arrived)
    return f"{arrived:%H:%M:%S}" if arrived.date() == date.today() else f"{arrived:%b %d}"
