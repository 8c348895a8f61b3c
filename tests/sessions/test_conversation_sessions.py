"""Whole conversations in a session."""

import msgspec
import pytest

import lmtui
from lmtui.decoding.events import Token
from lmtui.sessions.branch import Branch
from lmtui.sessions.conversations import add_conversation, record_answer
from lmtui.sessions.journal import Journal, read_session
from lmtui.sessions.tree import Session
from lmtui.text.prompt import Conversation, Message, ToolCall

TOOLS = ({"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}},)
MESSAGES = (
    Message("system", "Be brief."),
    Message("user", "Where is it?"),
    Message("assistant", "", tool_calls=(ToolCall("a1", "look", '{"under": "bed"}'),)),
    Message("tool", "not there", tool_call_id="a1", name="look"),
)


@pytest.fixture(scope="module")
def model(fake):
    with lmtui.load(str(fake), backend="llama", chat_template="hermes") as loaded:
        yield loaded


def add(session, model, messages, tools=TOOLS):
    conversation = Conversation(messages=tuple(messages), tools=tools)
    prompt = model.prompt(messages=conversation)
    turn = add_conversation(session, conversation, prompt, model.info)
    assert Branch(session, turn).ids() == prompt.ids
    return turn, prompt


def test_every_role_and_the_tools_come_back_from_the_file(model, tmp_path):
    journal = Journal(Session(), tmp_path / "s.jsonl")
    add(journal.session, model, MESSAGES)
    journal.close()
    session = read_session(journal.path)
    branch = Branch(session, session.head)
    assert branch.as_conversation() == Conversation(messages=MESSAGES, tools=TOOLS)
    assert branch.passages[3].text == "not there"


def test_a_chat_that_is_sent_whole_each_time_grows_one_branch_in_proportion(model):
    session, messages, sizes = Session(), list(MESSAGES), [0]
    settings = lmtui.Settings(temperature=0.0, seed=1)
    session.on_record = lambda record: sizes.append(sizes.pop() + len(msgspec.json.encode(record)))
    for number in range(8):
        turn, prompt = add(session, model, messages)
        sizes.append(0)
        tokens = [each for each in model.generate(prompt, settings) if isinstance(each, Token)]
        record_answer(session, turn, tokens, model.info, settings)
        sizes[-1] = 0
        answer = Branch(session, session.head).answer.text
        messages += [Message("assistant", answer), Message("user", f"Sure {number}?")]
    assert len(list(session.lineage(session.head))) == len(session.nodes)
    assert sizes[7] < 1.1 * sizes[1] and len(session.setups) == 2


def test_a_changed_message_or_other_tools_start_a_branch(model):
    session = Session()
    add(session, model, MESSAGES)
    changed = (*MESSAGES[:3], Message("tool", "found", tool_call_id="a1"))
    turn, _ = add(session, model, changed)
    assert len(session.children(0)) == 1
    assert Branch(session, turn).as_conversation().messages == changed
    turn, _ = add(session, model, MESSAGES[:2], tools=())
    assert Branch(session, turn).as_conversation() == Conversation(messages=MESSAGES[:2])
