"""What a chat request holds beside its messages: tools, and how to write the answer."""

import difflib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from lmtui.data.json_fields import Place, described
from lmtui.decoding.settings import PARAMETERS, TYPES, Settings, is_list
from lmtui.text.openai_form import TOOL_CHOICES
from lmtui.text.prompt import MAX_PROMPT_CHARACTERS, Tool
from lmtui.util.errors import LmtuiError, did_you_mean, shortened

MAX_TOOLS = 1_000

_SETTINGS = {name: name for name in PARAMETERS if name != "tool_choice"} | {
    **dict.fromkeys(("max_new_tokens", "n_predict", "num_predict"), "max_tokens"),
    "max_completion_tokens": "max_tokens",
    "stop_sequences": "stop",
    "repeat_penalty": "repetition_penalty",
    "logit_bias": "bias",
    "guided_json": "json_schema",
    "guided_regex": "regex",
    "guided_choice": "choices",
}
"""The setting for each field. Of two fields for one setting, the later wins."""
_OFF_BELOW_ZERO = ("seed", "top_k", "max_tokens", "top_n_sigma")
_NOT_HONOURED: dict[str, Any] = {
    **dict.fromkeys(("audio", "web_search_options", "mcp_servers", "documents", "lora"), None),
    **dict.fromkeys(("grammar", "guided_grammar", "structured_outputs", "samplers"), None),
    **dict.fromkeys(("reasoning_effort", "reasoning", "verbosity", "chat_template"), None),
    **dict.fromkeys(("stop_token_ids", "bad_words", "allowed_token_ids", "format"), None),
    **dict.fromkeys(("min_tokens", "ignore_eos", "use_beam_search", "top_a"), None),
    **dict.fromkeys(("dynatemp_range", "repeat_last_n", "continue_final_message"), None),
    **dict.fromkeys(("truncate_prompt_tokens", "dry_sequence_breakers", "output_config"), None),
    "best_of": 1,
    "add_generation_prompt": True,
    "modalities": ["text"],
}
"""Fields that would change the answer, each with a value at which it does not."""
_SPELLINGS = (*_SETTINGS, "tools", "tool_choice", "response_format", "system")


def parse_tools(value: Any, place: Place) -> tuple[Tool, ...]:
    """Parses tools in OpenAI's, Anthropic's or MCP's form, and returns them in OpenAI's."""
    items = place.check(place.decoded(value or []), list)
    if len(items) > MAX_TOOLS:
        raise place.error(f"has {len(items):,} tools. The limit is {MAX_TOOLS:,}.")
    if len(place.encoded(items)) > MAX_PROMPT_CHARACTERS:
        raise place.error(f"is past a prompt's limit of {MAX_PROMPT_CHARACTERS:,} characters.")
    tools: dict[str, Tool] = {}
    for number, item in enumerate(items, 1):
        here = place.numbered("tool", number)
        if tool := _tool(here.check(item, dict), here):
            if (name := tool["function"]["name"]) in tools:
                raise here.error(f"has the name of an earlier tool, '{shortened(name)}'.")
            tools[name] = tool
    return tuple(tools.values())


def _tool(fields: dict[str, Any], place: Place) -> Tool | None:
    if fields.get("function") is not None:
        function = place.required(fields, "function", dict)
        _check_function(function, place.at("function"))
        return fields if "type" in fields else {"type": "function", **fields}
    schema = next((key for key in ("input_schema", "inputSchema") if key in fields), "parameters")
    kind = place.optional(fields, "type", str)
    if kind not in ("", "function") and schema not in fields:
        place.warn(f"is a provider's own '{shortened(kind)}', and is left out.")
        return None
    _check_function(fields, place, schema)
    names = {"name": "name", "description": "description", schema: "parameters"}
    function = {new: fields[old] for old, new in names.items() if fields.get(old) is not None}
    return {"type": "function", "function": function}


def _check_function(fields: dict[str, Any], place: Place, schema: str = "parameters") -> None:
    if not place.required(fields, "name", str).strip():
        raise place.at("name").error("is empty.")
    place.optional(fields, "description", str)
    place.optional(fields, schema, dict)


def parse_tool_choice(request: dict[str, Any], tools: Sequence[Tool], place: Place) -> str:
    key = "tool_choice" if request.get("tool_choice") else "function_call"
    choice, place = request.get(key) or "auto", place.at(key)
    if isinstance(choice, dict):
        if choice.get("function") is not None:
            choice = place.at("function").required(
                place.required(choice, "function", dict), "name", str
            )
        else:
            choice = place.optional(choice, "name", str) or place.required(choice, "type", str)
    names = [tool["function"]["name"] for tool in tools]
    name = "required" if choice == "any" and choice not in names else place.check(choice, str)
    if name not in ("auto", "none") and not names:
        raise place.error("asks for a call, but there are no tools.")
    if name not in (*TOOL_CHOICES, *names):
        advice = did_you_mean(name, [*TOOL_CHOICES, *names[:20]])
        raise place.error(f"is '{shortened(name)}', which is no tool. {advice}")
    return name


def parse_thinking(request: dict[str, Any], place: Place) -> bool | None:
    """Returns whether a request switches thinking on or off, if it does either."""
    keywords = place.optional(request, "chat_template_kwargs", dict)
    if keywords.get("enable_thinking") is not None:
        return place.at("chat_template_kwargs").required(keywords, "enable_thinking", bool)
    if isinstance(thinking := request.get("thinking"), dict):
        return place.at("thinking").required(thinking, "type", str) != "disabled"
    think = request.get("think")  # Ollama's
    return think if isinstance(think, bool) else None


def parse_settings(request: dict[str, Any], place: Place) -> dict[str, Any]:
    """Returns the fields of `Settings` that a request sets, and warns of those that we lack."""
    for nest in ("options", "extra_body"):  # Ollama's, and that of OpenAI's client
        if isinstance(request.get(nest), dict):
            request = request[nest] | request
    _warn_of_unused(request, place)
    settings: dict[str, Any] = {}
    for key, name, value in _given(request, place):
        if name in _OFF_BELOW_ZERO and value == -1:
            continue
        here = place.at(key)
        settings[name] = _setting(name, value, here)
        try:
            Settings(**settings)
        except LmtuiError as error:
            raise LmtuiError(f"{here}: {error}") from None
    return settings


def _given(request: dict[str, Any], place: Place) -> Iterator[tuple[str, str, Any]]:
    """Yields each field that is set, with the name and the value of its setting."""
    for key, name in _SETTINGS.items():
        is_idle = name.startswith("mirostat") and request.get("mirostat") != 2
        if request.get(key) not in (None, "", [], {}) and not is_idle:
            yield key, name, request[key]
    if request.get("mirostat") == 2 and not request.get("mirostat_tau"):
        yield "mirostat", "mirostat_tau", 5.0  # llama.cpp's default
    if isinstance(thinking := request.get("thinking"), dict) and thinking.get("budget_tokens"):
        yield "thinking.budget_tokens", "thinking_tokens", thinking["budget_tokens"]
    for key in ("response_format", "output_format"):
        form = place.optional(request, key, dict)
        if form and (schema := _schema(form, place.at(key))) is not None:
            yield key, "json_schema", schema


def _schema(form: dict[str, Any], place: Place) -> dict[str, Any] | None:
    match place.required(form, "type", str):
        case "text":
            return None
        case "json_object":
            return place.optional(form, "schema", dict) or {"type": "object"}
        case "json_schema" if "schema" in form:
            return place.required(form, "schema", dict)
        case "json_schema":
            named = place.required(form, "json_schema", dict)
            return place.at("json_schema").required(named, "schema", dict)
        case kind:
            advice = did_you_mean(kind, ("text", "json_object", "json_schema"))
            raise place.at("type").error(f"is '{shortened(kind)}', which is no format. {advice}")


def _setting(name: str, value: Any, place: Place) -> Any:
    if name == "json_schema":
        return place.encoded(place.check(place.decoded(value), dict))
    place.encoded(value)
    if name == "stop" and isinstance(value, str):
        value = [value]
    try:
        return msgspec.convert(value, TYPES[name], strict=False, str_keys=True)
    except msgspec.ValidationError:
        if name == "bias":
            wanted = "an object from token ids to numbers"
        elif is_list(name):
            wanted = "a list of token ids" if name == "ban" else "a list of texts"
        else:
            wanted = {float: "a number", str: "text"}.get(TYPES[name], "a whole number")
        raise place.error(f"must be {wanted}, not {described(value)}.") from None


def _warn_of_unused(request: dict[str, Any], place: Place) -> None:
    unused = [
        key
        for key, idle in _NOT_HONOURED.items()
        if (request.get(key) if idle is None else request.get(key) not in (idle, None))
    ]
    if request.get("mirostat") == 1:
        unused.append("mirostat")
    if request.get("parallel_tool_calls") is False and request.get("tools"):
        unused.append("parallel_tool_calls")
    keywords = list(place.optional(request, "chat_template_kwargs", dict))[:20]
    unused += [f"chat_template_kwargs.{key}" for key in keywords if key != "enable_thinking"]
    for key in unused:
        place.at(key).warn("would change the answer, but lmtui does not apply it.")
    for key in list(request)[:200]:
        if meant := _misspelled(str(key)[:100]):
            place.at(key).warn(f"is not a field, and is left out. Did you mean '{meant}'?")


@lru_cache(maxsize=1024)
def _misspelled(key: str) -> str | None:
    if key in _SPELLINGS or key in _NOT_HONOURED or key in ("mirostat", "thinking"):
        return None
    return next(iter(difflib.get_close_matches(key.lower(), _SPELLINGS, 1, 0.88)), None)
