from pathlib import Path

import pytest
from experiments import reviews

from lmtui import LmtuiError, load_task


def test_braces_in_data_are_data():
    assert reviews().shot({"text": "{label}", "label": "0"}) == "Review: {label}\nIt is very bad"


def test_labels_as_a_list_of_words():
    assert reviews(labels=["bad", "good"]).labels == {"bad": "bad", "good": "good"}


@pytest.mark.parametrize("changes", [{"labels": "bad"}, {"examples": ["x"]}, {"instruction": 3}])
def test_a_value_of_the_wrong_kind_is_named(changes):
    with pytest.raises(LmtuiError, match=next(iter(changes))):
        reviews(**changes)


def test_tasks_are_equal_wherever_they_were_read_from():
    assert reviews(source="/a/task.toml") == reviews() != reviews(instruction="Judge.")


def test_a_misspelled_key_is_named():
    Path("t.toml").write_text('example = "{a} {b}"\nanswer = "b"\nseperator = " "')
    with pytest.raises(LmtuiError, match="Did you mean 'separator'"):
        load_task("t.toml")
