"""Finds where each message and each tool stands in a prompt, under any chat template.

The template is rendered once more, with a numbered mark at both ends of each text. The marks are
then taken out, and their places are carried over to the ids.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from operator import itemgetter
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

from lmtui.text.images import Placeholders
from lmtui.text.masking import MASK, random_digits
from lmtui.text.prompt import Message, Span, Spans, Tool
from lmtui.text.thinking import opening_style
from lmtui.text.tokenizer import shared_length

if TYPE_CHECKING:
    from lmtui.text.chat import ChatTemplate

_MARK = random_digits()
_MARKS = re.compile(rf"{_MARK}(\d{{8}})")
_OPENING = re.compile(r'(\{"type": ?"function", ?"function": ?)?\{"(name|description)": ?"\Z')
_REMEDY = "Another template may show them: try --chat-template hermes for a ChatML model."

Kind = Literal["text", "call", "tool", "description"]
Places = dict[int, list[int]]
"""By the number of a message or a tool, where its marks stand in the text, in order."""


class LocatedPrompt(NamedTuple):
    spans: Spans
    left_out: list[str]
    """A sentence on each kind of thing that the template did not show."""


class Marks:
    """Writes numbered marks into texts, and reads them back from what a template made of those."""

    def __init__(self) -> None:
        self._owners: list[tuple[Kind, int]] = []

    def around(self, kind: Kind, owner: int, text: str) -> str:
        """Marks a text inside its outer white space, which templates often trim."""
        if not (core := text.strip()):
            return text
        number, start = len(self._owners), len(text) - len(text.lstrip())
        self._owners += [(kind, owner)] * 2
        marked = f"{_MARK}{number:08d}{core}{_MARK}{number + 1:08d}"
        return text[:start] + marked + text[start + len(core) :]

    def read(self, marked: str) -> tuple[str, dict[Kind, Places]]:
        """Returns the text without marks, and the place at which each first stood."""
        parts = _MARKS.split(marked)
        first: dict[str, int] = {}
        for number, place in zip(parts[1::2], accumulate(map(len, parts[::2])), strict=False):
            first.setdefault(number, place)
        found: dict[Kind, Places] = {kind: {} for kind in get_args(Kind)}
        for number, place in first.items():
            kind, owner = self._owners[int(number)]
            found[kind].setdefault(owner, []).append(place)
        return "".join(parts[::2]), found


class Offsets:
    """Carries places in a rendered text over to its ids.

    The ids may spell the text a little differently: a tokenizer can add spaces, drop them or
    normalize characters. So the text is matched one stretch at a time.
    """

    def __init__(
        self, template: "ChatTemplate", text: str, ids: list[int], places: Iterable[int]
    ) -> None:
        tokenizer = template.tokenizer
        pieces = [tokenizer.piece(token) for token in ids]
        self._edges, spelled = [0, *accumulate(map(len, pieces))], b"".join(pieces)
        self._bytes, at = {0: 0}, 0
        for start, end in pairwise(sorted({0, *places})):
            stretch = text[start:end].replace(MASK, "").encode()
            if not spelled.startswith(stretch, at):
                stretch = tokenizer.join(template.masking.encode(text[start:end]))
                core = stretch.strip()
                found = spelled.find(core, at, at + len(stretch) + 64)
                if found >= 0:
                    at, space = found + len(core), stretch[len(stretch.rstrip()) :]
                    stretch = space if spelled.startswith(space, at) else b""
            self._bytes[end] = at = min(at + len(stretch), len(spelled))

    def span(self, start: int, end: int) -> Span:
        """Returns the tokens that a stretch of the text touches."""
        last = bisect_left(self._edges, self._bytes[end])
        return (bisect_right(self._edges, self._bytes[start]) - 1 if start < end else last), last

    def is_edge(self, place: int) -> bool:
        """Returns whether a token starts at this place."""
        return self._edges[bisect_left(self._edges, self._bytes[place])] == self._bytes[place]


def locate(
    template: "ChatTemplate",
    messages: Sequence[Message],
    ids: list[int],
    *,
    special: bool = False,
    thinking: bool | None = None,
    vision: Placeholders | None = None,
) -> LocatedPrompt:
    """Finds the messages and the template's tools in the ids that `encode` made of them."""
    marks = Marks()
    tools = [_named(tool, number, marks) for number, tool in enumerate(template.tools)]
    prepared = template.prepared(messages, special, marks.around)
    marked = template.with_tools(tools).text(prepared, thinking, vision)
    text, found = marks.read(marked)
    own = _message_ranges(template, messages, text, found)
    whole, each = (0, 0), [(0, 0)] * len(tools)
    if found["tool"]:
        bare, _ = marks.read(template.with_tools(()).text(prepared, thinking, vision))
        whole, each = _tool_ranges(text, bare, found, own, template.tools)
    ranges = [*own, whole, *each]
    offsets = Offsets(template, text, ids, (place for pair in ranges for place in pair))
    spans = [offsets.span(*pair) for pair in ranges]
    return LocatedPrompt(
        Spans(tuple(spans[: len(own)]), spans[len(own)], tuple(spans[len(own) + 1 :])),
        _left_out(messages, len(tools), found),
    )


def left_out(template: "ChatTemplate", messages: Sequence[Message]) -> list[str]:
    """Returns a sentence on each kind of thing that the template does not show of these."""
    marks = Marks()
    tools = [_named(tool, number, marks) for number, tool in enumerate(template.tools)]
    prepared = template.prepared(messages, False, marks.around)
    text = template.with_tools(tools).render(prepared, generation_prompt=False)
    return _left_out(messages, len(tools), marks.read(text)[1])


def _named(tool: Tool, number: int, marks: Marks) -> Tool:
    function = tool.get("function", tool)
    marked = function | {"name": marks.around("tool", number, str(function.get("name", "")))}
    if isinstance(about := function.get("description"), str):
        marked["description"] = marks.around("description", number, about)
    return tool | {"function": marked} if "function" in tool else marked


def _message_ranges(
    template: "ChatTemplate", messages: Sequence[Message], text: str, found: dict[Kind, Places]
) -> list[Span]:
    """Returns each message's characters. An answer's take in the markup of its calls and thoughts,
    from where the model begins to write up to its end token."""
    places = [
        sorted([*found["text"].get(at, ()), *found["call"].get(at, ())])
        for at in range(len(messages))
    ]
    starts = [*sorted(each[0] for each in places if each), len(text)]
    ranges, before, role = [], 0, ""
    for at, (message, own) in enumerate(zip(messages, places, strict=True)):
        if not own:
            ranges.append((before, before))
            continue
        start, end = own[0], own[-1]
        if message.role == "assistant":
            has_markup = message.tool_calls or message.thinking or opening_style(message.content)
            if has_markup and role in ("user", "tool") and before <= start:
                start = before + template.header_length(role, text[before:start])
            if at in found["call"]:
                following = starts[min(bisect_right(starts, end), len(starts) - 1)]
                end += template.calls_length(text[end:following])
        ranges.append((start, end))
        before, role = end, message.role
    return ranges


def _tool_ranges(
    text: str, bare: str, found: dict[Kind, Places], messages: list[Span], tools: list[Tool]
) -> tuple[Span, list[Span]]:
    """Returns the characters that the tools add to the `bare` text, and those of each tool."""
    places = [at for own in (*found["tool"].values(), *found["description"].values()) for at in own]
    first, last = min(places), max(places)
    after = max((end for start, end in messages if start < end <= first), default=0)
    before = min((start for start, end in messages if last <= start < end), default=len(text))
    start = min(max(shared_length(text, bare), after), first)
    end = max(min(len(text) - shared_length(text[::-1], bare[::-1]), before), last)
    starts, previous = {}, start
    # A name may also stand in a list of all, so the description says where the definition is.
    for number, own in sorted((found["tool"] | found["description"]).items(), key=itemgetter(1)):
        name = str(tools[number].get("function", tools[number]).get("name"))
        named = text.rfind(name, max(previous, own[0] - len(name) - 40), own[0])
        at = own[0] if named < 0 else named
        if opening := _OPENING.search(text, max(previous, at - 60), at):
            starts[number] = opening.start()
        else:
            starts[number] = text.rfind("\n", previous, at) + 1 or at
        previous = own[-1]
    ends = dict(zip(starts, [*list(starts.values())[1:], end], strict=True))
    each = [(starts.get(at, start), ends.get(at, start)) for at in range(len(tools))]
    return (start, end), each


def _left_out(messages: Sequence[Message], tools: int, found: dict[Kind, Places]) -> list[str]:
    lost = ["the tools"] if len(found["tool"]) < tools else []
    shown = [len(found["call"].get(at, ())) // 2 for at in range(len(messages))]
    if any(count < len(each.tool_calls) for count, each in zip(shown, messages, strict=True)):
        lost.append("some tool calls" if any(shown) else "the tool calls")
    for role, name in (("system", "system messages"), ("tool", "tool results")):
        numbers = [
            at for at, each in enumerate(messages) if each.role == role and each.content.strip()
        ]
        if dropped := [at for at in numbers if at not in found["text"]]:
            lost.append(f"{'the' if dropped == numbers else 'some'} {name}")
    if not lost:
        return []
    listed = " and ".join(filter(None, (", ".join(lost[:-1]), lost[-1])))
    return [f"This chat template leaves out {listed}, so the model never sees them. {_REMEDY}"]
