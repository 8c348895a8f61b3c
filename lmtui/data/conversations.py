"""Conversations, from a file or from parsed JSON, in the forms that applications and data sets
use."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from lmtui.data import request_fields
from lmtui.data.binary_tables import binary_kind, parquet_values
from lmtui.data.json_fields import Place, described
from lmtui.data.json_rows import json_values
from lmtui.data.messages import is_message, parse_messages
from lmtui.text.openai_form import as_openai
from lmtui.text.prompt import Conversation, Tool
from lmtui.util.errors import LmtuiError, shortened
from lmtui.util.files import STDIN, read_text, user_path

__all__ = [
    "as_openai",
    "parse_conversation",
    "parse_tools",
    "read_conversation",
    "read_conversations",
    "read_tools",
]

MAX_MEGABYTES = 256

_DECODER = json.JSONDecoder(strict=False)  # people type line ends into a string
_NUMBERED = re.compile(r"(.+):(\d{1,18})", re.DOTALL)
_CONSTRAINTS = ("regex", "json_schema", "choices")
_LISTS = ("messages", "conversations", "conversation")


def read_conversations(name: str | Path) -> list[Conversation]:
    """Reads every conversation of a file, or with `FILE:3` only the third."""
    path, number = _path_and_number(name)
    source, folder = _source(path), path.parent
    values = _values(path)
    if number is not None:
        total = 0
        for total, value in enumerate(values, 1):
            if total == number:
                return [parse_conversation(value, f"{source}:{number}", folder)]
        raise LmtuiError(f"{source} has no conversation {number}. It holds {_range(total)}.")
    listed, warned = list(values), set[str]()
    return [
        _parse(value, Place(f"{source}:{at}" if len(listed) > 1 else source, folder, warned=warned))
        for at, value in enumerate(listed, 1)
    ]


def read_conversation(name: str | Path) -> Conversation:
    """Reads the only conversation of a file, or with `FILE:3` the third."""
    path, number = _path_and_number(name)
    if number is not None:
        return read_conversations(name)[0]
    first = next(values := _values(path))
    if others := sum(1 for _ in values):
        raise LmtuiError(
            f"{_source(path)} holds {others + 1:,} conversations. Name one, as in {path}:1"
        )
    return parse_conversation(first, _source(path), path.parent)


def read_tools(name: str | Path) -> tuple[Tool, ...]:
    """Reads a list of tools, a tool on each line, or the tools of a request."""
    path = user_path(name)
    values = [value for _, value in json_values(_source(path), read_text(path, 8), _DECODER)]
    match values:
        case [{"tools": listed} | {"functions": listed} | {"result": {"tools": listed}}]:
            values = listed
        case [list(listed)]:
            values = listed
    if not (tools := parse_tools(values, _source(path))):
        raise LmtuiError(f"{_source(path)} holds no tools.")
    return tools


def parse_tools(value: Any, where: str = "tools") -> tuple[Tool, ...]:
    """Parses a list of tools in OpenAI's, Anthropic's or MCP's form."""
    return request_fields.parse_tools(value, Place(where))


def parse_conversation(
    value: Any, where: str = "The request", folder: Path | None = None
) -> Conversation:
    """Parses a conversation in any form. Errors and warnings begin with `where`.

    An image's path is relative to `folder`. Without one no local file is read, as a server needs.
    """
    return value if isinstance(value, Conversation) else _parse(value, Place(where, folder))


def _parse(value: Any, place: Place) -> Conversation:
    request = {"messages": value} if isinstance(value, list | tuple) else value
    if not isinstance(request, dict):
        raise place.error(f"must be a request or a list of messages, not {described(value)}.")
    if isinstance(request.get("body"), dict):  # a line of a batch
        request = request["body"]
    messages = parse_messages(_listed(request, place), place, request.get("system"))
    key = "tools" if request.get("tools") else "functions"
    tools = request_fields.parse_tools(request.get(key), place.at(key))
    is_request = "messages" in request  # a data set's other columns are not settings
    settings = request_fields.parse_settings(request, place) if is_request else {}
    choice = request_fields.parse_tool_choice(request, tools, place)
    if choice not in ("auto", "none"):  # a format is for an answer in text, and this is a call
        settings = {name: each for name, each in settings.items() if name not in _CONSTRAINTS}
    thinking = request_fields.parse_thinking(request, place)
    return Conversation(
        messages=messages, tools=tools, tool_choice=choice, settings=settings, thinking=thinking
    )


def _listed(request: dict[str, Any], place: Place) -> list[Any]:
    """Returns the messages that a request or a row holds, still unparsed."""
    for key in _LISTS:
        if request.get(key) is not None:
            here = place.at(key)
            if not (items := here.check(here.decoded(request[key]), list)):
                raise here.error("is empty. It needs at least one message.")
            return items
    if "instruction" in request:
        return _alpaca(request, place)
    if "prompt" in request and "completion" in request:
        return _turns(request, "prompt", "user", place) + _turns(
            request, "completion", "assistant", place
        )
    if isinstance(request.get("prompt"), list):
        return _turns(request, "prompt", "user", place)
    keys = shortened(", ".join(f"'{key}'" for key in islice(request, 12))) or "none"
    raise place.error(
        f"has no 'messages' (its fields: {keys}). A conversation has 'messages', ShareGPT's "
        "'conversations', Alpaca's 'instruction', or a 'prompt' and a 'completion'."
    )


def _turns(row: dict[str, Any], key: str, role: str, place: Place) -> list[Any]:
    if isinstance(row[key], list):
        return list(row[key])
    return [{"role": role, "content": place.required(row, key, str)}]


def _alpaca(row: dict[str, Any], place: Place) -> list[Any]:
    turns = []
    for at, pair in enumerate(place.optional(row, "history", list)):
        if not isinstance(pair, list) or len(pair) != 2:
            raise place.at("history").at(at).error("must be a question and its answer.")
        turns += [{"role": "user", "content": pair[0]}, {"role": "assistant", "content": pair[1]}]
    parts = [place.required(row, "instruction", str)]
    parts += [place.optional(row, key, str) for key in ("input", "context")]
    turns.append({"role": "user", "content": "\n\n".join(filter(None, parts))})
    if key := next((key for key in ("output", "response") if key in row), None):
        turns += _turns(row, key, "assistant", place)
    return turns


def _values(path: Path) -> Iterator[Any]:
    """Yields each conversation of a file, unparsed. There is at least one."""
    if binary_kind(path) == "parquet":
        values = parquet_values(path, MAX_MEGABYTES)
    else:
        text = read_text(path, MAX_MEGABYTES)
        values = (value for _, value in json_values(_source(path), text, _DECODER))
    first = list(islice(values, 2))
    if len(first) == 1 and isinstance(first[0], list):
        first = first[0]
    if not first:
        raise LmtuiError(f"{_source(path)} is empty, so it holds no conversation.")
    if any(map(is_message, first[:2])):
        yield [*first, *values]
    else:
        yield from chain(first, values)


def _path_and_number(name: str | Path) -> tuple[Path, int | None]:
    """Splits `FILE:3`, unless a file has that very name."""
    path = user_path(name)
    if (match := _NUMBERED.fullmatch(str(name))) and not path.exists():
        return user_path(match[1]), int(match[2])
    return path, None


def _source(path: Path) -> str:
    return "Standard input" if path == STDIN else str(path)


def _range(total: int) -> str:
    return "only number 1" if total == 1 else f"numbers 1 to {total:,}"
