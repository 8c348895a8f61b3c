"""How long a conversation takes to open, with the model loaded, and how much its session stores.

python benchmarks/conversations.py
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from time import perf_counter

from common import SMOL

os.environ["XDG_DATA_HOME"] = tempfile.mkdtemp()

import lmtui
from lmtui.data.conversations import read_conversation
from lmtui.sessions.conversations import add_conversation
from lmtui.sessions.journal import Journal, read_session
from lmtui.sessions.tree import Session
from lmtui.ui.write.transcript import Transcript


def request(messages, tools):
    """Rounds of a question, a call, its result and an answer, ending with a result."""
    schema = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
    offered = [
        {
            "name": f"look_up_{n}",
            "description": f"Looks up records of kind {n}.",
            "parameters": schema,
        }
        for n in range(tools)
    ]
    listed = [{"role": "system", "content": "You are a support bot. Use the tools."}]
    for n in range(messages // 4):
        call = {"name": f"look_up_{n % tools}", "arguments": json.dumps({"id": n})}
        listed += [
            {"role": "user", "content": f"Where is my order number {n}, and when will it arrive?"},
            {"role": "assistant", "tool_calls": [{"id": f"c{n}", "function": call}]},
            {"role": "tool", "tool_call_id": f"c{n}", "content": f'{{"order": {n}, "eta": "May"}}'},
            {"role": "assistant", "content": f"Order {n} is on its way, and should arrive in May."},
        ]
    return {
        "messages": listed[:-1],
        "tools": [{"type": "function", "function": f} for f in offered],
    }


def measure(model, messages, tools):
    path = Path(os.environ["XDG_DATA_HOME"], "request.json")
    path.write_text(json.dumps(request(messages, tools)))
    started = perf_counter()
    conversation = read_conversation(path)
    prompt = model.prompt(messages=conversation)
    rendered = perf_counter()
    journal = Journal(Session())
    add_conversation(journal.session, conversation, prompt, model.info)
    journal.close()
    Transcript(journal.session).follow()
    opened = perf_counter()
    Transcript(read_session(journal.path)).follow()
    print(
        f"{messages} messages, {tools} tools, {len(prompt.ids):,} tokens: "
        f"opens in {opened - started:.2f} s ({rendered - started:.2f} s to read and render), "
        f"reopens in {perf_counter() - opened:.2f} s, {journal.path.stat().st_size / 1e6:.2f} MB"
    )


with lmtui.load(sys.argv[1] if sys.argv[1:] else SMOL, chat_template="hermes") as loaded:
    measure(loaded, 200, 50)
    measure(loaded, 2000, 500)
