"""The grammar of a tool call in each model's format, in llguidance's dialect of Lark."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from lmtui.decoding.thoughts import Thoughts, closing
from lmtui.text.call_formats import GEMMA_QUOTE, CallFormat, Schemas, resolved, types_of
from lmtui.text.thinking import HARMONY, template_style
from lmtui.text.tokenizer import Tokenizer

# The spacing of chat templates, so that a forced call is rendered again as it was written. A
# keyword that llguidance cannot enforce is left to the check that follows.
_AS_TEMPLATES_WRITE = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "lenient": True,
    "coerce_one_of": True,
}
_JSON_CALLS: dict[CallFormat, tuple[str, str]] = {
    "hermes": ('<tool_call>\n{"name": "NAME", "arguments": ', "}\n</tool_call>"),
    "llama3": ('{"name": "NAME", "parameters": ', "}"),
    "mistral": ("[TOOL_CALLS]NAME[ARGS]", ""),
    "gpt-oss": (" to=functions.NAME<|channel|>commentary json<|message|>", ""),
}
"""What comes before and after the arguments, where they are JSON."""
_HERMES_LIST = ('<tool_call>[{"name": "NAME", "arguments": ', "}]</tool_call>")
"""SmolLM2's variant, which lists its calls inside one pair of tags."""
_DEEPEST = 6
"""How far Gemma's grammar follows a schema, which may refer to itself."""


class Grammar:
    """Collects rules. Each method returns an expression that other rules can use."""

    def __init__(self, tokenizer: Tokenizer, chat_template: str) -> None:
        self._template = chat_template
        self._special = {tokenizer.decode([token]): token for token in tokenizer.special_ids}
        longest_first = sorted(filter(None, self._special), key=len, reverse=True)
        self._splitter = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        self._rules: dict[tuple[str, str], str] = {}
        self._any_gemma_value = ""

    def source(self, start: str) -> str:
        rules = [f"{name}{how}: {body}" for (body, how), name in self._rules.items()]
        return "\n".join([f"start: {start}", *rules, self._any_gemma_value])

    def json(self, schema: dict[str, Any], layout: dict[str, Any] = _AS_TEMPLATES_WRITE) -> str:
        return self._rule(f"%json {json.dumps(schema | {'x-guidance': layout})}")

    def thoughts(self, thoughts: Thoughts, may_open: bool) -> str:
        """Returns what may come first: the rest of an open thinking block, or a whole one."""
        if thoughts.skipped is HARMONY and may_open:  # the prompt has begun a final message
            return self._text(closing(HARMONY))
        style = thoughts.style if thoughts.is_open else template_style(self._template)
        if style is None:
            return ""
        rest = f"{self._until(closing(style))} /\\n{{1,2}}/?"
        if thoughts.is_open:
            return rest
        whole = f'"\\n"? ({self._text(style.open.strip())} {rest})?'
        return whole if may_open and not thoughts.skipped else ""

    def call(self, call_format: CallFormat, schemas: Schemas) -> str:
        """Returns one call of any of these tools."""
        return _any_of(self._call(call_format, *each) for each in schemas.items())

    def _call(self, call_format: CallFormat, name: str, schema: dict[str, Any]) -> str:
        text = self._text
        if call_format == "qwen-xml":
            parameters = (
                self._tagged(f"<parameter={key}>\n", each, schema, "\n</parameter>\n") + mark
                for key, each, mark in _parameters(schema)
            )
            head, tail = f"<tool_call>\n<function={name}>\n", "</function>\n</tool_call>"
            return " ".join([text(head), *parameters, text(tail)])
        if call_format == "glm":
            gap = "\n" if re.search(r"</arg_key>(\n|\\n)", self._template) else ""
            parameters = (
                self._tagged(opening, each, schema, f"</arg_value>{gap}") + mark
                for key, each, mark in _parameters(schema)
                for opening in [f"<arg_key>{key}</arg_key>{gap}<arg_value>"]
            )
            return " ".join([text(f"<tool_call>{name}{gap}"), *parameters, text("</tool_call>")])
        if call_format == "gemma":
            arguments = self._gemma_object(schema, schema, _DEEPEST)
            return f"{text(f'<|tool_call>call:{name}')} {arguments} {text('<tool_call|>')}"
        # Left open, an object would let the model make up arguments until it runs out of tokens.
        is_listed = "properties" in schema or schema.keys() <= {"type"}
        closed = {"additionalProperties": False} if is_listed else {}
        arguments = self.json({"type": "object", **closed, **schema})
        if call_format == "mistral-list":
            gap = " " if "[TOOL_CALLS] [" in self._template else ""
            head = text(f'[TOOL_CALLS]{gap}[{{"name": "{name}", "arguments": ')
            before, after = text(', "id": "'), text('"}]')
            return f"{head} {arguments} {before} /[a-zA-Z0-9]{{9}}/ {after}"
        head, tail = _JSON_CALLS[call_format]
        if call_format == "hermes" and "<tool_call>[" in self._template:
            head, tail = _HERMES_LIST
        return f"{text(head.replace('NAME', name))} {arguments} {text(tail)}"

    def _tagged(self, start: str, schema: Any, root: dict[str, Any], end: str) -> str:
        """Returns a value whose strings have no quotes, between its tags."""
        schema, types = resolved(schema, root), types_of(schema, root)
        if "string" not in types:
            value = self.json(_with_definitions(schema, root))
            if types == {"boolean"}:  # some templates teach Python's spelling
                value = '("true" | "false" | "True" | "False")'
        elif "enum" in schema:
            words = (each if isinstance(each, str) else json.dumps(each) for each in schema["enum"])
            value = _any_of(map(self._text, words))
        else:
            return f"({self._text(start)} {self._until(end)})"
        return f"({self._text(start)} {value} {self._text(end)})"

    def _gemma_object(self, schema: dict[str, Any], root: dict[str, Any], depth: int) -> str:
        members = [
            (f"{self._text(key + ':')} {self._gemma(each, root, depth - 1)}", mark)
            for key, each, mark in sorted(_parameters(schema), key=lambda each: each[0].lower())
        ]
        rest, body = "", ""  # from the last member back: with a comma before them, and without
        for member, mark in reversed(members):
            first = f"{member} {rest}"
            body = self._rule(f"{first} | {body}" if mark and body else first)
            rest = self._rule(f'("," {member}){mark} {rest}')
        may_be_empty = members and all(mark for _, mark in members)
        return f'"{{" {body}{"?" if may_be_empty else ""} "}}"'

    def _gemma(self, schema: Any, root: dict[str, Any], depth: int) -> str:
        schema, types = resolved(schema, root), types_of(schema, root)
        string = f"{self._text(GEMMA_QUOTE)} {self._until(GEMMA_QUOTE)}"
        if "enum" in schema:
            return _any_of(
                self._text(GEMMA_QUOTE + v + GEMMA_QUOTE if isinstance(v, str) else json.dumps(v))
                for v in schema["enum"]
            )
        if depth and (options := schema.get("anyOf") or schema.get("oneOf")):
            return _any_of(self._gemma(each, root, depth - 1) for each in options)
        if depth and len(types) > 1:
            return _any_of(
                self._gemma(schema | {"type": t}, root, depth - 1) for t in sorted(types)
            )
        if depth and "properties" in schema:
            return self._rule(self._gemma_object(schema, root, depth))
        if depth and types == {"array"}:
            item = self._gemma(schema.get("items"), root, depth - 1)
            return self._rule(f'"[" ({item} ("," {item})*)? "]"')
        if types == {"string"}:
            return self._rule(string)
        if types and types <= {"integer", "number", "boolean", "null"}:
            return self.json(_with_definitions(schema, root))
        self._any_gemma_value = (
            f"value: {string} | {self.json({'type': ['number', 'boolean', 'null']})} | object"
            ' | "[" (value ("," value)*)? "]"\n'
            'object: "{" (/\\w+:/ value ("," /\\w+:/ value)*)? "}"'
        )
        return "object" if types == {"object"} else "value"

    def _text(self, text: str) -> str:
        """Returns exactly this text, in which the spelling of a control token is that token."""
        return " ".join(
            f"<[{self._special[part]}]>" if part in self._special else _quoted(part)
            for part in self._splitter.split(text)
            if part
        )

    def _until(self, marker: str) -> str:
        """Returns any text, up to and with the first `marker`."""
        first = next(filter(None, self._splitter.split(marker)))
        if first in self._special:
            return f"/(?s:.+)/? {self._text(marker)}"
        body = self._rule(f"/(?s:.*)/ {_quoted(first)}", "[lazy]")
        return f"{body} {self._text(marker.removeprefix(first))}"

    def _rule(self, body: str, how: str = "") -> str:
        return self._rules.setdefault((body, how), f"rule{len(self._rules)}")


def _parameters(schema: dict[str, Any]) -> Iterator[tuple[str, Any, str]]:
    """Yields each parameter's name and schema, and `?` if it may be left out."""
    required = schema.get("required", ())
    for key, each in schema.get("properties", {}).items():
        yield key, each, "" if key in required else "?"


def _with_definitions(schema: dict[str, Any], root: dict[str, Any]) -> dict[str, Any]:
    return {key: root[key] for key in ("$defs", "definitions") if key in root} | schema


def _any_of(options: Iterable[str]) -> str:
    return f"({' | '.join(options)})"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
