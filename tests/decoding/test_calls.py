"""Forced tool calls, what `Done` says of a call, and the budget for thoughts."""

import copy
import json

import fake_model
import numpy as np
import pytest
from calling import FORMATS, TOOLS, hermes, rendered, source, tool
from msgspec import structs
from reasoning_models import marker_tokenizer

from lmtui.decoding.request import Request
from lmtui.decoding.sequence import SequenceState
from lmtui.decoding.settings import Settings
from lmtui.text.thinking import STYLES
from lmtui.util.errors import LmtuiError, LmtuiWarning

MARKS = ["[TOOL_CALLS]", "[ARGS]", "<|tool_call>", "<tool_call|>", '<|"|>']


@pytest.fixture(scope="module")
def answer(tmp_path_factory, loaded, fake):
    """Starts an answer under a real template, whose markers are control tokens."""
    marked = marker_tokenizer(tmp_path_factory.mktemp("marked"), "", MARKS)
    info = loaded(str(fake), "llama").info

    def start(template, prompt="", tools=TOOLS, **settings):
        tokenizer = copy.copy(marked)
        tokenizer.chat_template = source(template)
        ids = tokenizer.encode("Hi" + prompt[-40:], special=True)
        request = Request.after(ids, Settings(seed=0, temperature=0.0, **settings), tools=tools)
        return SequenceState(tokenizer, info, request)

    return start


def write(sequence, text, end=True):
    for token in sequence.tokenizer.encode(text, special=True) + [fake_model.END_ID] * end:
        sequence.add(token)
    return sequence.finish([]) if end else None


def draw(sequence):
    """Adds the token that a model with no preferences would write."""
    token = sequence.apply_samplers(np.zeros(sequence.tokenizer.size, np.float32)).draw()
    sequence.add(token)


@pytest.mark.parametrize("template", FORMATS)
def test_the_grammar_takes_what_the_template_writes_and_no_other_tool(answer, template):
    prompt, reply = rendered(template)
    done = write(answer(template, prompt, tool_choice="required"), reply)
    assert (done.reason, done.calls[0].fault, done.mismatch) == ("tool_calls", "", None)
    with pytest.raises(LmtuiError, match="does not allow"):
        write(answer(template, prompt, tool_choice="get_time"), reply)
    with pytest.raises(LmtuiError, match="does not allow"):
        write(answer(template, prompt, tool_choice="required"), reply.replace("city", "town"))


@pytest.mark.filterwarnings("ignore:.*rendered again")
@pytest.mark.parametrize("template", FORMATS)
def test_a_model_that_knows_no_tools_is_led_through_a_call(answer, template):
    prompt = rendered(template)[0]
    sequence = answer(template, prompt, tool_choice="get_time", thinking_tokens=0)
    while not sequence.reason:
        draw(sequence)
    done = sequence.finish([])
    (call,) = done.message["tool_calls"]
    assert (done.reason, call["function"]) == (
        "tool_calls",
        {"name": "get_time", "arguments": "{}"},
    )


def test_a_forced_call_goes_on_after_a_pause(answer):
    prompt, reply = rendered("qwen3")
    first = answer("qwen3", prompt, tool_choice="required")
    write(first, reply[:60], end=False)
    written = len(first.ids) - len(first.request.ids)
    request = structs.replace(first.request, ids=first.ids, constrained=written)
    second = SequenceState(first.tokenizer, first.model, request)
    assert write(second, reply[60:]).message["tool_calls"][0]["function"]["name"] == "get_weather"


@pytest.mark.parametrize(
    ("template", "tools", "choice", "cause"),
    [
        ("qwen3", (), "required", "no tools are offered"),
        ("qwen3", TOOLS, "get_tim", "Did you mean .*get_time"),
        ("glm5", (tool("f", a={"type": 5}),), "f", "schema of f is not valid at properties.a.type"),
        ("deepseekv3", TOOLS, "required", "does not know how"),
    ],
)
def test_a_call_that_cannot_be_forced_is_refused(answer, template, tools, choice, cause):
    with pytest.raises(LmtuiError, match=cause):
        answer(template, tools=tools, tool_choice=choice)


def test_tool_choice_none_rules_out_the_token_that_opens_a_call(answer):
    sequence = answer("mistral_nemo", tool_choice="none")
    row = np.zeros(sequence.tokenizer.size, np.float32)
    marker = sequence.tokenizer.encode("[TOOL_CALLS]", special=True)
    assert sequence.apply_samplers(row).candidates(marker)[0].cut_by == "constraint"


def test_a_json_schema_is_for_the_answer_and_not_for_thoughts_or_calls(answer):
    schema = '{"type": "integer", "enum": [7]}'
    sequence = answer("qwen3", "<think>\n", tools=(), json_schema=schema)
    write(sequence, "Hm.\n</think>\n\n7", end=False)
    assert sequence.finish([]).message["content"] == "7"
    sequence = answer("qwen3", json_schema=schema)
    write(sequence, hermes(city="Oslo"), end=False)
    assert sequence.finish([]).reason == "tool_calls"


def test_a_faulty_call_is_given_with_a_warning(answer):
    with pytest.warns(LmtuiWarning, match="'city' is a required property"):
        done = write(answer("qwen3"), hermes(days=2))
    assert done.reason == "tool_calls" and done.warnings == [done.calls[0].fault]


@pytest.mark.parametrize("style", STYLES)
def test_the_budget_closes_thoughts_of_every_style(answer, style):
    sequence = answer("qwen3", tools=(), thinking_tokens=3, max_tokens=99)
    write(sequence, style.open.strip() + "\nab", end=False)
    while not sequence.has_common_settings:
        draw(sequence)
    rest = "<|channel|>final<|message|>" * (not style.inline)
    done = write(sequence, rest + "Yes")
    assert (done.thinking, done.answer, done.thoughts_cut) == ("ab", "Yes", True)


@pytest.mark.parametrize(("budget", "thoughts"), [(0, ""), (3, "hmm hmm hmm")])
def test_endless_thoughts_give_way_to_an_answer(cli, tmp_path, monkeypatch, budget, thoughts):
    monkeypatch.setitem(fake_model.ODDS, " hmm", {" hmm": 0.99})
    endless = fake_model.fake_model(tmp_path / "endless")
    flags = ("--thinking", "--thinking-tokens", budget, "--temperature", 0, "--json")
    done = cli("generate", "-m", endless, "-b", "llama", "-q", "F16", "hi", *flags).json
    assert done["message"].get("reasoning_content", "") == thoughts
    assert done["message"]["content"] == fake_model.ANSWER and done["thoughts_cut"]


def test_false_that_returns_with_a_capital_is_found_at_its_token(answer):
    prompt, reply = rendered("qwen3_6")
    sequence = answer("qwen3_5_think", prompt)
    with pytest.warns(LmtuiWarning, match="'false.*returns as 'False"):
        done = write(sequence, reply)
    at = sequence.request.answer_start + done.mismatch.token
    assert sequence.tokenizer.decode(sequence.ids[at:]).startswith("false\n</parameter>")
    assert json.loads(done.message["tool_calls"][0]["function"]["arguments"])["hourly"] is False


def test_lost_thoughts_are_told(answer):
    with pytest.warns(LmtuiWarning, match="token 1 on: the chat template leaves out its thoughts"):
        done = write(answer("qwen3"), "<think>\nEasy.\n</think>\n\nSunny.")
    assert done.mismatch.lost_thoughts
    assert write(answer("qwen3"), "Sunny.").mismatch is None


def test_calls_that_the_template_cannot_take_back_are_told(answer):
    reply = rendered("llama3_1")[1]
    with pytest.warns(LmtuiWarning, match="cannot be rendered again.*single tool-call"):
        assert len(write(answer("llama3_1"), f"{reply}; {reply}").calls) == 2


@pytest.mark.filterwarnings("ignore::lmtui.util.errors.LmtuiWarning")
def test_a_small_real_model_is_made_to_call_a_tool(smol):
    tools = [tool("get_weather", ["city"], city={"type": "string"}), tool("get_time")]
    options = {"tools": tools, "tool_choice": "required", "temperature": 0.0, "max_tokens": 48}
    *tokens, done = smol.generate("What is the weather in Paris?", top=200, **options)
    (call,), (report,) = done.message["tool_calls"], done.calls
    assert (done.reason, done.message["content"], tokens[-1].finish) == ("tool_calls", None, "end")
    assert call["function"]["name"] == done.text[slice(*report.name)] == "get_weather"
    assert json.loads(call["function"]["arguments"]) == {"city": "Paris"} and not report.fault
    fork = tokens[report.rival.token]
    assert (report.rival.name, fork.text, fork.p) == ("get_time", "weather", report.rival.p_called)
    assert report.rival.p == pytest.approx(
        sum(each.p for each in fork.candidates if each.text in ("t", "ti", "tim", "time"))
    )


def test_a_call_is_forced_and_read_in_the_format_of_a_swapped_template(loaded, fake):
    options = {"tools": TOOLS, "tool_choice": "get_time", "chat_template": "hermes"}
    *_, done = loaded(str(fake), "llama").generate("Time?", **options)
    assert done.text == '<tool_call>[{"name": "get_time", "arguments": {}}]</tool_call>'
    assert (done.reason, done.warnings) == ("tool_calls", [])
