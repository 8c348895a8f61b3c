"""Finding a tool's definition or a call in a prompt, however the chat template has worded it."""

import json
import re
from collections.abc import Iterator
from typing import Any

from lmtui.interpret.attribution.splitting import Span

_SLACK = 80
"""The most characters of a template's own wording between two values, or around them."""
_UNSPOKEN = ("type", "required", "function", "parameters", "properties", "additionalProperties")


def find_worded(source: str, prompt: str, limit: int) -> Span | None:
    """Returns the last stretch before `limit` that spells the JSON `source`, or else its values."""
    if (at := prompt.rfind(source, 0, limit)) >= 0:
        return at, at + len(source)
    try:
        value = json.loads(source)
        inner = value.get("function", value)
        name = re.compile(rf"(?<!\w){re.escape(inner['name'])}(?!\w)")
    except (ValueError, AttributeError, KeyError):  # a call is as the model wrote it
        return None
    for spelling in (*_spellings(value), *_spellings(inner)):
        if (at := prompt.rfind(spelling, 0, limit)) >= 0:
            return at, at + len(spelling)
    rest = list(_values({key: each for key, each in inner.items() if key != "name"}))
    description = str(inner.get("description", "")).strip()
    matches = name.finditer(prompt, 0, limit)
    found = [_around(match.span(), rest, description, prompt) for match in matches]
    found.sort(key=lambda each: (each[0], each[1][0] - each[1][1]))
    # The name also stands in calls and in other text. Its own place has the most values, closest.
    count, span = found[-1] if found else (0, None)
    return span if span and (count or not rest) else None


def _spellings(value: Any) -> Iterator[str]:
    for indent in (None, 4, 2):
        yield json.dumps(value, ensure_ascii=False, indent=indent)
    yield json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _values(value: Any, are_names: bool = False) -> Iterator[str]:
    """Yields what any wording keeps: descriptions, the names of arguments, and their values."""
    if isinstance(value, dict):
        for key, each in value.items():
            if are_names:
                yield key
            if are_names or key not in _UNSPOKEN or isinstance(each, dict):
                yield from _values(each, not are_names and key in ("properties", "arguments"))
    elif isinstance(value, list):
        for each in value:
            yield from _values(each)
    elif value is not None and not isinstance(value, bool) and (text := str(value).strip()):
        yield text


def _around(span: Span, values: list[str], description: str, prompt: str) -> tuple[int, Span]:
    """Widens a name's span over the values beside it, and counts their characters."""
    (start, end), count = span, 0
    reach = end + sum(len(each) + _SLACK for each in values)
    for at, value in sorted((prompt.find(each, end, reach), each) for each in values):
        is_near = 0 <= at <= end + _SLACK
        if not is_near and value == description:  # it may stand before the name
            at = prompt.rfind(value, max(start - _SLACK - len(value), 0), start)
            is_near = at >= 0
        if is_near:
            start, end, count = min(start, at), max(end, at + len(value)), count + len(value)
    return count, (start, end)
