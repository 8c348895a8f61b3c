import pytest
from reasoning_models import TEMPLATES, marker_tokenizer

from lmtui import LmtuiError, Message
from lmtui.text.chat import ChatTemplate

HI = Message("user", "hi")
HARMONY_ANSWER = (
    "<|channel|>analysis<|message|>hmm<|end|><|start|>assistant<|channel|>final<|message|>four"
)


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return marker_tokenizer(tmp_path_factory.mktemp("markers"), None)


def prompt(tokenizer, source, messages, **options):
    return tokenizer.decode(ChatTemplate(source, tokenizer).encode(messages, **options))


@pytest.mark.parametrize(
    ("kind", "thinking", "ending", "switch"),
    [
        ("switch", True, "assistant\n", "template"),
        ("switch", False, "assistant\n<think>\n\n</think>\n\n", "template"),
        ("always_open", True, "assistant\n<think>\n", "template"),
        ("always_open", False, "assistant\n<think>\n\n</think>\n\n", "prefill"),
        ("other_name", True, "assistant\n<think>", "template"),
        ("other_name", False, "assistant\n</think>", "template"),
        ("harmony", True, "assistant<|channel|>analysis<|message|>", "prefill"),
        ("harmony", False, "assistant<|channel|>final<|message|>", "prefill"),
        ("gemma", True, "model\n", "template"),
        ("gemma", False, "model\n<|channel>thought\n<channel|>", "template"),
        ("mistral", True, "[/INST][THINK]", "prefill"),
        ("mistral", False, "[/INST][THINK][/THINK]", "prefill"),
        ("plain", True, "assistant\n", "none"),
        ("plain", False, "assistant\n", "none"),
    ],
)
def test_thinking_is_switched(tokenizer, kind, thinking, ending, switch):
    assert prompt(tokenizer, TEMPLATES[kind], [HI], thinking=thinking).endswith(ending)
    assert ChatTemplate(TEMPLATES[kind], tokenizer).switch([HI], thinking) == switch


@pytest.mark.parametrize("kind", TEMPLATES)
def test_by_default_the_prompt_is_the_templates_own(tokenizer, kind):
    template = ChatTemplate(TEMPLATES[kind], tokenizer)
    assert tokenizer.decode(template.encode([HI])) == template.render([HI])
    assert template.thinks_by_default([HI]) == (kind not in ("other_name", "gemma", "plain"))


@pytest.mark.parametrize(
    "answer", ["<think>hmm</think>four", "[THINK]hmm[/THINK]four", HARMONY_ANSWER]
)
@pytest.mark.parametrize("kind", sorted(TEMPLATES.keys() - {"mistral"}))
def test_earlier_thoughts_are_dropped_whichever_model_wrote_them(tokenizer, kind, answer):
    template = ChatTemplate(TEMPLATES[kind], tokenizer)
    assert template.encode([HI, Message("assistant", answer), HI]) == template.encode(
        [HI, Message("assistant", "four"), HI]
    )


def test_thoughts_that_a_template_keeps_have_their_control_tokens(tokenizer):
    ids = ChatTemplate(TEMPLATES["mistral"], tokenizer).encode(
        [HI, Message("assistant", "[THINK]hmm[/THINK]four"), HI]
    )
    text = "Reason between [THINK] and [/THINK].[INST]hi[/INST][THINK]hmm[/THINK]four<|im_end|>"
    assert ids == tokenizer.encode(text + "[INST]hi[/INST]", special=True)


def test_thoughts_that_were_cut_short_are_closed(tokenizer):
    messages = [HI, Message("assistant", "<think>hmm"), HI]
    assert "<think>" not in prompt(tokenizer, TEMPLATES["switch"], messages)


def test_other_control_tokens_in_an_earlier_answer_stay_text(tokenizer):
    ids = ChatTemplate(TEMPLATES["mistral"], tokenizer).encode(
        [HI, Message("assistant", "[THINK][INST][/THINK][INST]"), Message("user", "[THINK]")]
    )
    (ask,), (think,) = (tokenizer.encode(text, special=True) for text in ("[INST]", "[THINK]"))
    assert (ids.count(ask), ids.count(think)) == (2, 2)


@pytest.mark.parametrize(
    "content",
    [
        "{% for part in m.content if part.type == 'text' %}{{ part.text }}{% endfor %}",
        "{{ raise_exception('no') if m.content is string }}{{ m.content[0].text }}",
        "{{ m.content if m.role == 'system' else m.content[0].text }}",
    ],
)
def test_content_as_a_list_of_parts(tokenizer, content):
    source = "{% for m in messages %}{{ m.role }}: " + content + "; {% endfor %}"
    messages = [Message("system", "Be terse"), HI, Message("assistant", "yes"), HI]
    expected = "system: Be terse; user: hi; assistant: yes; user: hi; "
    assert prompt(tokenizer, source, messages) == expected


def test_a_template_that_drops_the_message_is_refused(tokenizer):
    with pytest.raises(LmtuiError, match="leaves out the text"):
        prompt(tokenizer, "{% for m in messages %}{{ m.role }}{% endfor %}", [HI])


def test_a_template_with_no_system_role(tokenizer):
    source = (
        "{% for m in messages %}{{ raise_exception('no') if m.role == "
        "'system' }}<{{ m.content }}>{% endfor %}"
    )
    ids = ChatTemplate(source, tokenizer).encode(
        [Message("system", "Be terse"), Message("user", "hi")]
    )
    assert tokenizer.decode(ids) == "<Be terse\n\nhi>"


def test_templates_run_in_a_sandbox(tokenizer):
    with pytest.raises(LmtuiError, match="unsafe"):
        ChatTemplate("{{ ''.__class__.__mro__ }}", tokenizer).encode([Message("user", "hi")])
