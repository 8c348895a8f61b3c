"""What a model is asked, before and after it becomes ids."""

from typing import Any, Literal

from msgspec import Struct

from lmtui.text.call_formats import CallFormat
from lmtui.text.images import ImageFile

MAX_PROMPT_CHARACTERS = 2_000_000


Role = Literal["system", "user", "assistant", "tool"]
Tool = dict[str, Any]
"""A tool's definition in OpenAI's form: `{"type": "function", "function": {"name": ...}}`."""


class ToolCall(Struct, frozen=True):
    """A model's request to run a tool."""

    id: str
    name: str
    arguments: str
    """JSON, as the model wrote it."""


class Message(Struct, frozen=True, omit_defaults=True):
    """One message of a conversation."""

    role: Role
    content: str
    images: tuple[ImageFile, ...] = ()
    """They come before its text."""
    thinking: str = ""
    """An assistant's thoughts, where they are not part of `content`."""
    tool_calls: tuple[ToolCall, ...] = ()
    """The tools that an assistant asks for."""
    tool_call_id: str = ""
    """The call that a tool's result answers."""
    name: str = ""
    """The tool that gave this result, or the name of a participant."""


class Conversation(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A chat as an application sends it: messages, tools, and how to write the next answer."""

    messages: tuple[Message, ...]
    tools: tuple[Tool, ...] = ()
    """The tools that the model may call."""
    tool_choice: str = "auto"
    """`auto`, `none`, `required`, or the name of the tool that must be called."""
    settings: dict[str, Any] = {}
    """The fields of `Settings` that the request sets. `response_format` becomes `json_schema`."""
    thinking: bool | None = None
    """Whether a reasoning model thinks first. By default, as its chat template has it."""


Span = tuple[int, int]
"""Where a run of ids starts, and where it ends."""


class Spans(Struct, frozen=True):
    """Where the parts of a conversation stand in a prompt. A part that is left out is empty."""

    messages: tuple[Span, ...] = ()
    """Each message's own text, without the marks of its role and without its end token. An
    assistant's takes in its thoughts and its calls."""
    tools: Span = (0, 0)
    """All that the template says about the tools."""
    definitions: tuple[Span, ...] = ()
    """Each tool's part of that."""


class Prompt(Struct, frozen=True, kw_only=True, tag_field="event", tag="prompt"):
    """Exactly what the model is given."""

    ids: list[int]
    pieces: list[bytes]
    """The bytes of each id."""
    message: str
    """The newest message, as it stands in the prompt."""
    span: tuple[int, int]
    """Where in `ids` that message starts and ends."""
    chat: bool
    """Whether the chat template was applied."""
    turn: int = 0
    """How many answers came before. With the seed, it keys the noise that draws the next."""
    stop: tuple[str, ...] = ()
    """What ends an answer under the few-shot template."""
    notes: tuple[str, ...] = ()
    """What the user should know about how the prompt was made."""
    warnings: tuple[str, ...] = ()
    """Those of the notes that cast doubt on a result: what the chat template left out."""
    images: tuple[ImageFile, ...] = ()
    """Those that `ids` hold placeholders for, in their order."""
    vocabulary: str = ""
    """The `vocabulary_key` of the model that made it. A model with another refuses it."""
    spans: Spans = Spans()
    """Of a chat. They count through `ids`, and on through `answer`."""
    answer: list[int] = []
    """If the conversation ends with the assistant: that answer as the model would write it, with
    its end token. `ids` are then the prompt before it."""
    tools: tuple[Tool, ...] = ()
    tool_choice: str = "auto"
    settings: dict[str, Any] = {}
    """These three are the conversation's."""
    chat_template: str = ""
    """The template that made it, if one was given for this prompt alone."""
    call_format: CallFormat = "hermes"
    """How the chat template writes tool calls."""

    @property
    def text(self) -> str:
        return b"".join(self.pieces).decode(errors="backslashreplace")
