"""A conversation for a server that takes messages, and applies the real chat template itself.

Our prompt only marks the messages, which are read back from its ids. The calls in the server's
reply are written out as text in the Hermes form, so that they are shown and parsed like any others.
"""

import json
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import NamedTuple

from lmtui.remote.client import Body
from lmtui.remote.synthetic_ids import SyntheticTokenizer, control
from lmtui.remote.text_server import Chunk
from lmtui.text.openai_form import TOOL_CHOICES
from lmtui.text.prompt import Tool

_NAMES = ("system", "user", "assistant", "tool", "tools", "name", "tool_call_id", "tool_calls")
_MARKERS = {control(f"<|{name}|>"): name for name in _NAMES}
# Adding "" to the arguments fails on an object, so they are given as the text that was written.
_TEMPLATE = """\
{# A reply's calls are written between <tool_call> marks. #}
{% if tools %}<|tools|>{{ tools | tojson }}{% endif %}
{% for each in messages %}<|{{ each.role }}|>{{ each.content }}
{%- if each.name %}<|name|>{{ each.name }}{% endif %}
{% if each.tool_call_id %}<|tool_call_id|>{{ each.tool_call_id }}{% endif %}
{% for call in each.tool_calls %}{% set text = call.function.arguments + "" %}{% endfor %}
{% if each.tool_calls %}<|tool_calls|>{{ each.tool_calls | tojson }}{% endif %}
{% endfor %}
{% if add_generation_prompt %}<|assistant|>{% endif %}"""


class Chat(NamedTuple):
    """Messages and tools, in the form of OpenAI's chat completions."""

    messages: list[Body]
    tools: list[Tool]

    def for_completions(self, choice: str) -> Body:
        named = {"type": "function", "function": {"name": choice}}
        return {"messages": self.messages} | _offered(self.tools, choice, named)

    def for_responses(self, choice: str) -> Body:
        """Returns the same for OpenAI's responses, where calls and results are items."""
        items: list[Body] = []
        for each in self.messages:
            if each["role"] == "tool":
                result = {"call_id": each.get("tool_call_id", ""), "output": each["content"]}
                items.append({"type": "function_call_output", **result})
            elif each["content"] is not None:
                items.append({"role": each["role"], "content": each["content"]})
            for call in each.get("tool_calls", ()):
                items.append({"type": "function_call", "call_id": call["id"], **call["function"]})
        tools = [{"type": "function", **each["function"]} for each in self.tools]
        return {"input": items} | _offered(tools, choice, {"type": "function", "name": choice})


def marking_tokenizer() -> SyntheticTokenizer:
    tokenizer = SyntheticTokenizer(tuple(f"<|{name}|>" for name in _NAMES))
    tokenizer.chat_template = _TEMPLATE
    return tokenizer


def read_back(ids: list[int], text_of: Callable[[list[int]], str]) -> Chat | None:
    """Returns the chat that the ids mark, or None if they are a raw text."""
    if not ids or ids[0] not in _MARKERS:
        return None
    parts: list[tuple[str, str]] = []
    for is_marker, run in groupby(ids, _MARKERS.__contains__):
        if is_marker:
            parts += [(_MARKERS[token], "") for token in run]
        else:
            parts[-1] = parts[-1][0], text_of(list(run))
    messages: list[Body] = []
    tools = []
    try:
        for name, text in parts:
            if name == "tools":
                tools = json.loads(text)
            elif name == "tool_calls":
                messages[-1] |= {name: json.loads(text), "content": messages[-1]["content"] or None}
            elif name in ("name", "tool_call_id"):
                messages[-1][name] = text
            else:
                messages.append({"role": name, "content": text})
    except (ValueError, IndexError):  # the markers were typed, or the prompt was cut short
        return None
    return Chat(messages, tools) if messages else None


class WrittenCalls:
    """Gathers the calls of one reply, which may come in pieces."""

    def __init__(self) -> None:
        self._calls: dict[int, tuple[str, str]] = {}

    def among(self, event: Body, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        """Gives an event's chunks, with the calls as text just before the reply's end."""
        pieces = [
            (call.get("index", number), call.get("function") or {})
            for choice in event.get("choices") or ()
            for message in [choice.get("delta") or choice.get("message") or {}]
            for number, call in enumerate(message.get("tool_calls") or ())
        ]
        items = (event.get("response") or event).get("output") or ()
        pieces += [pair for pair in enumerate(items) if pair[1].get("type") == "function_call"]
        for number, piece in pieces:
            name, arguments = self._calls.get(number, ("", ""))
            more = piece.get("arguments") or ""
            arguments += more if isinstance(more, str) else json.dumps(more, ensure_ascii=False)
            self._calls[number] = name or piece.get("name") or "", arguments
        for chunk in chunks:
            if chunk.ending and self._calls:
                yield Chunk("\n".join(_hermes(*call) for call in self._calls.values()), [])
            if not self._calls or chunk.text or chunk.ending:  # not the calls' own raw tokens
                yield chunk


def _hermes(name: str, arguments: str) -> str:
    call = f'{{"name": {json.dumps(name)}, "arguments": {arguments or "{}"}}}'
    return f"<tool_call>\n{call}\n</tool_call>"


def _offered(tools: list[Tool], choice: str, named: Body) -> Body:
    if not tools:
        return {}
    chosen = {"tool_choice": choice if choice in TOOL_CHOICES else named}
    return {"tools": tools} | ({} if choice == "auto" else chosen)
