import json
from pathlib import Path

import pytest

from lmtui import LmtuiError, Message, read_preferences

ASK = {"role": "user", "content": "Why?"}
GOOD, BAD = ({"role": "assistant", "content": text} for text in ("Because.", "No."))


def read(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(each.prompt, each.chosen, each.rejected) for each in read_preferences(name)]


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": [ASK], "chosen": [GOOD], "rejected": [BAD]},
        {"prompt": "Why?", "chosen": [GOOD], "rejected": [BAD]},
        {"prompt": "Why?", "chosen": [ASK, GOOD], "rejected": [ASK, BAD], "score": 3},
        {"prompt": [ASK], "chosen": [ASK, GOOD], "rejected": [ASK, BAD]},
        {"chosen": [ASK, GOOD], "rejected": [ASK, BAD]},
        {"Prompt": [ASK], "Chosen": "Because.", "Rejected": "No."},
    ],
)
def test_each_published_form_of_a_conversation_reads_the_same(row):
    assert read("a.jsonl", json.dumps(row)) == [((Message("user", "Why?"),), "Because.", "No.")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", '[{"prompt": "It is", "chosen": " so", "rejected": " not"}]'),
        ("a.txt", '{"prompt": "It is", "chosen": " so", "rejected": " not"}\n'),
        ("a.jsonl", '{"chosen": "It is so", "rejected": "It is not"}'),
        ("a.jsonl", '{"question": "It is", "chosen": " so", "rejected": " not"}'),
        ("a.csv", "chosen,rejected\nIt is so,It is not\n"),
        ("a.csv", "\ufeffPrompt;Chosen;Rejected\r\nIt is;so;not\r\n;;\r\n"),
        ("a.tsv", "prompt\tchosen\trejected\nIt is\t so\t not\n".encode("utf-16")),
    ],
)
def test_an_answer_has_its_leading_space(name, content):
    assert read(name, content) == [("It is", " so", " not")]


@pytest.mark.parametrize(
    ("row", "told"),
    [
        ({"prompt": "a", "chosen": "b", "rejcted": "c"}, "no column 'rejected'.*rejcted"),
        ({"prompt": "a", "chosen": "", "rejected": "c"}, "line 1 has no chosen text"),
        ({"prompt": "a", "chosen": {"b": 1}, "rejected": "c"}, "not text"),
        ({"prompt": "a", "chosen": "\ud83d", "rejected": "c"}, "not UTF-8"),
        (
            {"prompt": [{"from": "human"}], "chosen": [GOOD], "rejected": [BAD]},
            "prompt, message 1, 'value' is missing",
        ),
        ({"chosen": [ASK, GOOD], "rejected": [BAD]}, "differ only"),
        ({"promt": "a", "chosen": "b c", "rejected": "b d"}, "no column 'prompt'.*promt"),
        ({"chosen": "yes", "rejected": "no"}, "do not begin with one"),
        ({"prompt": "a", "chosen": "b", "rejected": "c", "tools": "add"}, "tools are not a list"),
        (
            {"chosen": [ASK, GOOD | {"tool_calls": [{}]}], "rejected": [ASK, BAD]},
            "tool_calls.*name",
        ),
    ],
)
def test_a_bad_row_is_named(row, told):
    with pytest.raises(LmtuiError, match=told):
        read("a.jsonl", json.dumps(row))
