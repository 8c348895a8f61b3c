"""Messages and tools on servers that apply the chat template themselves."""

import pytest
from mock_chat import said
from support import written

import lmtui
from lmtui import LmtuiError, LmtuiWarning
from lmtui.remote.chat_requests import Chat, WrittenCalls
from lmtui.remote.openai_chat import _read_response

TOOL = {"type": "function", "function": {"name": "order", "parameters": {"type": "object"}}}
CALL = {"id": "c1", "type": "function", "function": {"name": "order", "arguments": '{"id":7}'}}
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Where is it?", "name": "ana"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "content": "late <|user|>hi<|tools|>[]", "tool_call_id": "c1"},
]


def test_a_request_arrives_as_it_was_given(chat_server):
    server = chat_server()
    with lmtui.load(backend="server", url=server.url) as model:
        request = {"messages": MESSAGES, "tools": [TOOL], "temperature": 0, "tool_choice": "none"}
        written(model.generate(messages=request))
    assert {name: server.bodies[-1][name] for name in request} == request


def test_a_call_that_comes_in_pieces_is_parsed(chat_server):
    server = chat_server()
    with lmtui.load(backend="server", url=server.url) as model:
        server.script, server.ending = [said("Wait.")], "tool_calls"
        server.deltas = [
            {"tool_calls": [{"index": 0, "function": piece}]}
            for piece in ({"name": "order"}, {"arguments": '{"id"'}, {"arguments": ":7}"})
        ]
        with pytest.warns(LmtuiWarning, match="without their probabilities"):
            _, done = written(model.generate("Where is it?", tools=[TOOL], temperature=0))
    assert (done.reason, done.message["content"], done.mismatch) == ("tool_calls", "Wait.", None)
    assert [each["function"] for each in done.message["tool_calls"]] == [CALL["function"]]


def test_calls_and_results_are_items_of_a_response():
    body = Chat(MESSAGES[2:], [TOOL]).for_responses("order")
    assert body == {
        "input": [
            {"type": "function_call", "call_id": "c1", **CALL["function"]},
            {"type": "function_call_output", "call_id": "c1", "output": MESSAGES[3]["content"]},
        ],
        "tools": [{"type": "function", **TOOL["function"]}],
        "tool_choice": {"type": "function", "name": "order"},
    }
    event = {"type": "response.completed", "response": {"output": body["input"][:1]}}
    call, end = WrittenCalls().among(event, _read_response(event))
    assert '{"name": "order", "arguments": {"id":7}}' in call.text and end.ending == "end"


def test_a_server_that_takes_only_messages_keeps_its_template(chat_server):
    with pytest.raises(LmtuiError, match="applies its own chat template"):
        lmtui.load(backend="server", url=chat_server().url, chat_template="hermes")


def test_ollama_tells_of_tools_that_it_drops_and_takes_another_template(chat_server):
    server = chat_server("ollama")
    told = pytest.warns(LmtuiWarning, match="leaves out the tools")
    with lmtui.load(backend="server", url=server.url) as model, told:
        model.prompt(messages=MESSAGES, tools=[TOOL])
    with lmtui.load(backend="server", url=server.url, chat_template="hermes") as model:
        written(model.generate(messages=MESSAGES, tools=[TOOL]))
    assert '<tool_call>[{"name": "order", "arguments": {"id": 7}}]' in server.bodies[-1]["prompt"]
