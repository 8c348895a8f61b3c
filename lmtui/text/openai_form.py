"""Messages and conversations as OpenAI's chat completions API writes them."""

import base64
import json
from typing import Any

from lmtui.text.images import ImageFile
from lmtui.text.prompt import Conversation, Message

TOOL_CHOICES = ("auto", "none", "required")
"""Any other `tool_choice` is the name of a tool."""


def as_openai(source: Conversation | Message) -> dict[str, Any]:
    """Returns a conversation as a request without its `model`, or a message as one of its items."""
    return _message(source) if isinstance(source, Message) else _request(source)


def _request(conversation: Conversation) -> dict[str, Any]:
    request: dict[str, Any] = {"messages": list(map(_message, conversation.messages))}
    settings = dict(conversation.settings)
    choice = settings.pop("tool_choice", conversation.tool_choice)
    if conversation.tools:
        request["tools"] = list(conversation.tools)
        if choice not in TOOL_CHOICES:
            request["tool_choice"] = {"type": "function", "function": {"name": choice}}
        elif choice != "auto":
            request["tool_choice"] = choice
    if conversation.thinking is not None:
        request["chat_template_kwargs"] = {"enable_thinking": conversation.thinking}
    return request | _sampling(settings)


def _sampling(settings: dict[str, Any]) -> dict[str, Any]:
    """Gives settings OpenAI's names. Those that OpenAI lacks keep the names that open servers
    share with us."""
    fields: dict[str, Any] = {
        name: list(each) if type(each) is tuple else each for name, each in settings.items()
    }
    if schema := fields.pop("json_schema", None):
        named = {"name": "answer", "schema": json.loads(schema)}
        fields["response_format"] = {"type": "json_schema", "json_schema": named}
    if bias := fields.pop("bias", {}) | dict.fromkeys(fields.pop("ban", ()), -100):
        fields["logit_bias"] = {str(token): amount for token, amount in bias.items()}
    if "repetition_penalty" in fields:
        fields["repeat_penalty"] = fields["repetition_penalty"]  # llama.cpp's name
    if fields.get("mirostat_tau"):
        fields["mirostat"] = 2
    return fields


def _message(message: Message) -> dict[str, Any]:
    fields: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.images:
        parts = [{"type": "image_url", "image_url": {"url": _url(each)}} for each in message.images]
        text = [{"type": "text", "text": message.content}] if message.content else []
        fields["content"] = parts + text
    if message.thinking:
        fields["reasoning_content"] = message.thinking
    if message.tool_calls:
        fields["content"] = fields["content"] or None
        fields["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments},
            }
            for call in message.tool_calls
        ]
    if message.role == "tool":
        fields["tool_call_id"] = message.tool_call_id
    if message.name:
        fields["name"] = message.name
    return fields


def _url(image: ImageFile) -> str:
    kind = {b"\x89": "png", b"\xff": "jpeg"}.get(image.data[:1], "webp")
    return f"data:image/{kind};base64,{base64.b64encode(image.data).decode()}"
