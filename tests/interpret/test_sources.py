"""What the sources of a prompt are, and what the model is given when one is taken out."""

import pytest
from reasoning_models import TEMPLATES, marker_tokenizer

import lmtui
from lmtui import LmtuiError, Message, Task
from lmtui.interpret.attribution.layout import PromptLayout
from lmtui.interpret.attribution.parts import question_parts
from lmtui.interpret.attribution.sources import Splitter
from lmtui.tasks.building import Question, build_prompt
from lmtui.text.attachments import AttachedFile, joined

SHOTS = [
    {"text": "dull", "label": "bad"},
    {"text": "a", "label": "good"},
    {"text": "Fine. Yes.", "label": "good"},
]
TASK = Task(example="Is it good or bad? {text}\nLabel: {label}", answer="label", examples=SHOTS)


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return marker_tokenizer(tmp_path_factory.mktemp("markers"), TEMPLATES["switch"])


class Split:
    def __init__(self, tokenizer, text, files=(), question=None, by="sentence", **asked):
        asked = Question(text=joined(files, text), **asked)
        parts = question_parts(asked, files, text)
        self.tokenizer = tokenizer
        self.layout = PromptLayout(tokenizer, build_prompt(tokenizer, asked).ids, parts)
        self.splitter = Splitter(self.layout, parts, question)
        self.located = self.splitter.split(by)
        self.listed = [(each.source.where, each.source.text) for each in self.located]

    def without(self, *places):
        return self.tokenizer.decode(self.layout.without(self.located[at].places for at in places))


def test_a_sentence_goes_and_nothing_else(tokenizer):
    split = Split(tokenizer, "It sat. 猫 ran. 12 fell.\n\nWho sat?", chat=False)
    assert split.without(1) == "It sat. 12 fell.\n\nWho sat?"
    assert split.without(2) == "It sat. 猫 ran.\n\nWho sat?"
    assert [each.is_question for each in split.located] == [False, False, False, True]


@pytest.mark.parametrize("chat", [True, False])
@pytest.mark.parametrize("gone", range(3))
def test_leaving_a_shot_out_gives_the_prompt_without_that_shot(tokenizer, chat, gone):
    split = Split(tokenizer, "so so", template=TASK, chat=chat)
    fewer = TASK.with_examples(SHOTS[:gone] + SHOTS[gone + 1 :])
    assert split.listed[gone] == (f"shot {gone + 1}", TASK.shot(SHOTS[gone]))
    expected = build_prompt(tokenizer, Question(text="so so", template=fewer, chat=chat))
    assert split.without(gone) == expected.text


@pytest.mark.parametrize("typed", ["a", "user", "assistant", "<|im_end|>", "im"])
def test_a_message_is_not_confused_with_the_markers_around_it(tokenizer, typed):
    history = (Message("user", typed), Message("assistant", "<think>Hm.</think>\n\nYes."))
    split = Split(tokenizer, typed, history=history)
    assert split.listed == [("turn 1", typed), ("answer 1", "Yes."), ("prompt", typed)]
    assert split.without(0, 1) == build_prompt(tokenizer, Question(text=typed)).text
    assert split.without(2) == build_prompt(tokenizer, Question(text="", history=history)).text


def test_many_sentences_are_first_weighed_by_file_and_then_refined(tokenizer):
    files = [AttachedFile("a.txt", "It sat. " * 30), AttachedFile("b.txt", "Dogs ran off. " * 9)]
    split = Split(tokenizer, "Who ran?", files, by=None)
    assert [where for where, _ in split.listed] == ["a.txt", "b.txt", "prompt"]
    second = split.splitter.refine(split.located[1].source, None)[1].source
    assert (second.start, second.end, second.unit) == (14, 27, "sentence")
    inside = [each.source for each in split.splitter.refine(second, None)]
    assert [files[1].text[each.start : each.end] for each in inside] == ["Dogs", "ran", "off."]


def test_offsets_under_a_template_point_into_what_was_typed(tokenizer):
    task = Task(example="Text: {text}\nQ: {question}\nA: {answer}", answer="answer")
    typed = "  It sat. It ran.\nWho sat?"
    found = [each.source for each in Split(tokenizer, typed, template=task).located]
    assert [typed[each.start : each.end] for each in found] == ["It sat.", "It ran.", "Who sat?"]


def test_the_question_can_be_named(tokenizer):
    split = Split(tokenizer, "Sum up: it sat. It ran.", question="Sum up:")
    found = [(each.source.text, each.is_question) for each in split.located]
    assert found == [("Sum up:", True), ("it sat.", False), ("It ran.", False)]
    with pytest.raises(LmtuiError, match="does not hold the question"):
        Split(tokenizer, "It sat.", question="Who?")


@pytest.mark.slow
def test_a_tokenizer_that_drops_a_character(smol):
    split = Split(smol.tokenizer, "It \x04\x04\x04sat. It ran. Who sat?", chat=False)
    assert split.without(1) == "It sat. Who sat?"


@pytest.mark.slow
def test_sentencepiece(tiny_sentencepiece):
    with lmtui.load(tiny_sentencepiece, backend="llama") as model:
        split = Split(model.tokenizer, "the red cat. the dog. who?", chat=False)
    assert split.without(1) == "<s> the red cat. who?"
