"""Tools, and the replies that real chat templates make of calls to them."""

import json
from functools import cache
from importlib.util import find_spec
from pathlib import Path

TEMPLATES = Path(find_spec("trl").origin).parent / "chat_templates"


def tool(name, required=(), **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {
        "type": "function",
        "function": {"name": name, "description": name, "parameters": schema},
    }


TOOLS = (
    tool(
        "get_weather",
        ["city"],
        city={"type": "string"},
        days={"type": "integer"},
        hourly={"type": "boolean"},
        more={"type": "object", "properties": {"tags": {"type": "array", "items": {}}}},
        unit={"type": "string", "enum": ["c", "f"]},
        zip={"type": "string"},
    ),
    tool("get_time"),
)
ARGUMENTS = {
    "city": 'Zürich {"a"}, b: <c>\n  d',
    "days": 3,
    "hourly": False,
    "more": {"tags": [1.5, "x"]},
    "unit": "c",
    "zip": "75001",
}
FORMATS = {
    "qwen3": "hermes",
    "qwen3_6": "qwen-xml",
    "llama3_1": "llama3",
    "mistral_7b_v0_3": "mistral-list",
    "mistral_nemo": "mistral-list",
    "mistral_medium_3_5": "mistral",
    "gptoss": "gpt-oss",
    "glm4moe": "glm",
    "glm5": "glm",
    "gemma4": "gemma",
}
_ENDS = (
    "<|im_end|>",
    "<|eot_id|>",
    "</s>",
    "<|call|>",
    "<|tool_response>",
    "<turn|>",
    "</assistant>",
)


def source(template):
    return (TEMPLATES / f"{template}.jinja").read_text()


@cache
def rendered(template, calls=1):
    """The prompt, and the reply without its end token, as transformers renders them."""
    from transformers.utils.chat_template_utils import render_jinja_template

    def render(messages, **options):
        named = {"bos_token": "<s>", "eos_token": "</s>", "enable_thinking": True}
        texts, _ = render_jinja_template(
            [messages], list(TOOLS), chat_template=source(template), **named, **options
        )
        return texts[0]

    functions = [
        {"name": "get_weather", "arguments": ARGUMENTS},
        {"name": "get_time", "arguments": {}},
    ]
    answer = {
        "role": "assistant",
        "content": "",
        "reasoning_content": "I should ask.",
        "thinking": "I should ask.",
        "tool_calls": [
            {"id": f"abcdefgh{at}", "type": "function", "function": each}
            for at, each in enumerate(functions[:calls])
        ],
    }
    ask = {"role": "user", "content": "Weather?"}
    prompt, whole = render([ask], add_generation_prompt=True), render([ask, answer])
    assert whole.startswith(prompt)
    reply = whole[len(prompt) :]
    for end in _ENDS:
        reply = reply.partition(end)[0]
    return prompt, reply


def hermes(name="get_weather", **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"
