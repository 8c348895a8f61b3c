"""Messages, tools, calls and results as the sources of an answer."""

import json
from importlib.util import find_spec
from pathlib import Path

import pytest

import lmtui


def tool(name, description):
    parameters = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


CALL = {"id": "call00001", "function": {"name": "get_order", "arguments": '{"id":4417}'}}
REQUEST = {
    "tools": [tool("get_order", "Look up an order"), tool("refund", "Undo a get_order purchase")],
    "messages": [
        {"role": "system", "content": "Use get_order."},
        {"role": "user", "content": "Hello."},
        {"role": "assistant", "content": "Welcome."},
        {"role": "user", "content": "When will order 4417 arrive?"},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "call00001", "content": '{"arrives": "March 19"}'},
        {"role": "assistant", "content": "It arrives on March 19."},
    ],
}
TEMPLATES = Path(find_spec("trl").origin).parent / "chat_templates"


@pytest.mark.parametrize("template", ["qwen2_5", "llama3_1", "gptoss", "glm4moe"])
def test_each_piece_is_a_source_however_the_template_words_it(fake, template):
    with lmtui.load(fake, chat_template=TEMPLATES / f"{template}.jinja") as model:
        found = lmtui.attribute(model, messages=REQUEST, by="part")
    texts = {each.where: each.text for each in found.sources}
    assert texts.keys() == {
        *("system prompt", "turn 1", "answer 1"),
        *("get_order tool", "refund tool", "get_order call", "get_order result"),
    }
    assert "Look up" in texts["get_order tool"] and "Undo" not in texts["get_order tool"]
    assert "Undo" in texts["refund tool"] and "Look up" not in texts["refund tool"]
    assert "4417" in texts["get_order call"] and "When" not in texts["get_order call"]
    assert found.answer.strip().startswith("It arrives on March 19.")
    assert [each.text for each in found.question] == ["When will order 4417 arrive?"]


@pytest.mark.slow
def test_a_real_answer_leans_on_the_tools_result(smol):
    messages = [REQUEST["messages"][at] for at in (3, 5, 6)]
    found = lmtui.attribute(smol, messages=messages)
    assert (found.sources[0].kind, found.verdict) == ("result", "context")
    score = smol.score(messages=messages, tokens=100)
    assert found.logprob == pytest.approx(sum(t.logprob for t in score.tokens[:-1]), abs=0.5)


def test_the_commands_take_messages(cli, fake):
    Path("request.json").write_text(json.dumps(REQUEST))
    flags = ("--messages", "request.json", "-m", fake, "-b", "llama", "--json")
    found = cli("attribute", *flags).json
    assert "result" in {each["kind"] for each in found["sources"]}
    assert "refund tool" in found["notes"][-1]  # its template shows no tools
    assert cli("confidence", *flags, "--samples", 2).json["answer_share"] == 0
