"""The body of a request, checked and turned into what it asks for."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from msgspec import Struct

from lmtui.data import request_fields
from lmtui.data.conversations import parse_conversation
from lmtui.data.json_fields import Place, described
from lmtui.decoding.settings import PARAMETERS, Settings
from lmtui.server.errors import ApiError
from lmtui.text.prompt import Conversation
from lmtui.util.errors import LmtuiError, recording_warnings

MAX_CHOICES = 256
"""In one request: `n` for each of its prompts."""
MAX_LOGPROBS = 100

Body = dict[str, Any]

_REQUEST = Place("The request")
_COMPLETION_TOKENS = 16
"""OpenAI's default for /v1/completions. A chat's answer may fill the context."""
_ONLY_IN_CHAT = ("messages", "tools", "functions", "tool_choice", "system")
_NOT_IN_CHAT = ("echo", "prompt")
_NOWHERE = ("suffix", "prompt_logprobs", "prompt_embeds", "previous_response_id")


class ClientRequest(Struct, frozen=True, kw_only=True):
    """What a request asks for."""

    conversation: Conversation | None = None
    """For a chat."""
    prompts: tuple[str | list[int], ...] = ()
    """For a completion: texts, or token ids."""
    settings: Settings
    n: int
    stream: bool
    stream_usage: bool
    logprobs: int | None
    """How many candidates to list with each token. None leaves out the log-probabilities."""
    echo: bool = False
    one_call: bool = False
    """Whether the reply may hold only one tool call."""
    notes: tuple[str, ...] = ()
    """What reading the messages warned of."""


def decode_body(data: bytes) -> Body:
    try:
        body = msgspec.json.decode(data.removeprefix(b"\xef\xbb\xbf"))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ApiError(400, f"The request is not valid JSON: {error}.") from None
    if not isinstance(body, dict):
        raise ApiError(400, f"The request must be an object, not {described(body)}.")
    body.pop("api_key", None)  # some clients repeat it here, and the body is recorded
    return body


def read_chat(body: Body) -> ClientRequest:
    with _naming_the_field():
        _refuse(body, *_NOT_IN_CHAT)
        messages = _REQUEST.required(body, "messages", list)
        # `body` would be read as a line of a batch. The two after it are honoured here.
        own = {"body", "parallel_tool_calls"}
        if messages and isinstance(messages[-1], dict) and messages[-1].get("role") == "assistant":
            own |= {"continue_final_message", "add_generation_prompt"}
        fields = {key: value for key, value in body.items() if key not in own}
        with _refusing_what_is_left_out():
            request_fields.parse_settings(fields, _REQUEST)
            request_fields.parse_tools(fields.get("tools"), _REQUEST.at("tools"))
        with _quiet() as notes:
            conversation = parse_conversation(fields)
        longest = {"max_tokens": int(PARAMETERS["max_tokens"].high)}
        listed = _number(body, "top_logprobs", 0, MAX_LOGPROBS)
        wants_logprobs = _REQUEST.optional(body, "logprobs", bool) or listed
        return ClientRequest(
            conversation=conversation,
            settings=_settings(
                longest | conversation.settings | {"tool_choice": conversation.tool_choice}
            ),
            logprobs=(listed or 0) if wants_logprobs else None,
            one_call=body.get("parallel_tool_calls") is False,
            notes=tuple(notes),
            **_delivery(body, 1),
        )


def read_completion(body: Body) -> ClientRequest:
    with _naming_the_field():
        _refuse(body, *_ONLY_IN_CHAT)
        prompts = _prompts(body.get("prompt"))
        is_plain = body.get("best_of") == body.get("n")  # all that are drawn are returned
        with _refusing_what_is_left_out():
            given = request_fields.parse_settings(
                body | {"best_of": 1} if is_plain else body, _REQUEST
            )
        if isinstance(logprobs := body.get("logprobs"), bool):
            body = body | {"logprobs": (body.get("top_logprobs") or 0) if logprobs else None}
        return ClientRequest(
            prompts=prompts,
            settings=_settings({"max_tokens": _COMPLETION_TOKENS} | given),
            logprobs=_number(body, "logprobs", 0, MAX_LOGPROBS),
            echo=_REQUEST.optional(body, "echo", bool),
            **_delivery(body, len(prompts)),
        )


def _settings(given: dict[str, Any]) -> Settings:
    settings = Settings().replace(**given)
    if settings.beams > 1:
        raise _REQUEST.at("beams").error("asks for a beam search, which the server does not run.")
    return settings


def _delivery(body: Body, prompts: int) -> dict[str, Any]:
    n = _number(body, "n", 1, MAX_CHOICES) or 1
    if n * prompts > MAX_CHOICES:
        raise _REQUEST.at("prompt").error(
            f"asks for {n * prompts:,} choices. The limit is {MAX_CHOICES}."
        )
    options = _REQUEST.optional(body, "stream_options", dict)
    return {
        "n": n,
        "stream": _REQUEST.optional(body, "stream", bool),
        "stream_usage": _REQUEST.at("stream_options").optional(options, "include_usage", bool),
    }


def _prompts(value: Any) -> tuple[str | list[int], ...]:
    def is_ids(each: Any) -> bool:
        return isinstance(each, list) and bool(each) and all(type(id_) is int for id_ in each)

    prompts = [value] if isinstance(value, str) or is_ids(value) else value
    if not isinstance(prompts, list) or not prompts:
        prompts = [None]
    if not all(isinstance(each, str) or is_ids(each) for each in prompts):
        raise _REQUEST.at("prompt").error(
            f"must be text, a list of token ids, or a list of those, not {described(value)}."
        )
    return tuple(prompts)


def _number(body: Body, key: str, low: int, high: int) -> int | None:
    if (value := body.get(key)) is None or (type(value) is int and low <= value <= high):
        return value
    raise _REQUEST.at(key).error(
        f"must be a whole number from {low} to {high}, not {described(value)}."
    )


def _refuse(body: Body, *keys: str) -> None:
    for key in (*keys, *_NOWHERE):
        if body.get(key):
            raise _REQUEST.at(key).error("would change the answer, but this route cannot apply it.")


@contextmanager
def _quiet() -> Iterator[list[str]]:
    """Collects warnings, and shows none."""
    with warnings.catch_warnings(action="ignore"), recording_warnings([]) as raised:
        yield raised


@contextmanager
def _refusing_what_is_left_out() -> Iterator[None]:
    """A file's reader warns of a field that it cannot honour. A client would never see that."""
    with _quiet() as raised:
        yield
    if raised:
        raise LmtuiError(f"{raised[0]} The request was refused.")


@contextmanager
def _naming_the_field() -> Iterator[None]:
    try:
        yield
    except LmtuiError as error:
        named = re.match(r"The request, (?:'(\w+)|(message|tool) \d)", str(error))
        param = named and (named[1] or f"{named[2]}s")
        raise ApiError(400, str(error), param=param) from None
