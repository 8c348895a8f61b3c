import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmtui.interpret.attribution.splitting import find_question, sentences, words


def cut(text, spans):
    return [text[start:end] for start, end in spans]


@pytest.mark.parametrize(
    "marked",
    [
        "Dr. Lee met J. R. Ames in the U.S. Senate.| It cost $3.50, e.g. for tea.| Why?",
        'She said "Go."| He went.[3]| They (all of them.)| Left!',
        "1. Mix it.|\r\n2. Bake it.",
        "x = 1|\ny = f(x)|\n\nprint(y)",
        "猫が座った。|犬は走った。",
        "it was dull .| i left .",
        "This line of prose is long enough to have been wrapped at\nits end.| The next.",
    ],
)
def test_sentences(marked):
    text = marked.replace("|", "")
    assert cut(text, sentences(text)) == [each.strip() for each in marked.split("|")]


@given(st.text('aB .?!\n\r"。猫[]1'))
def test_every_letter_is_in_one_sentence_and_one_word(text):
    for split in (sentences, words):
        assert "".join("".join(cut(text, split(text))).split()) == "".join(text.split())


@pytest.mark.parametrize(
    ("text", "is_continued", "question"),
    [
        ("Ann sings. Bo hums.\n\nQ: Who sings?\nA:", True, ["Q: Who sings?", "A:"]),
        ("Who sings? Ann sings. Bo hums. Cy sits. Di naps.", False, ["Who sings?"]),
        ("Ann sings. Who sings? Be brief.", False, ["Who sings?"]),
        ("Ann sings. Bo hums. The one who sings is", True, ["The one who sings is"]),
        ("Ann sings. Bo hums.\n\nName the singer.", False, ["Name the singer."]),
        ("Ann sings. Bo hums.", False, []),
        ("Fix this.\nx = 1\ny = x +", False, []),
        ("Name a singer.", False, ["Name a singer."]),
    ],
)
def test_the_question(text, is_continued, question):
    assert cut(text, find_question(text, is_continued)) == question
