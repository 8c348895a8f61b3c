"""Conversations with every role, and tools, in the Write screen."""

import json
import math
from pathlib import Path

import pytest
from driving import using
from fake_model import ANSWER, END_ID, START_ID, fake_model
from support import SMOL

from lmtui.data.conversations import parse_conversation

SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": SCHEMA}}
    for name in ("get_order", "get_user")
]
CALL = {"id": "c1", "type": "function", "function": {"name": "get_order", "arguments": '{"id": 7}'}}
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Where is order 7?"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "delayed"},
]
REQUEST = {"messages": MESSAGES, "tools": TOOLS, "max_tokens": 40}


def said(user):
    return [(each.role, each.content) for each in user.branch.as_conversation().messages]


async def test_a_request_is_opened_edited_and_exported(fake):
    async with using(fake, size=(120, 40), conversations=[parse_conversation(REQUEST)]) as user:
        await user.rest()
        for shown in ("System", "2 tools", 'get_order({"id": 7})', "not in the prompt", "delayed"):
            assert shown in user.screen
        assert any("tools" in each for each in user.app.context.warnings)
        assert (user.answer, user.own.setup.chosen.max_tokens) == (ANSWER, 40)

        await user.press("alt+e", "enter")
        await user.ask("shipped")
        await user.ask("/system Be kind.")
        assert said(user) == [
            ("system", "Be kind."),
            ("user", "Where is order 7?"),
            ("assistant", ""),
            ("tool", "shipped"),
            ("assistant", ANSWER),
        ]
        assert len(user.leaves) == 3

        await user.ask("/chat-template hermes")
        await user.press("alt+t")
        await user.until("under the model's own template")
        assert "+ <tools>" in user.screen and "- " in user.screen
        await user.press("escape", "alt+x", "ctrl+u", *"fix.openai.json", "enter", "enter")
        exported = json.loads(Path("fix.openai.json").read_text())
        assert exported["tools"] == TOOLS and exported["messages"][2] == MESSAGES[2]
        assert exported["messages"][3:] == [MESSAGES[3] | {"content": "shipped"}]


async def test_a_picked_conversation_has_its_last_answer_scored(fake):
    rows = [
        [{"role": "user", "content": "Hello"}],
        [{"from": "human", "value": "Who sat?"}, {"from": "gpt", "value": "A cat sat on the bed."}],
    ]
    Path("chats.jsonl").write_text("\n".join(json.dumps({"messages": row}) for row in rows))
    async with using(fake, size=(120, 40)) as user:
        await user.send("/messages chats.jsonl")
        await user.until("Who sat?")
        await user.press("down", "enter")
        await user.rest()
        tokens = user.branch.answer.tokens
        total = sum(node.logprob for node in tokens)
        assert total == pytest.approx(math.log(0.09 * 0.29 * 0.99**3 * 0.3 * 0.8 * 0.9), abs=0.2)
        assert tokens[-1].token == END_ID and all(node.prediction for node in tokens)
        assert f"{total:.2f}" in user.screen and user.answer == "A cat sat on the bed."
        await user.press("alt+r")
        await user.rest()
        assert said(user)[-1] == ("assistant", ANSWER)


async def test_calls_show_their_faults_and_take_their_results(fake):
    Path("tools.json").write_text(json.dumps(TOOLS))
    calls = "\n".join(
        f'<tool_call>\n{{"name": "{name}", "arguments": {{"id": {id}}}}}\n</tool_call>'
        for name, id in (("get_order", '"seven"'), ("get_user", 3))
    )
    async with using(fake, size=(120, 40)) as user:
        for text in (
            "/chat-template hermes",
            "/tools tools.json",
            "/max-tokens 300",
            "Where is it?",
        ):
            await user.ask(text)
        await user.send("/begin-answer")
        await user.ask(calls)
        assert "does not fit its schema" in user.branch.reply.faults[0].text
        assert "‹The" in user.screen
        assert "Which tool" in user.screen and "the result of get_order" in user.screen
        await user.ask("delayed")
        assert "the result of get_user" in user.screen
        await user.ask("Ann")
        _, asked, first, second, answer = user.branch.as_conversation().messages
        assert [first.tool_call_id, second.tool_call_id] == [each.id for each in asked.tool_calls]
        assert (first.content, second.content, answer.content) == ("delayed", "Ann", ANSWER)

        await user.send("/begin-answer")
        await user.ask('<tool_call>[{"name": "get_user", "arguments": {"id":3}}]</tool_call>')
        (fault,) = user.branch.reply.faults
        assert user.branch.session.nodes[fault.node].text == "3"
        assert fault.text.startswith("The next prompt will have") and "‹The" in user.screen


async def test_a_conversation_waits_for_a_template_and_opens_whole_past_the_context(tmp_path):
    model = fake_model(tmp_path / "small", template=None, context=256)
    texts = [f"message {number} " * 3 for number in range(8)]
    rows = [{"role": ("user", "assistant")[at % 2], "content": t} for at, t in enumerate(texts)]
    async with using(model, conversations=[parse_conversation(rows)]) as user:
        await user.until("has no chat template")
        await user.ask("/chat-template hermes")
        await user.press("enter")
        await user.until("Drop the oldest")
        await user.press("enter")
        await user.rest()
        assert [each.content for each in user.branch.history()] == texts
        assert said(user)[0] != ("user", texts[0]) and user.branch.answer.tokens


async def test_a_rendered_prompt_the_end_of_a_long_file_and_an_edit_that_keeps_later_messages(fake):
    Path("app.log").write_text("".join(f"line {number}\n" for number in range(1, 1001)))
    async with using(fake) as user:
        await user.send("<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n")
        await user.until("a rendered prompt")
        await user.press("enter")
        await user.rest()
        assert user.branch.ids().count(START_ID) == 2 and user.answer == ANSWER
        await user.send("Why? @app.log")
        await user.until("Send its last")
        await user.press("enter")
        await user.rest()
        (file,) = user.branch.question.files
        assert file.name.endswith("-1000") and file.text.endswith("line 1000")
        assert user.branch.question.text == f"Why? @{file.name}"

        await user.ask("/new")
        await user.ask("one")
        await user.ask("two")
        await user.press("alt+e", *"user one", "enter")
        await user.ask("first")
        assert [text for _, text in said(user)] == ["first", ANSWER, "two", ANSWER]


@pytest.mark.slow
async def test_a_real_model_is_forced_to_call_and_then_answers_the_result():
    request = {"messages": MESSAGES[:2], "tools": TOOLS, "max_tokens": 1}
    async with using(SMOL) as user:
        await user.ask("/chat-template hermes")
        Path("request.json").write_text(json.dumps(request))
        await user.ask("/messages request.json")
        await user.ask("/max-tokens 60")
        await user.ask("/call get_order")
        (call,) = user.branch.open_calls()
        assert call.name == "get_order" and isinstance(json.loads(call.arguments)["id"], int)
        await user.ask("/max-tokens 2")
        await user.ask("delayed")
        assert user.own.setup.chosen.tool_choice == "auto" and user.branch.question.role == "tool"
