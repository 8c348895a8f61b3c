"""The grader's numbers, against plain transformers."""

import numpy as np
import pytest
from experiments import ROWS, reviews
from support import GPT2, plain_logprobs

from lmtui import Task
from lmtui.eval.encoding import Encoder
from lmtui.eval.grading import Grader, grade_labels, grade_text
from lmtui.eval.probe import probe


def plain_label(model, prompt, label):
    ids, given = model.tokenizer.encode(prompt + label), len(model.tokenizer.encode(prompt))
    rows = plain_logprobs(GPT2, ids)
    return sum(rows[at - 1, ids[at]] for at in range(given, len(ids)))


@pytest.mark.slow
def test_whole_labels_equal_uncached_passes(gpt2):
    (run,) = gpt2.evaluate(reviews(), limit=3).runs
    tolerance = 1e-3 if gpt2.info.backend == "torch" else 0.06
    for item in run.items:
        true = {word: plain_label(gpt2, run.prompt_of(item), f" {word}") for word in item.logprobs}
        assert item.logprobs == pytest.approx(true, abs=tolerance)
    assert run.prompt.endswith("lovely\nIt is very good\n\nReview: dull\nIt is")


@pytest.mark.slow
def test_calibration_by_the_recipe(exact):
    task = reviews()
    analysis = list(probe(exact.runner, task, ROWS[0], None))[-1]
    start = b"".join(analysis.pieces).decode().removesuffix("dull\nIt is")
    empty = [
        [plain_label(exact, f"{start}{text}\nIt is", f" {w}") for w in task.labels.values()]
        for text in ("N/A", "", "[MASK]")
    ]
    expected = np.exp(analysis.logprobs) / np.exp(empty).mean(0)
    assert analysis.calibrated == pytest.approx(expected / expected.sum(), abs=1e-3)


@pytest.mark.slow
def test_a_generated_answer_ends_with_its_line(gpt2):
    shots = [{"a": "1 2 3", "b": "4"}, {"a": "2 3 4", "b": "5"}, {"a": "3 4 5", "b": "6"}]
    grader = Grader(gpt2.runner, Task(example="{a} {b}", answer="b", separator="\n"))
    (grade,) = grader.grade([grader.fit(shots, {"a": "4 5 6", "b": "7"})])
    assert (grade.output, grade.correct, grade.cut) == (" 7", True, False)


@pytest.mark.slow
def test_a_token_across_the_boundary_is_scored_whole(exact):
    task = Task(example="{text} un{label}", answer="label", labels={"0": "able", "1": "kind"})
    encoded = Encoder(exact.tokenizer, task, None).encode([], {"text": "It is"})
    assert encoded.merged
    assert [exact.tokenizer.decode(each) for each in encoded.labels] == [" unable", " unkind"]


@pytest.mark.slow
def test_in_chat_a_label_is_written_as_the_shots_write_it(smol):
    task = reviews()
    encoded = Encoder(smol.tokenizer, task, None).encode(task.examples, ROWS[0])
    assert smol.tokenizer.decode(encoded.labels[0]) == "very bad"
    (run,) = smol.evaluate(task, limit=2).runs
    assert run.chat and run.thinking is None


@pytest.mark.parametrize(("chat", "end"), [(False, "\n"), (True, "<|im_end|>")])
def test_a_label_that_begins_another_is_scored_with_its_end(loaded, fake, chat, end):
    tokenizer = loaded(str(fake), "llama").tokenizer
    task = Task(example="{text}: {label}", answer="label", labels={"0": "no", "1": "no idea"})
    labels = Encoder(tokenizer, task, chat).encode([], {"text": "Well"}).labels
    assert [tokenizer.decode(each).lstrip() for each in labels] == [f"no{end}", f"no idea{end}"]


def test_of_labels_that_tie_the_first_is_taken():
    grade = grade_labels(reviews(), ROWS[1], [-1.0, -1.0])
    assert (grade.predicted, grade.tie, grade.correct) == ("very bad", True, False)


@pytest.mark.parametrize(
    ("gold", "answer", "correct"),
    [("lima", " Lima. \n", True), ("7.0", "7", True), ("7.05", "7", False), ("70", "7", False)],
)
def test_the_form_in_which_answers_are_matched(gold, answer, correct):
    assert grade_text(reviews(labels={}), {"text": "?", "label": gold}, [answer]).correct == correct
