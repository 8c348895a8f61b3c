import base64
import io
import json
from pathlib import Path

import pytest
from PIL import Image

from lmtui import LmtuiError
from lmtui.data.conversations import (
    as_openai,
    parse_conversation,
    read_conversation,
    read_conversations,
    read_tools,
)
from lmtui.text.prompt import Conversation, Message, ToolCall
from lmtui.util.errors import LmtuiWarning

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
FUNCTION = {"name": "weather", "description": "Today's", "parameters": SCHEMA}
TOOL = {"type": "function", "function": FUNCTION}
ARGUMENTS = '{"city": "Zürich"}'
CALL = {"name": "weather", "arguments": ARGUMENTS}
ID = "call00001"
HI = {"role": "user", "content": "Hi"}
EXPECTED = Conversation(
    messages=(
        Message("system", "Be brief."),
        Message("user", "Rain?"),
        Message("assistant", "", tool_calls=(ToolCall(ID, "weather", ARGUMENTS),)),
        Message("tool", "dry", tool_call_id=ID),
        Message("assistant", "No."),
    ),
    tools=(TOOL,),
)


def text(words):
    return {"type": "text", "text": words}


def chat(*pairs, keys=("role", "content")):
    return [dict(zip(keys, pair, strict=True)) for pair in pairs]


FORMS = {
    "openai": {
        "messages": [
            *chat(("developer", "Be brief."), ("user", [text("Rain?")])),
            {"role": "assistant", "content": None, "tool_calls": [{"id": ID, "function": CALL}]},
            {"role": "tool", "tool_call_id": ID, "content": "dry"},
            *chat(("assistant", "No.")),
        ],
        "tools": [TOOL],
    },
    "legacy": {
        "messages": [
            *chat(("system", "Be brief."), ("user", "Rain?")),
            {"role": "assistant", "function_call": CALL},
            *chat(("function", "dry"), ("assistant", "No.")),
        ],
        "functions": [FUNCTION],
    },
    "anthropic": {
        "system": [text("Be brief.")],
        "messages": chat(
            ("user", "Rain?"),
            (
                "assistant",
                [{"type": "tool_use", "id": ID, "name": "weather", "input": {"city": "Zürich"}}],
            ),
            ("user", [{"type": "tool_result", "tool_use_id": ID, "content": [text("dry")]}]),
            ("assistant", [text("No.")]),
        ),
        "tools": [{"name": "weather", "description": "Today's", "input_schema": SCHEMA}],
    },
    "sharegpt": {
        "system": "Be brief.",
        "conversations": chat(
            ("human", "Rain?"),
            ("function_call", json.dumps(CALL)),
            ("observation", "dry"),
            ("gpt", "No."),
            keys=("from", "value"),
        ),
        "tools": json.dumps([FUNCTION]),
    },
}


def saved(*values, name="chat.json", **options):
    Path(name).write_text("\n".join(json.dumps(each, **options) for each in values))
    return name


def with_image(url):
    return [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]


@pytest.fixture
def png():
    Image.new("RGB", (3, 2)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_conversation(form):
    assert read_conversation(saved(FORMS[form], indent=1)) == EXPECTED
    assert parse_conversation(as_openai(EXPECTED)) == EXPECTED


@pytest.mark.parametrize(
    "row",
    [
        {"instruction": "Add.", "input": "1, 2", "output": "3", "seed": "a column"},
        {"prompt": "Add.\n\n1, 2", "completion": "3"},
        {"prompt": chat(("user", "Add.\n\n1, 2")), "completion": chat(("assistant", "3"))},
        {"custom_id": "a", "body": {"messages": chat(("user", "Add.\n\n1, 2"), ("gpt", "3"))}},
    ],
)
def test_rows_of_data_sets_are_conversations(row):
    expected = (Message("user", "Add.\n\n1, 2"), Message("assistant", "3"))
    assert parse_conversation(row) == Conversation(messages=expected)


def test_a_file_holds_one_conversation_or_many():
    rows = [{"messages": chat(("user", word))} for word in "abc"]
    for values in (rows, [rows], [row["messages"] for row in rows]):
        assert len(read_conversations(saved(*values))) == 3
        assert read_conversation("chat.json:3").messages == (Message("user", "c"),)
    with pytest.raises(LmtuiError, match=r"holds 3 conversations. Name one, as in chat.json:1"):
        read_conversation("chat.json")
    for number in (0, 4):
        with pytest.raises(LmtuiError, match=f"no conversation {number}. It holds numbers 1 to 3"):
            read_conversation(f"chat.json:{number}")
    for values in ([[HI, HI]], [HI, HI]):
        assert len(read_conversation(saved(*values)).messages) == 2


def test_a_parquet_file_is_read_and_warns_once():
    import pyarrow.parquet

    rows = [{"messages": [HI], "reasoning_effort": "low"}] * 3
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), "chats.parquet")
    with pytest.warns(LmtuiWarning) as raised:
        assert read_conversations("chats.parquet") == [parse_conversation([HI])] * 3
    assert len(raised) == 1


def test_thoughts_and_the_requests_fields_carry_over():
    thought = [{"type": "thinking", "thinking": "Hm."}, text("Yes.")]
    request = {
        "messages": [HI, {"role": "assistant", "content": thought}],
        "tools": [TOOL],
        "tool_choice": "none",
        "thinking": {"type": "enabled", "budget_tokens": 64},
        "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}},
        "max_tokens": 1,
        "max_completion_tokens": 9,
        "temperature": 0,
        "top_k": -1,
        "seed": None,
        "stop": "END",
        "logit_bias": {"5": -2},
        "stream": True,
    }
    found = parse_conversation(request)
    assert found.messages[1] == Message("assistant", "Yes.", thinking="Hm.")
    assert (found.thinking, found.tool_choice) == (True, "none")
    assert found.settings == {
        "temperature": 0.0,
        "max_tokens": 9,
        "stop": ("END",),
        "bias": {5: -2.0},
        "thinking_tokens": 64,
        "json_schema": json.dumps(SCHEMA),
    }
    assert parse_conversation(json.loads(json.dumps(as_openai(found)))) == found


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ({"type": "any"}, "required"),
        ({"type": "tool", "name": "weather"}, "weather"),
        ({"type": "function", "function": {"name": "weather"}}, "weather"),
    ],
)
def test_a_forced_call_takes_the_place_of_a_format(choice, expected):
    fields = {"tools": [TOOL], "tool_choice": choice, "response_format": {"type": "json_object"}}
    found = parse_conversation({"messages": [HI], **fields})
    assert (found.tool_choice, found.settings) == (expected, {})
    assert parse_conversation(as_openai(found)) == found


@pytest.mark.parametrize(
    ("fields", "told"),
    [
        ({"reasoning_effort": "high"}, "'reasoning_effort' would change the answer"),
        ({"add_generation_prompt": False}, "'add_generation_prompt' would change the answer"),
        ({"chat_template_kwargs": {"mood": 1}}, "'chat_template_kwargs.mood' would change"),
        ({"temprature": 0}, "Did you mean 'temperature'"),
        ({"tools": [{"type": "web_search"}]}, "tool 1 is a provider's own 'web_search'"),
    ],
)
def test_a_field_that_is_not_honoured_is_named(fields, told):
    with pytest.warns(LmtuiWarning, match=told):
        parse_conversation({"messages": [HI], **fields})


def test_images_come_from_data_and_from_beside_the_file(png):
    url = "data:image/png;base64," + base64.b64encode(png).decode()
    found = parse_conversation(with_image(url))
    assert found.messages[0].images[0].data == png
    assert as_openai(found)["messages"] == with_image(url)
    Path("logs").mkdir()
    Path("logs/a.png").write_bytes(png)
    beside = read_conversation(saved(with_image("a.png"), name="logs/chat.json"))
    assert beside.messages[0].images[0].size == "3×2"


def test_no_address_is_fetched_and_a_server_reads_no_file(png):
    Path("a.png").write_bytes(png)
    for url in ("a.png", Path("a.png").absolute().as_uri()):
        with pytest.raises(LmtuiError, match="Local files are not read here"):
            parse_conversation(with_image(url))
    with pytest.raises(LmtuiError, match="lmtui fetches none"):
        read_conversation(saved(with_image("https://example.invalid/a.png")))
    with pytest.raises(LmtuiError, match="There is no file -"):
        read_conversation(saved(with_image("-")))


@pytest.mark.parametrize(
    ("fields", "told"),
    [
        ({"messages": []}, "'messages' is empty"),
        ({"messages": [HI, 3]}, "message 2 must be an object, not 3"),
        ({"messages": [HI, {"content": "a"}]}, "message 2, 'role' is missing"),
        ({"messages": chat(("asistant", "a"))}, "message 1, 'role' .* Did you mean 'assistant'"),
        ({"messages": [{"role": "user", "text": "a"}]}, "message 1, 'content' is missing"),
        ({"messages": chat(("user", 7))}, "message 1, 'content' must be text, not 7"),
        ({"messages": chat(("user", "\ud83d"))}, "message 1, 'content' holds .ud83d"),
        (
            {"messages": chat(("user", [{"type": "input_audio"}]))},
            r"message 1, 'content\[0\].type'",
        ),
        ({"messages": with_image("data:image/png;base64,AAAA")}, "message 1, .* is not a PNG"),
        (
            {"messages": [{"role": "assistant", "tool_calls": [{"function": {}}]}]},
            r"message 1, 'tool_calls\[0\].function.name' is missing",
        ),
        ({"tools": [TOOL, TOOL]}, "tool 2 has the name of an earlier tool"),
        ({"tools": [TOOL], "tool_choice": "wether"}, "'tool_choice' .* Did you mean 'weather'"),
        ({"temperature": "hot"}, "'temperature' must be a number"),
        ({"top_p": 2}, "'top_p': top-p must be from 0 to 1"),
        ({"messages": [HI] * 10_001}, "The limit is 10,000"),
        ({"tools": [TOOL] * 1001}, "The limit is 1,000"),
        ({"tools": json.loads("[" * 70 + "]" * 70)}, "limit of 64 levels"),
        ({"messages": chat(("user", "a" * 2_000_001))}, "limit is 2,000,000"),
    ],
)
def test_a_fault_is_named_with_its_conversation_message_and_field(fields, told):
    with pytest.raises(LmtuiError, match=f"^chat.json:2.*{told}"):
        read_conversations(saved({"messages": [HI]}, {"messages": [HI], **fields}))


def test_any_value_in_any_place_is_read_or_refused():
    def changed(value):
        yield from (None, 1, True, "", "x", [], [None], [[]], {}, {"type": {}}, [{"type": []}])
        if isinstance(value, dict):
            for key in value:
                yield from (value | {key: other} for other in changed(value[key]))
        elif isinstance(value, list):
            for at in range(len(value)):
                yield from ([*value[:at], other, *value[at + 1 :]] for other in changed(value[at]))

    names = ("stop", "logit_bias", "response_format", "thinking", "tool_choice", "seed", "options")
    outcomes = set()
    for form in (*FORMS.values(), {"messages": [HI], **dict.fromkeys(names, None)}):
        for value in changed(form):
            try:
                outcomes.add(type(json.dumps(as_openai(parse_conversation(value)))))
            except LmtuiError:
                outcomes.add(LmtuiError)
    assert outcomes == {str, LmtuiError}


def test_tools_come_as_a_list_as_lines_or_in_a_request():
    mcp = {"name": "weather", "description": "Today's", "inputSchema": SCHEMA}
    for value in ([TOOL], FUNCTION, FORMS["anthropic"], {"result": {"tools": [mcp]}}):
        assert read_tools(saved(value)) == (TOOL,)
