import pytest

from lmtui.explain.agreement import group

CAPITAL = "What is the capital of France?"


@pytest.mark.parametrize(
    ("question", "first", "second"),
    [
        (CAPITAL, "Paris", "Sure! The capital of France is Paris. It lies on the Seine."),
        (CAPITAL, "The answer is:\n\n**Paris**", "paris."),
        ("How many?", "There are 1,200.", "1200.0"),
        ("How many legs?", "Eight legs.", "8"),
        ("Is it red?", "Yes, it is red.", "Yes. Of course."),
        ("Which is larger, Paris or Lyon?", "Paris", "Paris is larger."),
        ("首都はどこ", "東京", "東京です。"),
    ],
)
def test_answers_that_agree(question, first, second):
    assert group([first, second], question, "words") == [[0, 1]]


@pytest.mark.parametrize(
    ("question", "first", "second"),
    [
        (CAPITAL, "The capital of France is Paris.", "The capital of France is Lyon."),
        (CAPITAL, "It is Paris.", "It isn't Paris."),
        (CAPITAL, "Paris, a large and lovely old city.", "Lyon, a large and lovely old city."),
        (CAPITAL, "The capital of France is", "The capital of France is Lyon."),
        ("When?", "It opened its doors in 1921.", "It opened its doors in 1912."),
        ("What is 2 - 5?", "-3", "3"),
        ("Is it 3 or 4?", "It is 3.", "It is 4."),
        ("Is it red?", "Yes, it is red.", "No, it is red."),
        ("Is Paris larger than Lyon?", "Paris is larger than Lyon.", "Lyon is larger than Paris."),
        ("Pick A or B.", "A", "B"),
        ("Which sign?", "+", "-"),
    ],
)
def test_answers_that_differ(question, first, second):
    assert group([first, second], question, "words") == [[0], [1]]


def test_a_vague_answer_does_not_join_two_that_differ():
    assert group(["York", "New York", "York Minster"], "Where?", "words") == [[0, 1], [2]]


def test_the_other_rules():
    answers = ["2 + 2 = 4", "So the answer is 4.", "so answer is 4", "14"]
    assert group(answers, "", "number") == [[0, 1, 2], [3]]
    assert group(answers, "", "exact") == [[0], [1, 2], [3]]
