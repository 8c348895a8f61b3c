"""The arguments that say what is measured: a text, or conversations."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lmtui.comparison.turns import Chats
from lmtui.comparison.windows import Measured
from lmtui.data.conversations import parse_conversation, read_conversations
from lmtui.data.messages import is_message
from lmtui.text.prompt import Conversation
from lmtui.util.errors import LmtuiError

Conversations = str | Path | Conversation | Mapping[str, Any] | Sequence[Any]
"""A file, a request, a list of messages, or a list of requests or of such lists."""


def what_to_measure(text: str | None, messages: Conversations | None) -> Measured:
    if messages is None:
        if text is None:
            raise LmtuiError("Give a text to measure, or conversations as messages=.")
        return text
    if text:
        raise LmtuiError("Give a text or messages=, not both.")
    if isinstance(messages, str | Path):
        return Chats(tuple(read_conversations(messages)))
    if isinstance(messages, Sequence) and not any(map(is_message, messages)):
        numbered = enumerate(messages, 1)
        return Chats(tuple(parse_conversation(x, f"Conversation {n}", Path()) for n, x in numbered))
    return Chats((parse_conversation(messages, "messages", Path()),))
