"""How each family of models writes a tool call, and where a text holds one.

transformers' response parser is not used: it needs a description that few checkpoints ship, gives
no positions, and neither the app nor the llama.cpp backend imports transformers.
"""

import ast
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import msgspec

CallFormat = Literal[
    "hermes", "qwen-xml", "glm", "llama3", "mistral", "mistral-list", "gpt-oss", "gemma", "unknown"
]
Range = tuple[int, int]
Schemas = dict[str, dict[str, Any]]
"""The JSON schema of each tool's arguments, by the tool's name."""

GEMMA_QUOTE = '<|"|>'
NAME = r"[^\s<>\[\]{}\"]{1,200}"

# In order: the later marks also occur in the templates of the earlier formats.
_TELLTALES: tuple[tuple[str, CallFormat], ...] = (
    ("<|tool_call>", "gemma"),
    ("<|channel|>", "gpt-oss"),
    ("[ARGS]", "mistral"),
    ("[TOOL_CALLS]", "mistral-list"),
    ("<arg_key>", "glm"),
    ("<function=", "qwen-xml"),
    ("<tool_call>", "hermes"),
    ("ipython", "llama3"),
    ("tool_calls", "unknown"),
)


def call_format(chat_template: str | None) -> CallFormat:
    """Returns the format in which a chat template writes calls. Hermes's, the most common, stands
    in if it writes none."""
    return next((name for mark, name in _TELLTALES if mark in (chat_template or "")), "hermes")


class Written(NamedTuple):
    """A call as it stands in a text."""

    name: Range
    arguments: Range
    end: int
    json: str
    """The arguments. Those that have to be converted are empty until the call is closed."""
    closed: bool
    id: str = ""


Reader = Callable[[str, int, Schemas], Iterator[Written]]
"""Yields the calls that follow a marker, which ends at the given place."""

_STRING = r'"(?:[^"\\]|\\.?)*+(?P<quote>")?'
_JSON_PART = re.compile(_STRING + r"|<|\[TOOL_CALLS\]|[\[\]{}]", re.DOTALL)
_SCALAR = re.compile(r"[\w.+-]*")
_MEMBER = re.compile(r'\s*[{,]\s*"(\w+)"\s*:\s*')
_LIST_START = re.compile(r"\s*\[?\s*")
_NEXT_OBJECT = re.compile(r"\s*[,;]?\s*(?=\{)")
_OBJECT_END = re.compile(r"(\s*\})?(?:\s*\](?!\w))?(\s*</tool_call>)?")


def json_end(text: str, start: int) -> tuple[int, bool]:
    """Returns where the JSON value at `start` ends, valid or not, and whether it is complete. A
    marker outside a string ends it too."""
    if not text.startswith(("{", "[", '"'), start):
        end = _after(_SCALAR, text, start)
        return end, start < end < len(text)
    depth = 0
    for part in _JSON_PART.finditer(text, start):
        if part[0] in ("<", "[TOOL_CALLS]"):
            return start + len(text[start : part.start()].rstrip()), False
        depth += (part[0] in ("{", "[")) - (part[0] in ("}", "]"))
        if not depth:
            return part.end(), not part[0].startswith('"') or bool(part["quote"])
    return max(start, len(text.rstrip())), False


def _after(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at


def _read_objects(text: str, at: int, _: Schemas, bare: bool = False) -> Iterator[Written]:
    """Reads objects with a name and arguments. A `bare` one has no marker, so it needs both."""
    at = _after(_LIST_START, text, at)
    while text.startswith("{", at):
        members: dict[str, tuple[int, int, bool]] = {}
        while (member := _MEMBER.match(text, at)) and not (members and "{" in member[0]):
            at, complete = json_end(text, member.end())
            members.setdefault(member[1], (member.end(), at, complete))
        strings = {
            key: (start + 1, end - 1)
            for key, (start, end, complete) in members.items()
            if complete and text[start] == '"'
        }
        given = members.get("arguments") or members.get("parameters")
        if "name" not in strings or (bare and not given):
            return
        ending = _OBJECT_END.match(text, at)
        assert ending
        closed = bool(ending[1] or ending[2])
        start, end, complete = given or (at, at, False)
        arguments = text[start:end] if given or not closed else "{}"
        if arguments.startswith('"'):  # JSON inside a string, as OpenAI's API has it
            arguments = str(_decoded(arguments)) if complete else ""
        own_id = text[slice(*strings.get("id", (0, 0)))]
        yield Written(strings["name"], (start, end), ending.end(), arguments, closed, own_id)
        if ending[2] or not (following := _NEXT_OBJECT.match(text, ending.end())):
            return
        at = following.end()


def _read_bare_objects(text: str, at: int, schemas: Schemas) -> Iterator[Written]:
    return _read_objects(text, at, schemas, bare=True)


_MISTRAL_HEAD = re.compile(rf"\s*({NAME})(?:\[CALL_ID\](\w*))?\[ARGS\]\s*")


def _read_mistral(text: str, at: int, schemas: Schemas) -> Iterator[Written]:
    if head := _MISTRAL_HEAD.match(text, at):
        start, (end, closed) = head.end(), json_end(text, head.end())
        yield Written(head.span(1), (start, end), end, text[start:end], closed, head[2] or "")
    else:
        yield from _read_objects(text, at, schemas)


def _tag_reader(head: str, parameter: str, tail: str) -> Reader:
    """Makes the reader of a format that puts each argument, as plain text, between tags."""
    heads, tails = re.compile(head), re.compile(tail)
    parameters = re.compile(parameter, re.DOTALL)

    def read(text: str, at: int, schemas: Schemas) -> Iterator[Written]:
        if not (named := heads.match(text, at)):
            return
        schema, values, at = schemas.get(named[1], {}), {}, named.end()
        while each := parameters.match(text, at):
            types: set[str] = set()
            with suppress(AttributeError, TypeError):  # a malformed schema, which the check names
                types = types_of(schema.get("properties", {}).get(each[1]), schema)
            values[each[1]], at = _typed(each[2], types), each.end()
        if ending := tails.match(text, at):
            arguments = json.dumps(values, ensure_ascii=False)
            yield Written(named.span(1), (named.end(), at), ending.end(), arguments, True)
        else:
            yield Written(named.span(1), (named.end(), len(text)), len(text), "", False)

    return read


_GEMMA_HEAD = re.compile(rf"\s*call:({NAME})(?=\{{)")
_GEMMA_PART = re.compile(
    r'<\|"\|>(?P<string>.*?)(?:<\|"\|>|\Z)|(?P<end><tool_call\|>)'
    r'|(?<=[{,])\s*(?P<key>[^\s:,{}\[\]<"][^:,{}\[\]<"]{0,200}):|\bNone\b',
    re.DOTALL,
)


def _read_gemma(text: str, at: int, _: Schemas) -> Iterator[Written]:
    def as_json(part: re.Match[str]) -> str:
        if part["key"]:
            return json.dumps(part["key"].strip(), ensure_ascii=False) + ":"
        return "null" if part[0] == "None" else json.dumps(part["string"], ensure_ascii=False)

    if not (head := _GEMMA_HEAD.match(text, at)):
        return
    start = head.end()
    if ending := next((each for each in _GEMMA_PART.finditer(text, start) if each["end"]), None):
        arguments = _GEMMA_PART.sub(as_json, text[start : ending.start()])
        if isinstance(value := _decoded(arguments), dict):
            arguments = json.dumps(value, ensure_ascii=False)
        yield Written(head.span(1), (start, ending.start()), ending.end(), arguments, True)
    else:
        yield Written(head.span(1), (start, len(text)), len(text), "", False)


def resolved(schema: Any, root: dict[str, Any]) -> dict[str, Any]:
    """Returns a schema, or the definition in `root` that it refers to."""
    if isinstance(schema, dict) and isinstance(reference := schema.get("$ref"), str):
        schema = root
        for key in reference.split("/")[1:]:
            schema = schema.get(key) if isinstance(schema, dict) else None
    return schema if isinstance(schema, dict) else {}


def types_of(schema: Any, root: dict[str, Any]) -> set[str]:
    """Returns the JSON types that a schema names, itself or in its alternatives."""
    schema, found = resolved(schema, root), set()
    for each in (schema, *schema.get("anyOf", ()), *schema.get("oneOf", ())):
        each = resolved(each, root)
        named = each.get("type", [])
        found |= {named} if isinstance(named, str) else set(named)
        found |= {_TYPES[type(value)] for value in each.get("enum", ())}
    return found


_TYPES: dict[type, str] = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}


def _typed(text: str, types: set[str]) -> Any:
    """Reads an argument that was written as plain text. Only its schema tells 75001 from "75001".
    Some templates teach Python's spelling, as in `False`."""
    if types == {"string"}:
        return text
    value = _decoded(text)
    if value is text and types:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = json.loads(json.dumps(ast.literal_eval(text.strip()), allow_nan=False))
    kind = _TYPES[type(value)]
    fits = kind in types or (kind == "integer" and "number" in types)
    return text if kind == "string" or ("string" in types and not fits) else value


def _decoded(text: str) -> Any:
    """Returns the value that a text is the JSON of, or else the text."""
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return text


READERS: dict[CallFormat, tuple[str, Reader]] = {
    "hermes": ("<tool_call>", _read_objects),
    "qwen-xml": (
        "<tool_call>",
        _tag_reader(
            rf"\s*<function=({NAME})>",
            r"\s*<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>",
            r"\s*</function>(?:\s*</tool_call>)?",
        ),
    ),
    "glm": (
        "<tool_call>",
        _tag_reader(
            rf"\s*({NAME})(?=[\s<])",
            r"\s*<arg_key>([^<]+)</arg_key>\s*<arg_value>(.*?)</arg_value>",
            r"\s*</tool_call>",
        ),
    ),
    "llama3": ("<|python_tag|>", _read_bare_objects),
    "mistral": ("[TOOL_CALLS]", _read_mistral),
    "mistral-list": ("[TOOL_CALLS]", _read_mistral),
    "gemma": ("<|tool_call>", _read_gemma),
}
"""Each format's marker, and what reads on from it. Llama 3 may leave its marker out. gpt-oss has
none: its calls are messages of their own."""
