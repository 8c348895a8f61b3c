"""A conversation's messages, in OpenAI's, Anthropic's or ShareGPT's form."""

import base64
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any
from urllib.parse import unquote

from msgspec import structs

from lmtui.data.json_fields import Place
from lmtui.text.images import MAX_IMAGES, ImageFile, image_from_bytes, read_image
from lmtui.text.prompt import MAX_PROMPT_CHARACTERS, Message, Role, ToolCall
from lmtui.util.errors import LmtuiError, did_you_mean, shortened
from lmtui.util.files import user_path

MAX_MESSAGES = 10_000

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "ai", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "function_response", "ipython"), "tool"),
}
_THOUGHTS = ("reasoning_content", "reasoning", "thinking")
_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*://", re.IGNORECASE)


def is_message(value: Any) -> bool:
    keys = value.keys() if isinstance(value, dict) else set()
    return isinstance(value, Message) or (
        keys.isdisjoint(("messages", "conversations"))
        and not keys.isdisjoint(("role", "from", "content", "value"))
    )


def parse_messages(items: list[Any], place: Place, system: Any = None) -> tuple[Message, ...]:
    """Parses a list of messages. `system` is a system prompt that stands beside the list."""
    if len(items) > MAX_MESSAGES:
        raise place.error(f"has {len(items):,} messages. The limit is {MAX_MESSAGES:,}.")
    reader, messages = _Reader(), list[Message]()
    if system:
        messages += reader.content(Message("system", ""), system, place.at("system"))
    for number, item in enumerate(items, 1):
        messages += reader.message(item, place.numbered("message", number))
    length = sum(
        len(each.content) + len(each.thinking) + sum(len(c.arguments) for c in each.tool_calls)
        for each in messages
    )
    if length > MAX_PROMPT_CHARACTERS:
        raise place.error(
            f"has {length:,} characters. A prompt's limit is {MAX_PROMPT_CHARACTERS:,}."
        )
    return tuple(_linked(messages))


class _Reader:
    """Reads the messages of one conversation, and counts their images before it decodes them."""

    def __init__(self) -> None:
        self._images = 0

    def message(self, item: Any, place: Place) -> list[Message]:
        """Returns several for one of Anthropic's that holds the results of tools."""
        if isinstance(item, Message):
            return [item]
        fields = place.check(item, dict)
        is_sharegpt = "role" not in fields and "from" in fields
        role_key, key = ("from", "value") if is_sharegpt else ("role", "content")
        spelled = place.required(fields, role_key, str).strip().lower()
        if spelled not in _ROLES:
            advice = did_you_mean(spelled, dict.fromkeys(_ROLES.values()))
            raise place.at(role_key).error(f"is '{shortened(spelled)}', which is no role. {advice}")
        content = fields.get(key)
        if content is None:
            content = place.optional(fields, "refusal", str) or None
        if spelled == "function_call":
            calls, content = _sharegpt_calls(content, place.at(key)), None
        else:
            calls = _calls(fields, place)
        pictures = enumerate(place.optional(fields, "images", list))  # as Ollama has them
        message = Message(
            _ROLES[spelled],
            "",
            images=tuple(self._from_base64(x, place.at("images").at(at)) for at, x in pictures),
            thinking=next(filter(None, (place.optional(fields, k, str) for k in _THOUGHTS)), ""),
            tool_calls=calls,
            tool_call_id=place.optional(fields, "tool_call_id", str),
            name=place.optional(fields, "name", str) or place.optional(fields, "tool_name", str),
        )
        may_be_empty = calls or message.thinking or message.images
        if content is None and not (may_be_empty or (key in fields and spelled == "assistant")):
            raise place.at(key).error("is missing. It must be text, or a list of parts.")
        messages = self.content(message, "" if content is None else content, place.at(key))
        if messages[-1].tool_calls and message.role != "assistant":
            raise place.error(f"calls a tool as '{spelled}'. Only the assistant calls tools.")
        return messages

    def content(self, message: Message, content: Any, place: Place) -> list[Message]:
        """Gives a message its content. The results of tools in it come first, as messages."""
        if message.role == "tool" and not _is_text_or_parts(content):
            content = place.encoded(content)  # a result that was logged as the value itself
        if not isinstance(content, list | tuple):
            return [structs.replace(message, content=place.check(content, str))]
        texts, thoughts, results = list[str](), [message.thinking], list[Message]()
        images, calls = list(message.images), list(message.tool_calls)
        for at, item in enumerate(content):
            here = place.at(at)
            part = {"type": "text", "text": item} if isinstance(item, str) else item
            match here.required(here.check(part, dict), "type", str):
                case "text" | "input_text" | "output_text":
                    texts.append(here.required(part, "text", str))
                case "refusal":
                    texts.append(here.required(part, "refusal", str))
                case "thinking":
                    thoughts.append(here.required(part, "thinking", str))
                case "redacted_thinking":
                    here.warn("holds encrypted thoughts, which are left out.")
                case "image" | "image_url" | "input_image":
                    if any(texts):
                        here.warn("is an image after text. The model is shown the image first.")
                    images.append(self._image(part, here))
                case "tool_use":
                    calls.append(_call(part, here))
                case "tool_result":
                    results += self._result(part, here)
                case kind:
                    raise here.at("type").error(
                        f"is '{shortened(kind)}', which lmtui cannot read. "
                        "Replace that part with text or an image."
                    )
        if results and not (texts or images or calls):
            return results
        filled = structs.replace(
            message,
            content="\n".join(texts),
            thinking="\n".join(filter(None, thoughts)),
            images=tuple(images),
            tool_calls=tuple(calls),
        )
        return [*results, filled]

    def _result(self, part: dict[str, Any], place: Place) -> list[Message]:
        if place.path.count("content") > 1:
            raise place.error("is a tool's result inside another.")
        if part.get("is_error"):
            place.at("is_error").warn("is left out: the model sees only the result's text.")
        result = Message("tool", "", tool_call_id=place.required(part, "tool_use_id", str))
        content = part.get("content")
        return self.content(result, "" if content is None else content, place.at("content"))

    def _image(self, part: dict[str, Any], place: Place) -> ImageFile:
        key = next((k for k in ("image_url", "source", "url", "path", "image") if part.get(k)), "")
        if not key:
            raise place.error("is an image with no 'image_url' or 'source'.")
        source, place = part[key], place.at(key)
        if isinstance(source, dict):
            if source.get("type") == "base64":
                return self._from_base64(source.get("data"), place.at("data"))
            source, place = place.required(source, "url", str), place.at("url")
        if place.check(source, str)[:5].lower() == "data:":
            return self._from_base64(source.partition(",")[2], place)
        return self._from_file(source, place)

    def _from_base64(self, text: Any, place: Place) -> ImageFile:
        self._count(place)
        try:
            data = base64.b64decode("".join(place.check(text, str).split()) + "==")
        except ValueError:
            raise place.error("is not valid base64.") from None
        return structs.replace(image_from_bytes(str(place), data), name=f"image {self._images}")

    def _from_file(self, name: str, place: Place) -> ImageFile:
        self._count(place)
        if name.startswith("file://"):
            name = unquote(name.removeprefix("file://"))
        elif _SCHEME.match(name):
            remedy = "its path or a data: URL" if place.folder else "it as a data: URL"
            raise place.error(
                f"is the address {shortened(name)}, and lmtui fetches none. "
                f"Download the image, and give {remedy}."
            )
        if place.folder is None:
            raise place.error("must be a data: URL. Local files are not read here.")
        try:
            if not (path := place.folder / user_path(name)).is_file():
                raise LmtuiError(f"There is no file {shortened(str(path))}.")
            return structs.replace(read_image(path.absolute()), name=path.name)
        except LmtuiError as error:
            raise LmtuiError(f"{place}: {error}") from None

    def _count(self, place: Place) -> None:
        self._images += 1
        if self._images > MAX_IMAGES:
            raise place.error(f"is past the limit of {MAX_IMAGES} images in a prompt.")


def _is_text_or_parts(content: Any) -> bool:
    if not isinstance(content, list | tuple):
        return isinstance(content, str)
    kinds = [each.get("type") if isinstance(each, dict) else None for each in content]
    parts = ("text", "input_text", "image", "image_url", "input_image", "document", "tool_result")
    return bool(kinds) and all(kind in parts for kind in kinds)


def _calls(fields: dict[str, Any], place: Place) -> tuple[ToolCall, ...]:
    if fields.get("function_call"):
        return (_call(fields["function_call"], place.at("function_call")),)
    here = place.at("tool_calls")
    listed = here.check(here.decoded(fields.get("tool_calls") or []), list)
    return tuple(_call(each, here.at(at)) for at, each in enumerate(listed))


def _sharegpt_calls(value: Any, place: Place) -> tuple[ToolCall, ...]:
    calls = place.decoded(value)
    return tuple(_call(each, place) for each in (calls if isinstance(calls, list) else [calls]))


def _call(item: Any, place: Place) -> ToolCall:
    fields = place.check(item, dict)
    id_ = place.optional(fields, "id", str)
    if fields.get("function") is not None:
        fields, place = place.required(fields, "function", dict), place.at("function")
    name = place.required(fields, "name", str)
    key = next((k for k in ("input", "args", "parameters") if k in fields), "arguments")
    arguments, place = fields.get(key), place.at(key)
    if isinstance(arguments, str):
        return ToolCall(id_, name, place.check(arguments, str))
    return ToolCall(id_, name, place.encoded(place.check(arguments or {}, dict)))


def _linked(messages: Iterable[Message]) -> Iterator[Message]:
    """Gives an id to each call that has none, and ties each result without one to its call."""
    ids = (f"call{number:05}" for number in count(1))  # Mistral's template wants nine characters
    waiting: deque[ToolCall] = deque()
    for message in messages:
        if message.tool_calls:
            calls = [structs.replace(each, id=each.id or next(ids)) for each in message.tool_calls]
            waiting = deque(calls)
            yield structs.replace(message, tool_calls=tuple(calls))
        elif message.role == "tool" and waiting:
            named = (c for c in waiting if c.id == message.tool_call_id or c.name == message.name)
            waiting.remove(call := next(named, waiting[0]))
            yield structs.replace(message, tool_call_id=message.tool_call_id or call.id)
        else:
            yield message
