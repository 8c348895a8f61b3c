"""Replies are parsed into thoughts, text and tool calls, whole and as they grow."""

import json

import pytest
from calling import ARGUMENTS, FORMATS, TOOLS, hermes, rendered, source, tool

from lmtui.text.call_checks import check_call, closest_rival
from lmtui.text.call_formats import call_format
from lmtui.text.prompt import ToolCall
from lmtui.text.replies import parse_reply
from lmtui.text.thinking import opens_thinking

RELATIVES = {
    **dict.fromkeys(["qwen2_5", "qwen3_thinking_2507", "qwen3_vl"], "hermes"),
    **dict.fromkeys(
        ["qwen3_5_think", "qwen3_coder", "qwen3_coder_v2", "nemotron_3_nano"], "qwen-xml"
    ),
    **{"llama3_2": "llama3", "laguna_v4": "glm", "gemma4_v5": "gemma"},
}


def parse_as_it_grows(text, written_in, tools=TOOLS, opened=False):
    """Parses a reply, and checks that no shorter part of it gave what had to be taken back."""
    parts = [(text[:length], False) for length in range(len(text) + 1)] + [(text, True)]
    before = parse_reply("", finished=False)
    for part, finished in parts:
        reply = parse_reply(part, tools, written_in, opened=opened, finished=finished)
        old, new = before.message, reply.message
        assert new.content.startswith(old.content) and new.thinking.startswith(old.thinking), part
        assert len(new.tool_calls) >= len(old.tool_calls), part
        for was, call in zip(old.tool_calls, new.tool_calls, strict=False):
            assert call.name == was.name and call.arguments.startswith(was.arguments), part
        before = reply
    return before


@pytest.mark.parametrize(("template", "written_in"), (FORMATS | RELATIVES).items())
def test_what_a_real_template_writes_is_read_back(template, written_in):
    assert call_format(source(template)) == written_in
    count = 1 if written_in in ("llama3", "gpt-oss") else 2
    prompt, text = rendered(template, count)
    message, spans = parse_as_it_grows(text, written_in, opened=opens_thinking(prompt))
    found = [(call.name, json.loads(call.arguments)) for call in message.tool_calls]
    assert found == [("get_weather", ARGUMENTS), ("get_time", {})][:count]
    assert message.content == ""
    assert message.thinking == ("I should ask." if "I should ask." in text else "")
    assert len({call.id for call in message.tool_calls}) == count
    assert [text[slice(*span.name)] for span in spans] == [name for name, _ in found]
    shaded = text[slice(*spans[0].arguments)]
    assert "city" in shaded and "75001" in shaded and "get_" not in shaded
    assert all(span.closed for span in spans)
    assert not any(check_call(call, TOOLS) for call in message.tool_calls)


@pytest.mark.parametrize(
    ("written_in", "text", "content", "calls"),
    [
        (
            "hermes",
            f"One moment.\n{hermes(days=1)}\nDone.",
            "One moment.\n\nDone.",
            ['{"days": 1}'],
        ),
        ("hermes", "Write <tool_call> to call.", "Write <tool_call> to call.", []),
        ("hermes", f"<think>{hermes()}</think>No.", "No.", []),
        ("hermes", hermes(city="</tool_call>"), "", ['{"city": "</tool_call>"}']),
        ("hermes", '<tool_call>{"arguments": {"name": "x"}, "name": "f"}', "", ['{"name": "x"}']),
        ("hermes", '<tool_call>[{"name": "f"}, {"name": "g"}]</tool_call>', "", ["{}", "{}"]),
        ("hermes", '<tool_call>{"name": "f", "arguments": "{\\"a\\": 1}"}', "", ['{"a": 1}']),
        ("hermes", '<tool_call>{"name": "f", "arguments": {"a": 1\n</tool_call>', "", ['{"a": 1']),
        ("llama3", '{"name": "Ada", "age": 36}', '{"name": "Ada", "age": 36}', []),
        ("llama3", '<|python_tag|>{"name": "f", "parameters": {}}', "", ["{}"]),
        ("mistral", "[TOOL_CALLS]f[CALL_ID]abc[ARGS]{}", "", ["{}"]),
        (
            "gpt-oss",
            "<|channel|>commentary<|message|>Checking.<|end|><|start|>assistant"
            "<|channel|>commentary to=functions.f <|constrain|>json<|message|>{}",
            "Checking.",
            ["{}"],
        ),
    ],
)
def test_replies_as_models_really_write_them(written_in, text, content, calls):
    message = parse_as_it_grows(text, written_in).message
    assert (message.content, [call.arguments for call in message.tool_calls]) == (content, calls)


def test_with_no_tools_a_call_is_text():
    message = parse_as_it_grows(hermes(), "hermes", tools=()).message
    assert (message.content, message.tool_calls) == (hermes(), ())


def test_text_and_arguments_stream_before_the_reply_ends():
    text = 'Wait.\n<tool_call>\n{"name": "get_weather", "arguments": {"city": "Os'
    message, (span,) = parse_reply(text, TOOLS, finished=False)
    assert (message.content, message.tool_calls[0].arguments) == ("Wait.", '{"city": "Os')
    assert not span.closed


@pytest.mark.parametrize(
    ("name", "arguments", "fault"),
    [
        ("get_wether", "{}", "no tool 'get_wether'. Did you mean"),
        ("get_weather", '{"city": ', "not valid JSON"),
        ("get_weather", "[]", "not a JSON object"),
        ("get_weather", "{}", "'city' is a required property"),
        ("get_weather", '{"city": "a", "more": {"tags": 1}}', "at more.tags: 1 is not of type"),
        ("odd", "{}", "The schema of odd is not valid"),
        ("lost", '{"a": 1}', "leads to no definition"),
    ],
)
def test_a_fault_is_named(name, arguments, fault):
    tools = (*TOOLS, tool("odd", a={"type": "str"}), tool("lost", a={"$ref": "#/$defs/gone"}))
    assert fault in check_call(ToolCall("", name, arguments), tools)


def test_the_closest_other_tool_is_found_where_the_names_part():
    steps = [
        ('"get', 0.9, [('"get', 0.9), ('"g', 0.05), ('"find', 0.02)]),
        ("_weather", 0.6, [("_weather", 0.6), ("_w", 0.2), ("_t", 0.15), ("_x", 0.05)]),
        ('",', 0.99, [('",', 0.99)]),
    ]
    rival = closest_rival(steps, (1, 12), (*TOOLS, tool("find")))
    assert (rival.name, rival.p, rival.p_called, rival.token) == ("get_time", 0.15, 0.6, 1)
    assert closest_rival(steps, (1, 12), TOOLS[:1]) is None
