"""Where a written answer ends, what it is matched with, and the noise that samples it."""

import json
from pathlib import Path

import fake_model
import pytest

import lmtui
from lmtui import LmtuiError, LmtuiWarning, Message, Task

WORKED = "Q: up\nA: Think!\nIt rose.\nSo it went up.\n\nQ: down\nA: Think!\nSo it went down."


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It begins a new line after an exclamation mark, and then recites its sentence."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(fake_model.ODDS, "!", {"\n": 0.99})
        folder = fake_model.fake_model(tmp_path_factory.mktemp("models") / "lines", template=None)
    with lmtui.load(folder, backend="llama", quant="F16") as loaded:
        yield loaded


def task(**changes):
    fields = {"example": "Q: {q}\nA: Think! {a}", "answer": "a", "extract": r"it (\w+ \w+)\."}
    return Task(**fields | {"test": [{"q": "night", "a": "fell asleep"}]} | changes)


@pytest.mark.parametrize(
    "changes",
    [
        {"instruction": f"Reason first.\n\n{WORKED}"},
        {"example": WORKED + "\n\nQ: {q}\nA: Think! {a}"},
        {},
    ],
    ids=["in the instruction", "in the example", "zero-shot"],
)
def test_reasoning_of_several_lines_is_not_cut_at_the_first(model, changes):
    (run,) = model.evaluate(task(**changes)).runs
    assert run.items[0].output == f"\n{fake_model.ANSWER}" and run.accuracy == 1


@pytest.mark.parametrize(
    ("changes", "stop"),
    [
        ({"examples": [{"q": "up", "a": "it went up."}]}, "\n"),
        ({"examples": [{"q": "up", "a": "Well,\nit went up."}]}, "\n\n"),
        ({"examples": [{"q": "up", "a": "Well.\n\nSo it went up."}]}, "\nQ:"),
        ({"instruction": WORKED}, "\n\n"),
        ({"instruction": "Be brief.\nUse two words.", "extract": None}, "\n"),
        ({}, "\nQ:"),
    ],
)
def test_the_stop_is_the_first_mark_that_no_shown_answer_holds(model, changes, stop):
    assert model.prompt("night", template=task(**changes)).stop == (stop,)


def test_empty_answers_are_counted(model):
    with pytest.warns(LmtuiWarning, match="1 of 1 answers are empty"):
        model.evaluate(task(extract=None))


@pytest.mark.slow
def test_a_real_model_follows_the_worked_answers_of_a_published_prompt(gpt2):
    worked = [f"Q: {word}\nA: Think.\nThe word is {word}.\nDone." for word in ("red", "cat", "sun")]
    rows = [{"q": word, "a": word} for word in ("dog", "blue")]
    own = task(
        instruction="\n\n".join(worked),
        example="Q: {q}\nA: Think. {a}",
        extract=r"word is (\w+)",
        test=rows,
        extractive=True,
    )
    (run,) = gpt2.evaluate(own).runs
    assert run.accuracy == 1 and all(item.output.startswith("\nThe word is") for item in run.items)


def test_a_pattern_that_backtracks_ends_with_a_message(model, monkeypatch):
    monkeypatch.setattr("lmtui.eval.metrics.PATTERN_SECONDS", 0.05)
    with pytest.raises(LmtuiError, match="Simplify extract"):
        model.evaluate(task(extract="^(a|aa)+$", test=[{"q": "?", "a": "a" * 80 + "b"}]))


def test_a_scored_answer_keeps_the_line_end_before_it(model):
    Path("rows.jsonl").write_text(json.dumps({"q": "Think!", "a": "\nThe cat"}))
    own = Task(example="{q}{a}", answer="a", metric="likelihood", test="rows.jsonl")
    (run,) = model.evaluate(own).runs
    assert run.items[0].gold == "\nThe cat"
    assert run.metrics["perplexity"] == pytest.approx(1 / (0.99 * 0.9 * 0.7), rel=0.01)


def test_each_row_has_noise_of_its_own_which_a_new_wording_keeps(model):
    def sampled(example):
        own = task(example=example, extract=None, test=[{"q": "same", "a": "no"}] * 3)
        (run,) = model.evaluate(own, samples=6, temperature=1.0).runs
        return [tuple(item.answers) for item in run.items]

    first = sampled("Q: {q}\nA: {a}")
    assert len(set(first)) == 3 and len(set(first[0])) > 1
    assert sampled("Question: {q}\nAnswer: {a}") == first


def test_a_chat_prompt_counts_the_answers_before_it(loaded, fake):
    model, history = loaded(str(fake), "llama"), [Message("user", "a"), Message("assistant", "b")]
    assert [model.prompt("c", history=history * turn).turn for turn in range(3)] == [0, 1, 2]
