import pytest
from experiments import reviews
from reasoning_models import TEMPLATES, marker_tokenizer

from lmtui import LmtuiError, Message
from lmtui.tasks.building import Question, build_prompt


def prompt(folder, kind, **fields):
    tokenizer = marker_tokenizer(folder / kind, TEMPLATES[kind])
    return build_prompt(tokenizer, Question(text="hi", **fields))


def test_the_templates_own_switch_needs_no_note(tmp_path):
    built = prompt(tmp_path, "switch", thinking=False)
    assert built.text.endswith("</think>\n\n") and not built.notes
    assert b"".join(built.pieces[slice(*built.span)]) == b"hi"


@pytest.mark.parametrize(
    ("kind", "fields", "note"),
    [
        ("always_open", {"thinking": False}, "starts with an empty block"),
        ("mistral", {"thinking": True}, "starts with an open block"),
        ("plain", {"thinking": True}, "answers as it always does"),
        ("plain", {"thinking": False}, "answers as it always does"),
        ("switch", {"thinking": True, "chat": False}, "A raw prompt has no thinking switch"),
    ],
)
def test_a_missing_switch_is_reported(tmp_path, kind, fields, note):
    (found,) = prompt(tmp_path, kind, **fields).notes
    assert note in found


def test_a_scripts_example_that_lacks_a_field_is_named(tmp_path):
    with pytest.raises(LmtuiError, match="Example 1 has no 'label'"):
        prompt(tmp_path, "plain", template=reviews(examples=[{"text": "dull"}]))


@pytest.mark.slow
def test_a_multimodal_template_shows_the_text():
    from lmtui import ModelOptions
    from lmtui.backends.loading import open_tokenizer
    from lmtui.util.progress import ignore

    tokenizer = open_tokenizer(ModelOptions(model="HuggingFaceTB/SmolVLM-256M-Instruct"), ignore)
    history = (Message("user", "Hello"), Message("assistant", "Hi"))
    assert build_prompt(tokenizer, Question(text="Why?", history=history)).text == (
        "<|im_start|>User: Hello<end_of_utterance>\nAssistant: Hi<end_of_utterance>\n"
        "User: Why?<end_of_utterance>\nAssistant:"
    )
