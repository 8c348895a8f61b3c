"""Time to render a conversation with its spans, at a usual size and at ten times that.

It uses SmolLM2's tokenizer, with the `hermes` template or the Jinja file that is named.
"""

import sys
import timeit

from lmtui import ModelOptions
from lmtui.backends.loading import open_tokenizer
from lmtui.tasks.building import build_prompt, read_question
from lmtui.text.template_files import swapped
from lmtui.util.progress import ignore


def request(messages, tools):
    def tool(number):
        parameters = {"type": "object", "properties": {"id": {"type": "integer"}}}
        about = {"name": f"find_{number}", "description": "Looks up an order by its number."}
        return {"type": "function", "function": about | {"parameters": parameters}}

    def exchange(number):
        function = {"name": f"find_{number % tools}", "arguments": f'{{"id": {number}}}'}
        call = {"id": f"call{number:05d}", "type": "function", "function": function}
        return [
            {"role": "assistant", "content": "It is on its way, and should be there on Friday."},
            {"role": "user", "content": f"Thank you. And when will order {number} arrive?"},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": '{"status": "shipped"}'},
        ]

    said = [each for number in range(messages // 4) for each in exchange(number)]
    said[0] = {"role": "system", "content": "You answer questions about orders."}
    return {"messages": said, "tools": list(map(tool, range(tools)))}


own = open_tokenizer(ModelOptions(model="HuggingFaceTB/SmolLM2-135M-Instruct"), ignore)
tokenizer = swapped(own, sys.argv[1] if sys.argv[1:] else "hermes")
for messages, tools in ((200, 50), (2000, 500)):
    question = read_question(messages=request(messages, tools))
    tokens = len(build_prompt(tokenizer, question).ids)
    seconds = min(timeit.repeat(lambda q=question: build_prompt(tokenizer, q), number=1, repeat=3))
    print(f"{messages:5,} messages, {tools:3} tools: {tokens:7,} tokens in {seconds * 1000:.0f} ms")
