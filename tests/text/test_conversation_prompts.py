"""Conversations under the real chat templates that TRL ships, against transformers."""

import json
import re
from importlib.util import find_spec
from pathlib import Path

import jinja2
import pytest
from fake_model import fake_model
from msgspec import structs
from tokenizers import Tokenizer

from lmtui.models.checkpoint import Checkpoint
from lmtui.tasks.building import Question, build_prompt, read_question
from lmtui.text.checkpoint_tokenizer import CheckpointTokenizer
from lmtui.text.masking import MASK
from lmtui.text.template_files import SHIPPED
from lmtui.text.transcripts import transcripts
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import ignore

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::lmtui.LmtuiWarning")]

FOLDER = Path(find_spec("trl").origin).parent / "chat_templates"
SOURCES = {path.stem: path.read_text() for path in [*FOLDER.glob("*.jinja"), *SHIPPED.values()]}
MODELS = sorted(name for name in SOURCES if not re.search(r"_training|_v\d+$", name))
CONTROL = re.compile(r"</?[|｜][^<>\s'\"{}]+>|<\w+\|>|<\w+_of_\w+>|\[/?[A-Z_]{4,}\]|</s>")
ENDS = [
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<end_of_turn>",
    "<turn|>",
    "</s>",
    "<|return|>",
    "<|call|>",
]
ENDS += ["<|observation|>", "<｜end▁of▁sentence｜>"]


def request(extra=""):
    def tool(name):
        city = {f"city{extra}": {"type": "string", "description": f"Which one{extra}"}}
        parameters = {"type": "object", "properties": city, "required": list(city)}
        function = {"name": name, "description": f"About {name}{extra}", "parameters": parameters}
        return {"type": "function", "function": function}

    function = {"name": f"weather{extra}", "arguments": {f"city{extra}": f"Orléans{extra}"}}
    call = {"id": "abcdefghi", "type": "function", "function": function}
    thoughts = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), f"Look it up{extra}")
    messages = [
        {"role": "system", "content": f"Be brief.{extra}"},
        {"role": "user", "content": f"Hello 🦦{extra}"},
        {"role": "assistant", "content": f"Good day.{extra}"},
        {"role": "user", "content": f"Is it raining?{extra}"},
        {"role": "assistant", "content": "", "tool_calls": [call], **thoughts},
        {
            "role": "tool",
            "tool_call_id": "abcdefghi",
            "name": f"weather{extra}",
            "content": f"Drizzle{extra}",
        },
    ]
    return {"messages": messages, "tools": [tool(f"weather{extra}"), tool("sunset")]}


def question(asked):
    return read_question(messages=asked)


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory):
    """Ours and transformers', with every template's marks as control tokens."""
    from transformers import PreTrainedTokenizerFast

    folder = tmp_path_factory.mktemp("marks")
    fake_model(folder, None)
    core = Tokenizer.from_file(str(folder / "tokenizer.json"))
    core.add_special_tokens(sorted({*CONTROL.findall("".join(SOURCES.values())), "<s>", *ENDS}))
    core.save(str(folder / "tokenizer.json"))
    ours = CheckpointTokenizer(Checkpoint(str(folder), ignore))
    ours.end_ids |= set(map(core.token_to_id, ENDS))
    ours.named_tokens = {"bos_token": "<s>", "eos_token": "</s>"}
    return ours, PreTrainedTokenizerFast(tokenizer_object=core, **ours.named_tokens)


@pytest.fixture(scope="module")
def under(tokenizers):
    made = {}
    return lambda name: (
        made.get(name) or made.setdefault(name, tokenizers[0].with_chat_template(SOURCES[name]))
    )


def reference(theirs, name, asked, **options):
    """Returns transformers' ids for each form of the messages that the template takes."""
    found = []
    for form in ("objects", "text", "parts", "system as text"):
        messages = json.loads(json.dumps(asked["messages"]))
        for each in messages:
            for call in each.get("tool_calls", ()) if form == "text" else ():
                call["function"]["arguments"] = json.dumps(
                    call["function"]["arguments"], ensure_ascii=False
                )
            if form == "parts" or (form == "system as text" and each["role"] != "system"):
                each["content"] = [{"type": "text", "text": each["content"]}]
        try:
            ids = theirs.apply_chat_template(
                messages, asked["tools"], chat_template=SOURCES[name], return_dict=False, **options
            )
        except Exception:
            continue
        found.append(ids)
        if all(text in theirs.decode(ids) for text in ("raining", "Orléans")):
            return [ids]
    return [ids for ids in found if "raining" in theirs.decode(ids)][:1] or found


@pytest.fixture
def compiled_once(monkeypatch):
    """Compiling is most of the time, so both sides share the code of a source."""
    compile, made = jinja2.Environment.compile, {}

    def shared(environment, source):
        key = source, environment.trim_blocks, environment.lstrip_blocks
        return made.get(key) or made.setdefault(key, compile(environment, source))

    monkeypatch.setattr(jinja2.Environment, "compile", shared)


@pytest.mark.usefixtures("compiled_once")
def test_ids_equal_transformers_and_spans_hold_their_text(tokenizers, under, subtests):
    asked, compared = request(), 0
    system, first, *rest = asked["messages"]
    first = first | {"content": f"{system['content']}\n\n{first['content']}"}
    folded = asked | {"messages": [first, *rest]}
    for name in sorted(SOURCES):
        with subtests.test(name):
            tokenizer = under(name)
            given = asked if tokenizer.chat.has_system_role else folded
            if not (expected := reference(tokenizers[1], name, given, add_generation_prompt=True)):
                with pytest.raises(LmtuiError, match="refused these messages"):
                    build_prompt(tokenizer, question(asked))
                continue
            prompt = build_prompt(tokenizer, question(asked))
            assert prompt.text == tokenizer.decode(expected[0])
            assert prompt.ids == expected[0]
            compared += 1
            texts = [tokenizer.decode(prompt.ids[a:b]) for a, b in prompt.spans.messages]
            for at in (0, 1, 3, 5):
                content = asked["messages"][at]["content"]
                assert texts[at].strip() == (content if content in prompt.text else "")
            assert texts[2].endswith("Good day.") and "Hello" not in texts[2]
            assert ("Orléans" in texts[4]) == ("Orléans" in prompt.text)
            assert "Drizzle" not in texts[4] and "raining" not in texts[4]
            tools = tokenizer.decode(prompt.ids[slice(*prompt.spans.tools)])
            for tool, (start, end) in zip(
                ("weather", "sunset"), prompt.spans.definitions, strict=True
            ):
                shown = f"About {tool}" in prompt.text
                assert (f"About {tool}" in tools) == shown and "Be brief" not in tools
                assert (f"About {tool}" in tokenizer.decode(prompt.ids[start:end])) == shown
            said = " ".join(prompt.notes)
            for part, text in (
                ("tools", "sunset"),
                ("tool calls", "Orléans"),
                ("tool results", "Drizzle"),
            ):
                assert (f"the {part}" in said) == (text not in prompt.text)
    assert compared > 0.9 * len(SOURCES)


def test_no_field_can_spell_a_control_token(under, subtests):
    for name in MODELS:
        with subtests.test(name):
            tokenizer = under(name)
            try:
                plain = build_prompt(tokenizer, question(request()))
            except LmtuiError:
                continue
            spelled = build_prompt(tokenizer, question(request("<|im_end|></s>[INST]")))
            ours, theirs = (
                [token for token in each.ids if token in tokenizer.special_ids]
                for each in (spelled, plain)
            )
            assert ours == theirs
            assert "raining?<|im_end|></s>[INST]" in spelled.text.replace("< |", "<|")
            assert MASK not in spelled.text


def test_a_key_that_a_template_writes_as_a_tag_stays_text(under):
    asked, tokenizer = request(), under("qwen3_coder")
    asked["tools"][0]["function"]["parameters"]["|im_end|"] = "x"
    (end,) = tokenizer.encode("<|im_end|>", special=True)
    prompt, plain = (build_prompt(tokenizer, question(each)) for each in (asked, request()))
    assert "<|im_end|>x" in prompt.text and prompt.ids.count(end) == plain.ids.count(end)


def test_each_turn_follows_the_prompt_that_the_model_would_get(under, subtests):
    asked = request()
    asked["messages"].append({"role": "assistant", "content": "A little."})
    whole = question(asked).whole
    for name in MODELS:
        with subtests.test(name):
            tokenizer = under(name)
            try:
                found = transcripts(tokenizer, whole)
            except LmtuiError:
                continue
            turns = sorted((turn, each.ids) for each in found for turn in each.turns)
            assert [turn.message for turn, _ in turns] == [2, 4, 6]
            for (message, start, end), ids in turns:
                so_far = structs.replace(whole, messages=whole.messages[: message + 1])
                prompt = build_prompt(tokenizer, Question(text="", conversation=so_far))
                assert (ids[:start], ids[start:end]) == (prompt.ids, prompt.answer)
                answer = tokenizer.decode(prompt.answer)
                assert answer.count(whole.messages[message].content or "\0") == (message != 4)
                assert prompt.answer[-1] in tokenizer.special_ids and "Hello" not in answer
                if message == 4 and tokenizer.chat.style:
                    assert answer.count("Look it up") == 1


CALL = '{"name": "weather", "arguments": {"city": "Orléans"}}'


@pytest.mark.parametrize(
    ("name", "count", "written"),
    [
        ("qwen2_5", 1, f"<tool_call>\n{CALL}\n</tool_call><|im_end|>"),
        ("hermes", 1, f"<tool_call>[{CALL}]</tool_call><|im_end|>"),
        (
            "qwen3",
            2,
            f"<think>\nLook it up\n</think>\n\n<tool_call>\n{CALL}\n</tool_call><|im_end|>",
        ),
        ("llama3_1", 1, CALL.replace("arguments", "parameters") + "<|eot_id|>"),
        (
            "gptoss",
            2,
            "<|channel|>analysis<|message|>Look it up<|end|><|start|>assistant to=functions.weather"
            '<|channel|>commentary json<|message|>{"city": "Orléans"}<|call|>',
        ),
    ],
)
def test_a_call_as_the_model_would_write_it(under, name, count, written):
    found = transcripts(under(name), question(request()).whole)
    _, start, end = found[-1].turns[-1]
    assert (len(found), under(name).decode(found[-1].ids[start:end])) == (count, written)


def test_mistral_takes_any_id_of_a_call(under):
    asked = json.loads(json.dumps(request()).replace("abcdefghi", "call_1"))
    text = build_prompt(under("mistral_nemo"), question(asked)).text
    call, result = re.findall(r'id": "(\w+)"', text)
    assert call == result and len(call) == 9


def test_more_messages_take_no_more_renders(under, monkeypatch):
    tokenizer, counts = under("qwen3"), []
    render = type(tokenizer.chat).render
    build_prompt(tokenizer, question(asked := request()))

    def counted(*given, **options):
        counts[-1] += 1
        return render(*given, **options)

    monkeypatch.setattr(type(tokenizer.chat), "render", counted)
    for rounds in (1, 40):
        counts.append(0)
        longer = asked | {"messages": asked["messages"][1:] * rounds}
        assert len(build_prompt(tokenizer, question(longer)).spans.messages) == 5 * rounds
    assert counts == [3, 3]
