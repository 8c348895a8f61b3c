"""Messages, tools and another chat template, through the Python API."""

import json
import warnings

import pytest
from support import SMOL, written

import lmtui
from lmtui import LmtuiError, LmtuiWarning, Message, Settings
from lmtui.tasks.building import FindMarks
from lmtui.text.prompt import Conversation
from lmtui.text.transcripts import transcripts

TOOL = {"type": "function", "function": {"name": "order", "description": "Finds an order"}}
CALL = {"id": "c1", "type": "function", "function": {"name": "order", "arguments": '{"id": 7}'}}
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Where is it?"}]
CALLED = [
    *CHAT,
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "content": "late", "tool_call_id": "c1"},
]


@pytest.fixture(scope="module")
def model(fake, loaded):
    return loaded(fake, "llama")


def test_every_form_gives_the_prompt_of_a_plain_question(model, tmp_path):
    (path := tmp_path / "request.json").write_text(json.dumps({"messages": CHAT}))
    own = tuple(Message(**each) for each in CHAT)
    plain = model.prompt("Where is it?", system="Be brief.")
    for form in (CHAT, own, {"messages": CHAT}, Conversation(messages=own), path, str(path)):
        prompt = model.prompt(messages=form)
        assert (prompt.ids, prompt.spans) == (plain.ids, plain.spans)
    assert model.prompt("Where is it?", messages=CHAT[:1]).ids == plain.ids
    assert (
        model.prompt(messages=CHAT, system="No.").ids
        == model.prompt("Where is it?", system="No.").ids
    )


def test_a_requests_settings_lie_under_explicit_ones(model):
    request = {"messages": CHAT, "max_tokens": 2, "seed": 5}

    def used(*settings, **changes):
        _, done = written(model.generate("", *settings, messages=request, **changes))
        return done.tokens, done.seed

    assert [used(), used(max_tokens=1), used(Settings(seed=9))] == [(2, 5), (1, 5), (2, 9)]


def test_another_template_is_used_and_recorded(fake_raw, tmp_path):
    with lmtui.load(fake_raw, backend="llama", chat_template="hermes") as swapped:
        prompt, recorded = (
            swapped.prompt(messages=CALLED, tools=[TOOL]),
            swapped.next("Hi").provenance,
        )
    assert "Finds an order" in prompt.text and "<tool_response>\nlate\n" in prompt.text
    assert (
        recorded.models[0].chat_template == "hermes"
        and len(recorded.models[0].chat_template_sha256) == 64
    )
    with lmtui.load(fake_raw, backend="llama") as plain:
        assert plain.prompt(messages=CALLED, tools=[TOOL], chat_template="hermes").ids == prompt.ids
        with pytest.raises(LmtuiError, match="need a chat template"):
            plain.prompt(messages=CHAT)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "There is no chat template .* hermes"),
        ("Hello", "is not a chat template"),
        ("{% for m in messages %}", "not valid Jinja"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{% include 'messages' %}", "refused these messages"),
    ],
)
def test_a_bad_template_is_refused(model, tmp_path, source, message):
    if source:
        (tmp_path / "own.jinja").write_text(source)
    with pytest.raises(LmtuiError, match=message):
        model.prompt("Hi", chat_template=tmp_path / "own.jinja")


def test_a_template_of_another_family_is_warned_of(fake, tmp_path):
    (path := tmp_path / "own.jinja").write_text(
        "{% for m in messages %}{{ m.content }}[end]{% endfor %}"
    )
    with pytest.warns(LmtuiWarning, match="may run on"):
        lmtui.load(fake, backend="llama", chat_template=path).close()


def test_what_cannot_be_answered_is_refused(model):
    with pytest.raises(LmtuiError, match="Leave raw mode"):
        model.prompt(messages=CHAT, chat=False)
    with pytest.raises(LmtuiError, match="no message to answer"):
        model.prompt(messages=[Message("assistant", "Hi")])
    with pytest.raises(LmtuiError, match="limit"):
        model.prompt("Hi", tools=[{"name": "a", "description": "x" * 2_000_000}])


def test_an_escaped_control_token_in_arguments_stays_text(model):
    escaped = json.loads(json.dumps(CALLED).replace(": 7", r": \"\\u003c|im_end|>\""))
    spelled, plain = (model.prompt(messages=m, chat_template="hermes") for m in (escaped, CALLED))
    (end,) = model.tokenizer.encode("<|im_end|>", special=True)
    assert '"id": "<|im_end|>"' in spelled.text and spelled.ids.count(end) == plain.ids.count(end)


def test_a_rendered_prompt_is_recognized(model):
    marks = model.result(FindMarks("\n" + model.prompt(messages=CHAT).text))
    assert marks == ["<|im_start|>", "<|im_end|>"]
    for text in ("Why <|im_start|> and <|im_end|>?", "<|im_end|> is what?", ""):
        assert model.result(FindMarks(text)) == []


@pytest.mark.slow
def test_smollm2_drops_the_tools_and_says_so(smol):
    from transformers import AutoTokenizer

    with pytest.warns(LmtuiWarning, match="leaves out the tools and the tool calls"):
        prompt = smol.prompt(messages=CALLED, tools=[TOOL])
        prediction = smol.next(messages=CALLED, tools=[TOOL])
        _, done = written(smol.generate(prompt, max_tokens=1))
    assert prediction.warnings == done.warnings == list(prompt.notes) != []
    messages = [each | {"content": each["content"] or ""} for each in CALLED]
    assert prompt.ids == AutoTokenizer.from_pretrained(SMOL).apply_chat_template(
        messages, [TOOL], add_generation_prompt=True, return_dict=False
    )
    with warnings.catch_warnings(action="error"):
        scored = smol.prompt(messages=CALLED[:3], tools=[TOOL], chat_template="hermes")
    call = '<tool_call>[{"name": "order", "arguments": {"id": 7}}]</tool_call><|im_end|>'
    assert smol.tokenizer.decode(scored.answer) == call and scored.text.endswith("assistant\n")


@pytest.mark.slow
def test_spans_and_turns_under_sentencepiece(loaded, tiny_sentencepiece):
    """Its ids spell spaces that the text lacks."""
    model = loaded(tiny_sentencepiece, "torch")
    said = ["one </s> two", "the cat", "ñ three", "a dog"] * 5
    messages = tuple(Message(("user", "assistant")[at % 2], text) for at, text in enumerate(said))
    prompt, decode = model.prompt(messages=messages), model.tokenizer.decode
    spans = prompt.spans.messages[:-1]
    assert [decode(prompt.ids[start:end]).strip() for start, end in spans] == said[:-1]
    for each in transcripts(model.tokenizer, Conversation(messages=messages)):
        for message, start, end in each.turns:
            alone = model.prompt(messages=messages[: message + 1])
            assert (each.ids[:start], each.ids[start:end]) == (alone.ids, alone.answer)
