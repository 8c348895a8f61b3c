"""A model's reply as a message: its thoughts, its text and its tool calls."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lmtui.text.call_formats import NAME, READERS, CallFormat, Range, Schemas, Written, json_end
from lmtui.text.prompt import Message, Tool, ToolCall
from lmtui.text.thinking import HARMONY, STYLES, Scan, opening_style, split_thinking


class CallSpan(NamedTuple):
    """Where a call stands in the text of its reply, in characters."""

    whole: Range
    name: Range
    arguments: Range
    closed: bool
    """False while it is being written, and if it was cut short."""


class Reply(NamedTuple):
    message: Message
    spans: tuple[CallSpan, ...]
    """One for each of the message's calls."""


class _Parts(NamedTuple):
    thinking: str
    content: str
    calls: list[tuple[int, Written]]
    """Each with the place where it starts."""


def parse_reply(
    text: str,
    tools: Sequence[Tool] = (),
    call_format: CallFormat = "hermes",
    *,
    opened: bool = False,
    finished: bool = True,
    key: str = "",
) -> Reply:
    """Parses a reply, which is given without its end token. With no tools, nothing is a call.

    `opened` tells that the prompt opened a thinking block. The calls' ids are made from `key`.

    While a reply is not `finished`, what may yet turn out to be a marker is held back. So the
    thoughts, the content and each call's arguments only ever grow at their ends.
    """
    schemas = schemas_of(tools)
    is_harmony = call_format == "gpt-oss" and (
        opened or text.lstrip().startswith(("to=", "<|end|>"))
    )
    if is_harmony or opening_style(text) is HARMONY:
        parts = _split_channels(text, bool(schemas), opened, finished)
    elif not finished and call_format == "gpt-oss" and "to=".startswith(text.lstrip()):
        parts = _Parts("", "", [])
    else:
        parts = _split(text, schemas, call_format, opened, finished)
    calls, spans = [], []
    for number, (start, call) in enumerate(parts.calls):
        # Mistral's templates take nine letters and digits, and no other id.
        made = hashlib.sha256(f"{key} {number}".encode()).hexdigest()[:9]
        arguments = call.json or (text[slice(*call.arguments)] if finished else "")
        calls.append(ToolCall(call.id or made, text[slice(*call.name)], arguments))
        spans.append(CallSpan((start, call.end), call.name, call.arguments, call.closed))
    message = Message("assistant", parts.content, thinking=parts.thinking, tool_calls=tuple(calls))
    return Reply(message, tuple(spans))


def schemas_of(tools: Iterable[Tool]) -> Schemas:
    functions = (tool.get("function", tool) for tool in tools)
    return {each["name"]: each.get("parameters") or {} for each in functions if "name" in each}


def possible_start(text: str, stops: Sequence[str]) -> str:
    """Returns the longest end of `text` that more text could turn into one of `stops`."""
    longest = min(len(text), max(map(len, stops), default=1) - 1)
    ends = (text[-length:] for length in range(longest, 0, -1))
    return next((end for end in ends if any(s.startswith(end) and s != end for s in stops)), "")


def _settled(text: str, markers: Sequence[str]) -> str:
    return text.removesuffix(possible_start(text, markers))


def _split(
    text: str, schemas: Schemas, call_format: CallFormat, opened: bool, finished: bool
) -> _Parts:
    if not finished:
        if Scan.start(False).after(text).phase == "undecided":
            return _Parts("", "", [])
        if Scan.start(opened).after(text).phase == "thinking":
            settled = _settled(text, [style.close for style in STYLES])
            return _Parts(split_thinking(settled, opened)[0] or "", "", [])
    thoughts, answer = split_thinking(text, opened)
    if not schemas or call_format not in READERS:
        return _Parts(thoughts or "", answer, [])
    content, calls = _find_calls(text, len(text) - len(answer), schemas, call_format, finished)
    return _Parts(thoughts or "", content, calls)


def _find_calls(
    text: str, at: int, schemas: Schemas, call_format: CallFormat, finished: bool
) -> tuple[str, list[tuple[int, Written]]]:
    """Returns the text from `at` that is outside calls, and the calls. A marker that no call
    follows is text."""
    marker, read = READERS[call_format]
    pieces: list[str] = []
    calls: list[tuple[int, Written]] = []
    is_bare = call_format == "llama3" and text[at:].lstrip().startswith("{")
    while (start := at if is_bare else text.find(marker, at)) >= 0:
        pieces.append(text[at:start])
        at, is_bare = start + (0 if is_bare else len(marker)), False
        found = list(read(text, at, schemas))
        if not found:
            pieces.append(text[start:at])
        for call in found:
            calls.append((start, call))
            start = at = call.end
        if not finished and len(pieces) == 2:  # it may be a call whose name has not come yet
            return pieces[0].rstrip(), calls
    if not finished:  # text after a call waits for the end
        return (pieces[0] if pieces else _settled(text[at:], [marker])).rstrip(), calls
    content = "".join(pieces) + text[at:]
    return content.rstrip() if calls else content, calls


_BODY_ENDS = ("<|end|>", "<|call|>", "<|return|>")
_BODY_END = re.compile("|".join(map(re.escape, _BODY_ENDS)))
_RECIPIENT = re.compile(rf"to=(?:functions\.)?({NAME})")
_BODY = "<|message|>"


def _split_channels(text: str, has_tools: bool, opened: bool, finished: bool) -> _Parts:
    """Splits gpt-oss's reply, which is a series of messages. Each has a header that names its
    channel, and the tool if it is a call."""
    thoughts: list[str] = []
    content: list[str] = []
    calls: list[tuple[int, Written]] = []
    at, is_open = 0, opened and opening_style(text) is not HARMONY
    while is_open or (header_end := text.find(_BODY, at)) >= 0:
        start = 0 if is_open else header_end + len(_BODY)
        ending = _BODY_END.search(text, start)
        end, after = ending.span() if ending else (len(text), len(text))
        body = text[start:end] if ending or finished else _settled(text[start:], _BODY_ENDS)
        recipient = _RECIPIENT.search(text, at, start)
        if recipient and has_tools:
            closed = bool(ending) or json_end(body.lstrip(), 0)[1]
            calls.append((at, Written(recipient.span(1), (start, end), end, body.strip(), closed)))
        elif is_open or "<|channel|>analysis" in text[at:start]:
            thoughts.append(body.strip())
        else:
            content.append(body.lstrip())
        at, is_open = after, False
    return _Parts("\n".join(filter(None, thoughts)), "\n".join(filter(None, content)), calls)
